"""Does `sortgate predict` keep its memory flat? Peak resident memory at two sizes of table.

python benchmarks/memory.py BUNDLE
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from workload import SORTGATE, parser, texts, write_texts


def peak_megabytes(command: list[str | Path]) -> float:
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("error: predict failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, nargs=2, default=[10_000, 100_000])
    options.add_argument(
        "--format", choices=["jsonl", "csv", "parquet"], default="jsonl", help="of the output"
    )
    arguments, peaks = options.parse_args(), []
    with TemporaryDirectory() as scratch:
        table, output = Path(scratch, "in.jsonl"), Path(scratch, f"out.{arguments.format}")
        for rows in arguments.rows:
            write_texts(table, texts(arguments.bundle, arguments.texts), rows)
            start = time.perf_counter()
            peaks.append(peak_megabytes([*SORTGATE, "predict", arguments.bundle, table, "--output", output]))
            print(
                f"{rows:,} rows: peak {peaks[-1]:.0f} MB, {rows / (time.perf_counter() - start):,.0f} rows/s"
            )
    print(f"ratio: {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
