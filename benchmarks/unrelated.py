"""Does a classifier escalate documents of no trained type?

python -m benchmarks.unrelated BUNDLE TABLE.parquet     # with the columns text and kind
"""

import argparse
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet as pq

import sortgate


def escalated(bundle: Path, table: Path) -> dict[str, list[bool]]:
    """For each kind of document, then for all of them."""
    rows = pq.read_table(table, columns=["text", "kind"]).to_pydict()
    flags = [decision.route == "escalate" for decision in sortgate.load(bundle).predict(rows["text"])]
    by_kind = defaultdict(list)
    for kind, flag in zip(rows["kind"], flags, strict=True):
        by_kind[kind].append(flag)
    return {**dict(sorted(by_kind.items())), "all": flags}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("table", type=Path)
    arguments = parser.parse_args()
    for kind, flags in escalated(arguments.bundle, arguments.table).items():
        print(f"{kind}: {sum(flags)} of {len(flags)} escalate ({sum(flags) / len(flags):.1%})")


if __name__ == "__main__":
    main()
