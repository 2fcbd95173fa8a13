"""Several processes on one socket. They start together and end together, so all serve the same bundle.

uvicorn's own supervisor would replace a dead worker, waits for a stuck one for ever, and leaves its workers
running if it is killed.
"""

import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory

from fastapi import FastAPI

from sortgate.errors import SortgateError
from sortgate.serve.server import STOP_SECONDS, run_process


def run_workers(
    build: Callable[[], FastAPI], listener: socket.socket, count: int, on_ready: Callable[[], None]
) -> None:
    """Each worker calls `build`, which is pickled if there are several."""
    if count == 1:
        return run_process(build(), listener, on_ready)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    os.environ.setdefault("OMP_NUM_THREADS", str(max(cores // count, 1)))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    workers: list[BaseProcess] = []
    with TemporaryDirectory(prefix="sortgate-metrics-") as counts:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counts  # Read when a worker imports prometheus_client.
        try:
            for batch in (1, count - 1):  # The first alone, to download a bundle or report a mistake once.
                for report in [_start(build, listener, workers) for _ in range(batch)]:
                    _await_ready(report)
            listener.close()  # Or it would queue connections after the workers have stopped taking them.
            on_ready()
            wait([worker.sentinel for worker in workers])
        finally:
            _stop(workers)
    if failed := [worker.exitcode for worker in workers if worker.exitcode not in (0, -signal.SIGTERM)]:
        raise SortgateError(
            f"A worker ended with code {failed[0]}, so the server has stopped. Start it again, with fewer "
            "--workers if memory ran out."
        )
    return None


def _start(build: Callable[[], FastAPI], listener: socket.socket, workers: list[BaseProcess]) -> Connection:
    spawn = multiprocessing.get_context("spawn")
    report, reporter = spawn.Pipe(duplex=False)
    with reporter:
        (worker := spawn.Process(target=_work, args=(build, listener, reporter))).start()
        workers.append(worker)
    return report


def _work(build: Callable[[], FastAPI], listener: socket.socket, reporter: Connection) -> None:
    with suppress(KeyboardInterrupt):  # A terminal sends Ctrl-C to every worker.
        try:
            app = build()
        except SortgateError as error:
            reporter.send(str(error))
        else:
            run_process(app, listener, lambda: reporter.send(None))


def _await_ready(report: Connection) -> None:
    try:
        error = report.recv()
    except EOFError:
        error = "A worker ended as it started. If no cause is printed above, try fewer --workers."
    if error:
        raise SortgateError(error)


def _stop(workers: list[BaseProcess]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # A second signal must not cut this short.
        signal.signal(number, signal.SIG_IGN)
    deadline = time.monotonic() + STOP_SECONDS
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
        worker.kill()
    for worker in workers:
        worker.join()
