"""The socket and the uvicorn process."""

import asyncio
import gc
import multiprocessing
import os
import socket
import sys
import threading
import time
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from sortgate.errors import SortgateError

GRACE_SECONDS = 8
"""After SIGTERM, for requests to finish. Those that have not are answered 503."""
STOP_SECONDS = 9.5
"""After SIGTERM, for the process to end. Docker kills it at 10."""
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
    def __init__(self, app: FastAPI, on_ready: Callable[[], None] = lambda: None) -> None:
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,  # A caller may put text in a URL.
            ws="none",
            timeout_graceful_shutdown=GRACE_SECONDS,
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


def run(app: FastAPI, listener: socket.socket) -> None:
    HttpServer(app).run([listener])


def run_process(app: FastAPI, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """As `run`, in a process that has no other job: it is tuned for serving, and made to end on time."""
    # A small request gives up the GIL hundreds of times, and a large one keeps it this long each time.
    sys.setswitchinterval(0.0002)
    gc.freeze()  # So that a collection need not visit the libraries and the model.
    server = HttpServer(app, on_ready)
    threading.Thread(target=_end_on_time, args=[server], daemon=True).start()
    server.run([listener])


def _end_on_time(server: HttpServer) -> None:
    """A thread that is computing cannot be cancelled, and Python would wait for it."""
    supervisor = multiprocessing.parent_process()
    while not server.should_exit and (supervisor is None or supervisor.is_alive()):
        time.sleep(0.1)
    server.should_exit = True
    time.sleep(STOP_SECONDS - 0.25)
    os._exit(1)
