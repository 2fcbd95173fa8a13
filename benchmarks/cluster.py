"""Does `sortgate predict --engine ray` agree with plain `predict`, keep its memory flat, and scale?

python -m benchmarks.cluster BUNDLE [--rows 1000000]

It starts two Ray nodes on loopback, with one core each. Memory is the proportional set size, summed over
the command and all of Ray's processes, so it needs Linux.
"""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq
from ray.cluster_utils import Cluster

from benchmarks.processes import cost
from benchmarks.workload import SORTGATE, write_texts
from sortgate.cluster.engine import NO_ACCELERATORS, on_loopback
from sortgate.examples.addresses.archives import DIRECTIONS, STATES, SUFFIXES

_SYLLABLES = "al an ash bel bur cam dale den el field ford glen ham har lin ly mar mont or ridge ton wood"


def addresses() -> Iterator[str]:
    """Endless, of several shapes, and with made-up names, so that few words repeat."""
    rng, syllables, states = random.Random(0), _SYLLABLES.split(), list(STATES)

    def name() -> str:
        return "".join(rng.choices(syllables, k=rng.randint(2, 3))).title()

    def maybe(share: float, text: str) -> str:
        return text if rng.random() < share else ""

    for _ in count():
        direction, suffix = rng.choice(rng.choice(list(DIRECTIONS))), rng.choice(rng.choice(SUFFIXES))
        street = f"{rng.randint(1, 29999)} {maybe(0.3, direction)} {name()} {suffix.title()}"
        unit = maybe(0.25, f"{rng.choice(['Apt', 'Suite', 'Unit', '#'])} {rng.randint(1, 999)}")
        first = maybe(0.08, f"PO Box {rng.randint(1, 9999)}") or f"{street} {unit}".strip()
        last = f"{name()}{maybe(0.6, ',')} {rng.choice(states)} {maybe(0.85, f'{rng.randrange(10**5):05}')}"
        text = " ".join(f"{first}{maybe(0.6, ',')} {last}".split())
        yield rng.choice([text, text, text.upper(), text.lower()])


@contextmanager
def two_nodes() -> Iterator[str]:
    """Yields the address of the head."""
    with on_loopback():
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, **NO_ACCELERATORS)
            yield cluster.address
        finally:
            cluster.shutdown()


def ray_workers() -> list[psutil.Process]:
    """Those that decide, on the nodes that this process started."""
    workers = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            workers += [process] * "".join(process.cmdline()).startswith("ray::MapWorker")
    return workers


def megabytes(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


@dataclass
class Run:
    output: Path
    seconds: float = 0
    peak: float = 0
    worker_peak: float = 0
    killed_at: int | None = None
    """How many rows had been written."""

    def parts(self) -> list[Path]:
        return sorted(self.output.glob("part-*"), key=lambda part: part.stat().st_mtime)

    def rows_written(self) -> int:
        rows = 0
        for part in self.parts():
            with suppress(ValueError, OSError):  # It is being written.
                rows += pq.read_metadata(part).num_rows
        return rows

    def steady_rate(self, workers: int) -> float:
        """Rows a second, from when there is a part for each worker to when the last is written."""
        parts = self.parts()[workers - 1 :]
        rows = sum(pq.read_metadata(part).num_rows for part in parts[1:])
        return rows / (parts[-1].stat().st_mtime - parts[0].stat().st_mtime) if rows else float("nan")


def run(command: list[str | Path], output: Path, workers: int, kill_at: int | None = None) -> Run:
    result, start = Run(output), time.perf_counter()
    with subprocess.Popen([*command, "--output", output, "--workers", str(workers)]) as process:
        for tick in count():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
                break
            if tick % 8 == 0:  # Measuring takes time from the workers.
                result.peak = max(result.peak, megabytes(psutil.Process().children(recursive=True)))
                result.worker_peak = max([result.worker_peak, *(megabytes([w]) for w in ray_workers())])
            if kill_at and result.killed_at is None and (rows := result.rows_written()) >= kill_at:
                for worker in ray_workers()[:1]:
                    worker.kill()
                    result.killed_at = rows
    if process.returncode:
        sys.exit("error: predict --engine ray failed.")
    result.seconds = time.perf_counter() - start
    return result


def agrees(output: Path, plain: Path, rows: int) -> bool:
    expected = pq.read_table(plain)[:rows]
    found = pq.read_table(output, columns=expected.column_names)
    distinct, same = pc.count_distinct(found["id"]).as_py(), found.equals(expected)
    print(f"  {len(found):,} rows, {distinct:,} distinct ids; equal to plain predict, in order: {same}")
    return same and distinct == rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    rows, runs, sound = arguments.rows, {}, True
    sys.stdout.reconfigure(line_buffering=True)
    with TemporaryDirectory() as scratch:
        tables = {size: Path(scratch, f"{size}.jsonl") for size in (rows // 4, rows)}
        for size, table in tables.items():
            write_texts(table, addresses(), size)
        predict, plain = [*SORTGATE, "predict", arguments.bundle], Path(scratch, "plain.parquet")
        seconds, _ = cost([*predict, tables[rows], "--output", plain])
        print(f"plain predict: {seconds:.0f} s, {rows / seconds:,.0f} rows/s")
        plans = {
            "a quarter": (rows // 4, 2, None),
            "two workers": (rows, 2, None),
            "one worker": (rows, 1, None),
            "one of two killed": (rows, 2, rows // 2),
        }
        with two_nodes() as address:
            for name, (size, workers, kill_at) in plans.items():
                command = [*predict, tables[size], "--engine", "ray", "--address", address]
                runs[name] = result = run(command, Path(scratch, name), workers, kill_at)
                print(
                    f"{name}: {result.seconds:.0f} s, {size / result.seconds:,.0f} rows/s, and "
                    f"{result.steady_rate(workers):,.0f} without start-up; "
                    f"peak {result.peak:,.0f} MB in all, {result.worker_peak:,.0f} MB in a worker"
                )
                if kill_at:
                    sound &= result.killed_at is not None
                    print(f"  SIGKILL after {result.killed_at:,} rows" if result.killed_at else "  NO KILL")
                sound &= agrees(result.output, plain, size)
        small, two, one, killed = runs.values()
        print(
            f"memory over a quarter's: {two.peak / small.peak:.2f}, and {killed.peak / small.peak:.2f} with "
            f"the kill\ntwo workers over one: {one.seconds / two.seconds:.2f} for the whole job, "
            f"{two.steady_rate(2) / one.steady_rate(1):.2f} without start-up\n"
            f"bytes a row: {tables[rows].stat().st_size / rows:.0f} in, "
            f"{sum(part.stat().st_size for part in two.parts()) / rows:.0f} out"
        )
    if not sound:
        sys.exit("error: The decisions differ, or no worker was killed.")


if __name__ == "__main__":
    main()
