"""Does `sortgate predict` keep its memory flat? Peak resident memory at two sizes of table.

python -m benchmarks.memory BUNDLE
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import cost
from benchmarks.workload import SORTGATE, parser, texts, write_texts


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
            seconds, peak = cost([*SORTGATE, "predict", arguments.bundle, table, "--output", output])
            peaks.append(peak)
            print(f"{rows:,} rows: peak {peak * 1000:.0f} MB, {rows / seconds:,.0f} rows/s")
    print(f"ratio: {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
