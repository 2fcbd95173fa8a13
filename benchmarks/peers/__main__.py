"""Measure sortgate and its peers in one run, after `make repro`, and print Markdown tables.

python -m benchmarks.peers [NAME...] [--mailroom WORKSPACE] [--tasks DATA FOLDER]
"""

import argparse
import os
from pathlib import Path

from benchmarks.peers import lines
from benchmarks.peers.timing import apart

SPEED = ("modernbert", "pipeline", "addresses", "cold_start", "trainer", "dataset")
QUALITY = ("embedding", "address_parser")


def main() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"only these of: {', '.join(SPEED + QUALITY)}, tasks"
    )
    parser.add_argument("--mailroom", type=Path, help="a built workspace whose task is called mailroom")
    parser.add_argument(
        "--tasks",
        type=Path,
        nargs=2,
        metavar=("DATA", "FOLDER"),
        help="the public tasks' files, and where to build them",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*SPEED, *QUALITY, "tasks"}:
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    for names, columns in (
        (SPEED, ["work", "sortgate", "peer", "ratio"]),
        (QUALITY, ["on test", "accuracy", "minus sortgate's", "accepted", "wrong, of those"]),
    ):
        if chosen := [name for name in names if name in (arguments.names or names)]:
            print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
            for name in chosen:
                print(*apart(lines, name, arguments.mailroom), sep="\n", flush=True)
    if arguments.tasks:
        from benchmarks.peers import tasks

        print(f"\n| {' | '.join(tasks.COLUMNS)} |\n|{'---|' * len(tasks.COLUMNS)}", flush=True)
        for line in tasks.measure(*arguments.tasks):
            print(line, flush=True)
    elif "tasks" in arguments.names:
        parser.error("tasks needs --tasks DATA FOLDER")


if __name__ == "__main__":
    main()
