"""Fit the cheap lexical model: the one to beat, and the encoder's partner in the fusion."""

import json

import numpy as np

from sortgate.data.rows import read_split
from sortgate.runtime.files import read_json
from sortgate.task import Task, run


def main(task: Task) -> None:
    train, validation = (read_split(task.paths.dataset, split) for split in ("train", "validation"))
    labels = read_json(task.paths.labels)
    arrays = task.kind.baseline.fit(train, validation, labels, task.params.baseline, task.params.inputs)
    task.paths.lexical.parent.mkdir(parents=True, exist_ok=True)
    np.savez(task.paths.lexical, allow_pickle=False, labels=json.dumps(labels), **arrays)


if __name__ == "__main__":
    run(main)
