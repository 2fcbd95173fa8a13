"""Measure sortgate and its peers in one run, after `make repro`, and print two Markdown tables.

python -m benchmarks.peers [NAME...] [--mailroom WORKSPACE]
"""

import argparse
from pathlib import Path

from benchmarks.peers import lines
from benchmarks.peers.timing import apart

SPEED = ("modernbert", "pipeline", "addresses", "cold_start", "trainer", "dataset")
QUALITY = ("embedding", "address_parser")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"only these of: {', '.join(SPEED + QUALITY)}"
    )
    parser.add_argument("--mailroom", type=Path, help="a built workspace whose task is called mailroom")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*SPEED, *QUALITY}:
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    for names, columns in (
        (SPEED, ["work", "sortgate", "peer", "ratio"]),
        (QUALITY, ["on test", "accuracy", "minus sortgate's", "accepted", "wrong, of those"]),
    ):
        if chosen := [name for name in names if name in (arguments.names or names)]:
            print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
            for name in chosen:
                print(*apart(lines, name, arguments.mailroom), sep="\n", flush=True)


if __name__ == "__main__":
    main()
