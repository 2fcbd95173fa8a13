"""What one request may hold."""

from dataclasses import dataclass

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 32_000_000
MAX_TEXTS = 1_000


@dataclass
class BodyLimit:
    """Refuses a body on its declared length or, if it comes in chunks, as soon as they pass the limit."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

        async def bounded() -> Message:
            nonlocal received
            _check(declared)
            message = await receive()
            received += len(message.get("body", b""))
            _check(received)
            return message

        return await self.app(scope, bounded, send)


def _check(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"The body has more than {MAX_BODY_BYTES:,} bytes. Send fewer texts at a time."
        )
