"""The int8 graph against the fp32 one: agreement, size and speed on a built task's validation rows.

python -m benchmarks.precision TASK     # from the folder that holds dvc.yaml
"""

import argparse
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from sortgate.data.rows import read_split
from sortgate.runtime.model import open_model
from sortgate.task import load_tasks
from sortgate.train import int8

ROUNDS = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    task = load_tasks()[parser.parse_args().task]
    rows = read_split(task.paths.dataset, "validation")
    with TemporaryDirectory() as scratch:
        files = task.paths.model_files("fp32.onnx"), task.paths.model_files(str(Path(scratch, "int8.onnx")))
        int8.quantise(files[0].graph, files[1].graph)
        exact, rounded = map(open_model, files)
        before, after = (side.graph.stat().st_size / 1e6 for side in files)
    print(
        f"agreement: {int8.compare(exact, rounded, rows, task.params.graph)['agreement']:.2%} of {len(rows)}"
    )
    print(f"size: {before:.1f} MB to {after:.1f} MB")

    sequences, ratios = exact.sequences([row.document for row in rows]), []
    for _ in range(ROUNDS):  # In turn, so that both meet the same load.
        seconds = []
        for model in (exact, rounded):
            model.graph.run(sequences[:64])  # The other graph's threads spin for a moment after its run.
            start = time.perf_counter()
            model.graph.run(sequences)
            seconds.append(time.perf_counter() - start)
        ratios.append(seconds[0] / seconds[1])
    low, median, high = statistics.quantiles(ratios)
    print(f"speed of the graph: {median:.2f} times fp32's (quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    main()
