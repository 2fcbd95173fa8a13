"""The socket and the uvicorn process."""

import socket

import uvicorn
from fastapi import FastAPI

from sortgate.errors import SortgateError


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
    return listener


def url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket) -> None:
    """There is no access log, since a caller may put text in a URL."""
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, ws="none")).run([listener])
