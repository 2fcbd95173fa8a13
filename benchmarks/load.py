"""Does `sortgate serve` answer concurrent clients without error, and as `sortgate predict` does?

python -m benchmarks.load BUNDLE
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.workload import SORTGATE, parser, texts, write_texts

POOL_TEXTS = 500
MAX_REQUEST_TEXTS = 8

Case = tuple[dict, dict]
"""An input, and the decision that the command line gave it."""


def cases(bundle: Path, source: Path | None) -> list[Case]:
    with TemporaryDirectory() as scratch:
        write_texts(table := Path(scratch, "in.jsonl"), texts(bundle, source), POOL_TEXTS)
        decisions = subprocess.check_output([*SORTGATE, "predict", bundle, table]).splitlines()
        return list(
            zip(map(json.loads, table.read_bytes().splitlines()), map(json.loads, decisions), strict=True)
        )


@contextmanager
def server(bundle: Path, workers: int) -> Iterator[tuple[int, subprocess.Popen]]:
    """Its port, on loopback, and its process."""
    command = [
        *SORTGATE,
        "serve",
        bundle,
        "--port",
        "0",
        *(["--workers", str(workers)] if workers > 1 else []),
    ]
    environment = {name: value for name, value in os.environ.items() if name != "SORTGATE_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stderr
        if not (line := process.stderr.readline()).startswith("Serving on"):
            process.terminate()
            sys.exit(line)
        with ThreadPoolExecutor(1) as log:
            log.submit(sys.stderr.writelines, process.stderr)
            try:
                yield int(line.rpartition(":")[2]), process
            finally:
                process.terminate()


def client(port: int, pool: list[Case], deadline: float, seed: int) -> tuple[Counter[str], list[float]]:
    rng, counts, seconds = random.Random(seed), Counter[str](), []
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        while (start := time.perf_counter()) < deadline:
            inputs, expected = zip(*rng.sample(pool, rng.randint(1, MAX_REQUEST_TEXTS)), strict=True)
            try:
                connection.request(
                    "POST", "/predict", json.dumps({"texts": inputs}), {"content-type": "application/json"}
                )
                decisions = json.load(connection.getresponse())["decisions"]
                for served, given in zip(decisions, expected, strict=True):
                    counts["different"] += served != given
                counts["decisions"] += len(decisions)
            except (OSError, HTTPException, ValueError, KeyError):
                counts["errors"] += 1
                connection.close()
            seconds.append(time.perf_counter() - start)
    return counts, seconds


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--clients", type=int, default=16)
    options.add_argument("--seconds", type=float, default=60)
    options.add_argument("--workers", type=int, default=1)
    arguments = options.parse_args()
    pool = cases(arguments.bundle, arguments.texts)
    with (
        server(arguments.bundle, arguments.workers) as (port, _),
        ThreadPoolExecutor(arguments.clients) as clients,
    ):
        start = time.perf_counter()
        deadline = start + arguments.seconds
        results = list(clients.map(lambda seed: client(port, pool, deadline, seed), range(arguments.clients)))
        elapsed = time.perf_counter() - start
    counts, seconds = sum((r[0] for r in results), Counter[str]()), np.concatenate([r[1] for r in results])
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    print(f"{len(results)} clients, {elapsed:.0f} s: {len(seconds):,} requests, {counts['errors']:,} errors")
    print(f"{counts['decisions']:,} decisions, {counts['different']:,} answered unlike the command line")
    print(f"{counts['decisions'] / elapsed:,.0f} decisions/s; median {median:.0f} ms, p99 {slow:.0f} ms")
    sys.exit(bool(counts["errors"] or counts["different"]))


if __name__ == "__main__":
    main()
