"""Measure sortgate and its peers in one run, after `make repro`, and print Markdown tables.

python -m benchmarks.peers [NAME...] [--mailroom WORKSPACE] [--banking77 WORKSPACE]
    [--tasks DATA FOLDER] [--streams DATA FOLDER] [--tables DATA FOLDER] [--requests DATA FOLDER]
    [--proxy DATA FOLDER]
"""

import argparse
import os
from importlib import import_module
from pathlib import Path

from benchmarks.peers import lines
from benchmarks.peers.timing import apart

SPEED = (
    "documents",
    "messages",
    "addresses",
    "cold_start",
    "repro",
    "modernbert",
    "pipeline",
    "trainer",
    "dataset",
)
QUALITY = ("embedding", "address_parser")
PUBLIC = {
    "tasks": "the public tasks' files",
    "streams": "the recorded answers",
    "tables": "the same answers",
    "requests": "answers_gold.parquet",
    "proxy": "hwu_train.parquet",
}


def main() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    known = (*SPEED, *QUALITY, *PUBLIC)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these of: {', '.join(known)}")
    parser.add_argument("--mailroom", type=Path, help="a built workspace whose task is called mailroom")
    parser.add_argument(
        "--banking77", type=Path, help="a built workspace of that one task; else it is skipped"
    )
    for name, files in PUBLIC.items():
        parser.add_argument(
            f"--{name}", type=Path, nargs=2, metavar=("DATA", "FOLDER"), help=f"{files}, and where to work"
        )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    if "messages" in arguments.names and not arguments.banking77:
        parser.error("messages needs --banking77 WORKSPACE")
    for names, columns in (
        (SPEED, ["work", "sortgate", "peer", "ratio"]),
        (QUALITY, ["on test", "accuracy", "minus sortgate's", "accepted", "wrong, of those"]),
    ):
        if chosen := [name for name in names if name in (arguments.names or names)]:
            print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
            for name in chosen:
                for line in apart(lines, name, vars(arguments)):
                    print(line, flush=True)
    for name in PUBLIC:
        if places := getattr(arguments, name):
            module = import_module(f"benchmarks.peers.{name}")
            print(f"\n| {' | '.join(module.COLUMNS)} |\n|{'---|' * len(module.COLUMNS)}", flush=True)
            for line in module.measure(*places):
                print(line, flush=True)
        elif name in arguments.names:
            parser.error(f"{name} needs --{name} DATA FOLDER")


if __name__ == "__main__":
    main()
