"""Listen on a socket, and run uvicorn on it in one process or several.

Workers start together and end together, so all serve the same bundle. uvicorn's own supervisor is not used:
it replaces a dead worker, waits for a stuck one for ever, and leaves its workers running if it is killed.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from sortgate.errors import SortgateError

GRACE_SECONDS = 8
"""How long requests may run on after SIGTERM. Those that have not finished are answered 503."""
STOP_SECONDS = 9.5
"""How long the process may take to end after SIGTERM. Docker kills it at 10."""
KEEP_ALIVE_SECONDS = 650
"""Longer than load balancers keep an idle connection, or they would send a request down a closed one."""
_UNREAD_MILLISECONDS = 30_000


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise SortgateError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --port or --host."
        ) from error
    # asyncio sets this only on sockets that it made. Without it, each response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Or a client that never reads its answer keeps its room.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    return listener


def url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class HttpServer(uvicorn.Server):
    """A uvicorn server that says when it is ready, and lets cancelled requests answer 503.

    One that `relays` adds no header to the upstream's.
    """

    def __init__(
        self, app: ASGIApp, on_ready: Callable[[], None] = lambda: None, relays: bool = False
    ) -> None:
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,  # A caller may put text in a URL.
            ws="none",
            timeout_graceful_shutdown=GRACE_SECONDS,
            server_header=not relays,
            date_header=not relays,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        if tasks := self.server_state.tasks:  # uvicorn cancels them, and would exit before they can answer.
            await asyncio.wait(tasks, timeout=0.5)


@contextmanager
def serving(app: ASGIApp) -> Iterator[str]:
    """Run an application in a thread, on a free port of loopback, and yield its URL."""
    started = threading.Event()
    with listen("127.0.0.1", 0) as listener:
        server = HttpServer(app, started.set, relays=True)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            started.wait(60)
            yield url(listener)
        finally:
            server.should_exit = True
            thread.join()


def run_process(
    app: ASGIApp, listener: socket.socket, on_ready: Callable[[], None], relays: bool = False
) -> None:
    """Serve in a process that has no other job, and so may be tuned for it and forced to end."""
    # A small request gives up the GIL hundreds of times, and a large one keeps it this long each time.
    sys.setswitchinterval(0.0002)
    gc.freeze()  # So that a collection need not visit the libraries and the model.
    server = HttpServer(app, on_ready, relays)
    threading.Thread(target=_end_on_time, args=[server], daemon=True).start()
    server.run([listener])


def _end_on_time(server: HttpServer) -> None:
    """Exit in time after a signal or the supervisor's death. Python would wait for a computing thread."""
    supervisor = multiprocessing.parent_process()
    while not server.should_exit and (supervisor is None or supervisor.is_alive()):
        time.sleep(0.1)
    server.should_exit = True
    time.sleep(STOP_SECONDS - 0.25)
    os._exit(1)


def run_workers(
    build: Callable[[], FastAPI], listener: socket.socket, count: int, on_ready: Callable[[], None]
) -> None:
    """Serve the app that `build` makes in each of `count` workers. With several, `build` is pickled."""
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
                reports = [_start(build, listener, workers) for _ in range(batch)]
                for report in reports:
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
        worker = spawn.Process(target=_work, args=(build, listener, reporter))
        worker.start()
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
