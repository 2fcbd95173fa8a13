"""Does `sortgate serve` stay small and quick under a flood of large requests, and stop when told?

python -m benchmarks.overload BUNDLE

Each client sends a large body again and again, waiting as Retry-After says. Meanwhile one more sends a short
text, and asks for /health. Then an upload stalls, and the server gets SIGTERM in mid-flood. The peer is the
same server before the flood.

With --route, all of it goes to POST /route, in a scratch workspace whose teacher is a function that waits.
"""

import json
import shutil
import signal
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing, contextmanager, nullcontext, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import numpy as np
import psutil

from benchmarks.load import server
from benchmarks.workload import parser, texts
from sortgate.live.start import task_files
from sortgate.runtime.bundle import read_schema
from sortgate.schema.file import classes_from

JSON = {"content-type": "application/json"}
FLOODS = {
    "documents": "1,000 texts in each body",
    "longest": "texts of nearly 2 million characters, with an emoji, which makes each character four bytes",
    "chunked": "as documents, with no declared length",
    "impatient": "as longest, from clients that leave after a second",
    "mistyped": "as longest, with a key that is refused",
    "values": "millions of empty objects",
}
TEACHER = """
import asyncio

async def answer(text):
    await asyncio.sleep(0.5)
    return {answer!r}
"""


@contextmanager
def workspace(bundle: Path) -> Iterator[str]:
    """Goes into one, where the bundle is in service. Yields what `serve` takes in the bundle's place."""
    tags = read_schema(bundle).indexes_text
    classes = classes_from({"spans": ["a"]} if tags else ["a", "b"])
    files = task_files("flood", classes, "python:teacher:answer", None, 0.05)
    with TemporaryDirectory() as scratch:
        for name, text in (files | {"teacher.py": TEACHER.format(answer=[] if tags else "a")}).items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_text(text, "utf-8")
        shutil.copytree(bundle, Path(scratch, "data/flood/bundle"))
        with chdir(scratch):
            yield "--task=flood"


def large_body(flood: str, source: Iterator[str], size_bytes: int) -> bytes:
    if flood == "values":
        return b'{"texts": [' + b"{}," * (size_bytes // 3) + b"{}]}"
    many = flood in ("documents", "chunked")
    count = 1_000 if many else -(-size_bytes // 1_990_000)
    items = []
    for _ in range(count):
        parts, room = [] if many else ["\N{PAGE FACING UP}"], size_bytes // count
        while room > 0:
            parts.append(part := next(source)[:room])
            room -= len(json.dumps(part, ensure_ascii=False).encode()) - 1
        items.append(" ".join(parts))
    return json.dumps({"text" if flood == "mistyped" else "texts": items}, ensure_ascii=False).encode()


def flooder(port: int, route: str, body: bytes, flood: str, done: Event) -> Counter[str]:
    outcomes = Counter[str]()
    while not done.is_set():
        with closing(HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
            try:
                connection.request("POST", route, [body] if flood == "chunked" else body, JSON)
                if flood == "impatient":
                    connection.sock.settimeout(1)
                (response := connection.getresponse()).read()
                outcomes[str(response.status)] += 1
                done.wait(float(response.getheader("retry-after", 1)))
            except TimeoutError:
                outcomes["left"] += 1
            except (OSError, HTTPException):
                outcomes["cut off at the end" if done.is_set() else "reset"] += 1
    return outcomes


def probe(port: int, route: str, source: Iterator[str], seconds: float) -> dict[str, list[float]]:
    """The time of each small request, on a new connection. Those of /route are parted by who answered."""
    times: dict[str, list[float]] = defaultdict(list)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for path, body in ((route, json.dumps({"texts": [next(source)[:500]]})), ("/health", None)):
            start = time.perf_counter()
            with closing(HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
                connection.request("POST" if body else "GET", path, body, JSON)
                if (response := connection.getresponse()).status != 200:
                    raise SystemExit(f"error: a small request for {path} got {response.status}.")
                by = f" by {json.load(response)['answers'][0]['source']}" if path == "/route" else ""
            times[path + by].append(time.perf_counter() - start)
        time.sleep(0.02)
    return times


def resident_mb(pid: int) -> float:
    """Of the server and its workers together."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return sum(each.memory_info().rss for each in [process, *process.children()]) / 1e6
    return 0


def peak_mb(pid: int, done: Event) -> float:
    peak = 0.0
    while not done.wait(0.02):
        peak = max(peak, resident_mb(pid))
    return peak


def stop(port: int, route: str, process: subprocess.Popen, done: Event) -> str:
    with closing(HTTPConnection("127.0.0.1", port)) as stalled:
        stalled.request("POST", route, b"{", JSON | {"content-length": "100"})
        time.sleep(0.5)
        done.set()
        start = time.perf_counter()
        process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
            return f"ended in {time.perf_counter() - start:.1f} s"
        process.kill()
        return "still running after 30 s"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--flood", choices=FLOODS, default="documents", help=str(FLOODS))
    options.add_argument("--clients", type=int, default=48)
    options.add_argument("--megabytes", type=float, default=30)
    options.add_argument("--seconds", type=float, default=30)
    options.add_argument("--workers", type=int, default=1)
    options.add_argument("--route", action="store_true", help="flood /route in place of /predict")
    arguments, done = options.parse_args(), Event()
    route = "/route" if arguments.route else "/predict"
    source = texts(arguments.bundle, arguments.texts)
    body = large_body(arguments.flood, source, int(arguments.megabytes * 1e6))
    with (
        workspace(arguments.bundle) if arguments.route else nullcontext(arguments.bundle) as served,
        server(served, arguments.workers) as (port, process),
        ThreadPoolExecutor(arguments.clients + 1) as pool,
    ):
        idle, idle_mb = probe(port, route, source, 3), resident_mb(process.pid)
        peak = pool.submit(peak_mb, process.pid, done)
        clients = [
            pool.submit(flooder, port, route, body, arguments.flood, done) for _ in range(arguments.clients)
        ]
        try:
            flooded = probe(port, route, source, arguments.seconds)
        finally:
            ending = stop(port, route, process, done)
    outcomes = sum((client.result() for client in clients), Counter[str]())
    print(
        f"{arguments.clients} clients, bodies of {len(body) / 1e6:.1f} MB: {dict(sorted(outcomes.items()))}"
    )
    print(f"memory: {idle_mb:.0f} MB idle, {peak.result():.0f} MB at most ({peak.result() / idle_mb:.1f}x)")
    for path, times in sorted(flooded.items()):
        median, slow = np.percentile(times, [50, 99]) * 1000
        before = f" (idle: {np.percentile(idle[path], 99) * 1000:.0f} ms)" if path in idle else ""
        print(f"{path}, {len(times)} small requests: median {median:.0f} ms, p99 {slow:.0f} ms{before}")
    print(f"SIGTERM: {ending}")


if __name__ == "__main__":
    main()
