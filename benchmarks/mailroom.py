"""Train the mailroom preset on a corpus, once for each split seed, and pool the held-out figures.

python -m benchmarks.mailroom CORPUS.parquet FOLDER --unrelated TABLE.parquet

The corpus has the columns text, doc_type, subclass and group. Its titles are not read, and its file names
are only audited. Each run is a workspace in FOLDER, and one that is finished is not run again.
"""

import argparse
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from ruamel.yaml import YAML

import sortgate
from benchmarks.processes import cost
from benchmarks.unrelated import escalated
from sortgate.certify.intervals import Estimate, Statistic, paired_bootstrap
from sortgate.certify.scorecard import Entry, read_scorecard, statistics
from sortgate.runtime.files import read_json, write_json
from sortgate.task import Paths

PATHS = Paths("mailroom")


def train(corpus: Path, workspace: Path, seed: int) -> Path:
    if not workspace.exists():
        options = ["--name", "mailroom", "--preset", "mailroom", "--title-column", "none"]
        subprocess.run(["sortgate", "init", workspace, "--from", corpus, *options], check=True)
        yaml = YAML()
        params = yaml.load(workspace / "params.yaml")
        params["tasks"]["mailroom"]["dataset"]["split"]["seed"] = seed
        yaml.dump(params, workspace / "params.yaml")
    if not (workspace / "cost.json").exists():
        seconds, gigabytes = cost(["dvc", "repro", "--force"], cwd=workspace)
        write_json(workspace / "cost.json", {"minutes": seconds / 60, "GB": gigabytes})
    return workspace


def pooled(first: Sequence[Entry], second: Sequence[Entry]) -> dict[str, tuple[Estimate | None, ...]]:
    """A group that several seeds hold out is resampled as one."""
    positions = defaultdict(list)
    for position, entry in enumerate(first):
        positions[entry.group].append(position)
    groups = [np.array(members) for members in positions.values()]

    def by_group(statistic: Statistic) -> Statistic:
        return lambda drawn: statistic(np.concatenate([groups[i] for i in drawn]))

    a, b = statistics(first), statistics(second)
    return {name: paired_bootstrap(by_group(a[name]), by_group(b[name]), len(groups)) for name in a}


def show(header: Sequence[str], figures: dict[str, tuple[Estimate | None, ...]]) -> None:
    print(f"\n| figure | {' | '.join(header)} |\n|{'---|' * (len(header) + 1)}")
    for name, estimates in figures.items():
        cells = [f"{e.value:.3f} ({e.low:.3f} to {e.high:.3f})" if e else "none accepted" for e in estimates]
        print(f"| {name} | {' | '.join(cells)} |")


def time_longest(bundle: Path, corpus: Path) -> None:
    longest, gate = max(pq.read_table(corpus)["text"].to_pylist(), key=len), sortgate.load(bundle)
    start = time.perf_counter()
    [decision] = gate.predict([longest])
    print(f"\nlongest: {len(longest):,} characters in {time.perf_counter() - start:.2f} s; {decision.read}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--unrelated", type=Path, help="documents of no trained type: text and kind")
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 43, 44])
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    arguments = parser.parse_args()
    corpus, folder = arguments.corpus.resolve(), arguments.folder
    runs = [train(corpus, folder / f"seed-{seed}", seed) for seed in arguments.seeds]

    def entries(workspaces: Sequence[Path], side: str = "model") -> list[Entry]:
        return [e for run in workspaces for e in read_scorecard(run / PATHS.scorecard, arguments.split, side)]

    print(f"\n{len(entries(runs)):,} {arguments.split} rows over {len(runs)} seeds")
    show(["baseline", "model", "model minus baseline"], pooled(entries(runs, "baseline"), entries(runs)))
    if arguments.unrelated:
        found = [escalated(run / PATHS.bundle, arguments.unrelated) for run in runs]
        print()
        for kind in found[0]:
            flags = np.array([of_run[kind] for of_run in found])
            print(f"{kind}: {flags.mean():.1%} escalate; by seed {flags.sum(axis=1)} of {flags.shape[1]}")
    time_longest(runs[0] / PATHS.bundle, corpus)
    for run in runs:
        print("{}: {minutes:.1f} minutes, {GB:.1f} GB".format(run.name, **read_json(run / "cost.json")))


if __name__ == "__main__":
    main()
