"""Fit the cheap lexical model: the one to beat, and the encoder's partner in the fusion."""

import json

from sortgate.data.rows import read_split, read_validation
from sortgate.runtime.files import read_json, write_arrays
from sortgate.task import Task, run


def main(task: Task) -> None:
    params, paths = task.params, task.paths
    train, validation = read_split(paths.dataset, "train"), read_validation(paths.dataset)
    labels = read_json(paths.labels)
    model, held_out = task.kind.baseline.fit(train, validation, labels, params.baseline, params.inputs)
    write_arrays(paths.lexical, {"labels": json.dumps(labels), **model})
    write_arrays(paths.held_out[0], held_out)


if __name__ == "__main__":
    run(main)
