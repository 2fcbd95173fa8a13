"""Does the Spark example in docs/predict.md agree with plain `predict`? It needs Java and sortgate[bench].

python -m benchmarks.spark BUNDLE [--rows 100000]
"""

import argparse
import os
import re
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.cluster import addresses
from benchmarks.processes import ROOT, cost
from benchmarks.workload import SORTGATE


def example() -> str:
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "predict.md").read_text(), re.DOTALL)
    return next(block for block in blocks if "mapInArrow" in block)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        scratch, texts = Path(name), [None, *islice(addresses(), arguments.rows - 1)]
        (scratch / "bundle").symlink_to(arguments.bundle.resolve())
        table = pa.table({"id": range(len(texts)), "text": texts})
        pq.write_table(table, scratch / "addresses.parquet", row_group_size=10_000)
        environment = os.environ | {"PYSPARK_PYTHON": sys.executable}
        seconds, _ = cost([sys.executable, "-c", example()], cwd=scratch, env=environment)
        cost([*SORTGATE, "predict", "bundle", "addresses.parquet", "--output", "plain.parquet"], cwd=scratch)
        expected = pq.read_table(scratch / "plain.parquet").sort_by("id")
        found = pq.read_table(scratch / "decisions", columns=expected.column_names).sort_by("id")
    same = found.equals(expected)
    print(f"{len(found):,} rows through Spark in {seconds:.0f} s; equal to plain predict: {same}")
    sys.exit(not same)


if __name__ == "__main__":
    main()
