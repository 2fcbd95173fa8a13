"""Exact match of a tagger on outside data that names each field, ignoring case and punctuation.

python -m benchmarks.components BUNDLE FILE.jsonl...     # {"text": ..., "components": {"street": ...}}
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import sortgate
from sortgate.certify.intervals import proportion


def fields(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A label that occurs twice is one field, in the order of the text."""
    joined: dict[str, str] = defaultdict(str)
    for label, text in pairs:
        joined[label] += "".join(filter(str.isalnum, text.casefold()))
    return joined


def share(flags: list[bool]) -> str:
    found = proportion(flags)
    return f"{found.value:.1%} ({found.low:.1%} to {found.high:.1%}) of {found.rows}" if found else "no rows"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    gate = sortgate.load(arguments.bundle)
    for file in arguments.files:
        rows = [json.loads(line) for line in file.read_bytes().splitlines()]
        decisions = gate.predict([row["text"] for row in rows])
        right = [
            fields((span.label, span.text) for span in decision.spans or ())
            == fields(row["components"].items())
            for row, decision in zip(rows, decisions, strict=True)
        ]
        accepted = [decision.route == "accept" for decision in decisions]
        wrong = [not ok for ok, taken in zip(right, accepted, strict=True) if taken]
        print(f"{file.stem}\n  exact: {share(right)}\n  accepted: {share(accepted)}\n  wrong: {share(wrong)}")


if __name__ == "__main__":
    main()
