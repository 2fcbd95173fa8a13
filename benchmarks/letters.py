"""Do ten times the form letters cost ten times the CPU? Below, at and above the similarity limit.

python -m benchmarks.letters [--letters 800] [--makes unique pooled]

`dataset` is the cleaning, grouping, splitting and audit that `init` does too. `evaluate` is its grouping of
new letters, and its search for each among as many seen ones. The model's time, which is linear, is left out.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.processes import ROOT
from sortgate.certify.evidence import Evidence, write_seen
from sortgate.certify.settings import SweepSettings
from sortgate.data.audit import audit
from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings
from sortgate.data.splits import assign_splits
from sortgate.runtime.bundle import SEEN
from sortgate.train.classify.dataset import clean

sys.path.append(str(ROOT / "tests"))
from letters import MAKES, letters

SETTINGS = DatasetSettings()


def dataset(rows: list[Row]) -> None:
    audit(assign_splits(clean(rows, SETTINGS).rows, SETTINGS).rows, SETTINGS.duplicates)


def evaluate(rows: list[Row], evidence: Evidence) -> None:
    for row in assign_splits(clean(rows, SETTINGS).rows, SETTINGS).rows:
        evidence.has_seen(row)


def works(make: str, count: int, changes: int) -> list[Callable[[], None]]:
    old, new = (
        [
            Row(id=str(i), text=text, label="letter")
            for i, text in enumerate(letters(make, count, changes, seed))
        ]
        for seed in range(2)
    )
    with TemporaryDirectory() as scratch:
        write_seen(Path(scratch), old, SETTINGS)
        seen = np.asfortranarray(np.load(Path(scratch, SEEN)))
    return [partial(dataset, old), partial(evaluate, new, Evidence(SETTINGS, SweepSettings(), seen, []))]


def cpu_seconds(work: Callable[[], None], times: int = 1) -> float:
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--letters", type=int, default=800)
    parser.add_argument("--makes", nargs="+", choices=MAKES, default=MAKES)
    parser.add_argument("--changes", type=int, nargs="+", default=[3, 5, 9], help="of 200 words")
    arguments = parser.parse_args()
    for make in arguments.makes:
        for changes in arguments.changes:
            sizes = (works(make, arguments.letters * factor, changes) for factor in (1, 10))
            for name, few, many in zip(("dataset", "evaluate"), *sizes, strict=True):
                # The few are timed on both sides of the many, in case the machine's speed drifts.
                before, large, after = cpu_seconds(few, 2), cpu_seconds(many), cpu_seconds(few, 2)
                small = (before + after) / 2
                print(
                    f"{make}, {changes} changes, {name}: {small:.2f} s, {large:.2f} s, x{large / small:.1f}"
                )


if __name__ == "__main__":
    main()
