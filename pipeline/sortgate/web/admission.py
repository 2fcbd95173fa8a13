"""The middleware that every request passes through: it checks access, and bounds memory and waiting.

Requests are sorted into size classes that share nothing, so a small one never waits behind a large one. Each
reserves its size in bytes, from its headers to the last byte of its answer, or else is refused at once.
Starlette's body limit and uvicorn's `limit_concurrency` count no bytes across requests, and refuse in plain
text, so they are not used.

A handler is given the whole body, and is cancelled if its client leaves. Work that must finish, such as
storing what was paid for, goes inside `anyio.CancelScope(shield=True)`.
"""

import asyncio
import gc
import logging
import traceback
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sortgate.web.access import Access
from sortgate.web.schema import MAX_BODY_BYTES, MAX_TEXTS, RETRY

LEAST_BYTES = 32_000
"""What the shortest body counts as, since a connection and its tasks take memory too."""
STALL_SECONDS = 10.0
MIN_BYTES_PER_SECOND = 50_000
_DISCARD_SECONDS = 60
_MAX_JSON_VALUES = 100 * MAX_TEXTS
_COLLECT_BYTES = 16_000_000
_CLIENT_LEFT = 499  # As nginx counts it. It is never sent.

_Upload = AsyncGenerator[bytes, None]
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SizeClass:
    max_size: int
    """The largest request: in bytes while it waits, and in characters when it is computed."""
    room_bytes: int
    """What all its requests may reserve together."""
    threads: int


# Parsed, a body takes up to five times its size. onnxruntime spreads one batch over every core, so more
# threads would add little but memory.
SIZE_CLASSES = (
    SizeClass(max_size=64_000, room_bytes=16_000_000, threads=4),
    SizeClass(max_size=1_000_000, room_bytes=16_000_000, threads=2),
    SizeClass(max_size=MAX_BODY_BYTES, room_bytes=2 * MAX_BODY_BYTES, threads=1),
)


def size_class_of(size: int) -> SizeClass:
    return next((each for each in SIZE_CLASSES if size <= each.max_size), SIZE_CLASSES[-1])


class Admission:
    def __init__(self, app: ASGIApp, count_error: Callable[[int], None], access: Access) -> None:
        self._app, self._count_error, self._access = app, count_error, access
        self._reserved: Counter[SizeClass] = Counter()
        self._uncollected_bytes = 0
        self._parsing = _Throttle(bytes_per_second=100e6)
        self._discarding = _Throttle(bytes_per_second=1e9)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        upload, reply = _upload(request), _Reply(send)
        try:
            self._access.check(scope)
            if request.method in ("GET", "HEAD"):
                return await self._app(scope, receive, reply.send)
            return await self._admit(request, upload, reply)
        except ClientDisconnect:
            return self._count_error(_CLIENT_LEFT)
        except HTTPException as error:
            status, detail, headers = error.status_code, error.detail, error.headers
        except asyncio.CancelledError:  # By uvicorn, when the time for stopping has run out.
            status, detail, headers = 503, "The server is stopping. Try again, or escalate its texts.", RETRY
            await upload.aclose()
        except Exception as error:  # Its message may quote the text, so only its type and place are logged.
            _log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            status, headers = 500, None
            detail = "The server failed on this request. Escalate its texts; the log says where."
        if not reply.started:
            self._count_error(status)
            refusal = JSONResponse({"detail": detail}, status, {**(headers or {}), "Connection": "close"})
            await self._refuse(refusal, upload, send)
        return None

    async def _admit(self, request: Request, upload: _Upload, reply: "_Reply") -> None:
        """Read the body within a reservation, which is held until the answer has been sent."""
        reservation, values, body = _Reservation(self._reserved), JsonValueCounter(), bytearray()
        try:
            reservation.grow(int(request.headers.get("content-length", 0)))
            async for piece in upload:
                body += piece
                reservation.grow(len(body))
                values.add(piece)
            await self._handle(request, body, reply)
        finally:
            self._uncollected_bytes += reservation.size_bytes
            reservation.release()
            # An exception can leave a body in a reference cycle, and Python collects by count, not by size.
            if self._uncollected_bytes >= _COLLECT_BYTES:
                self._uncollected_bytes = 0
                asyncio.get_running_loop().call_soon(gc.collect)

    async def _handle(self, request: Request, body: bytearray, reply: "_Reply") -> None:
        """Run the app on a body that has been read, and cancel it if the client leaves."""
        delivered = False

        async def receive() -> Message:
            nonlocal delivered
            if delivered:  # Only a disconnect can follow, and that cancels the app.
                await anyio.sleep_forever()
            delivered, whole = True, bytes(body)
            body.clear()
            return {"type": "http.request", "body": whole}

        async def cancel_on_disconnect() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            if not reply.complete:  # A finished answer reads as a disconnect too.
                handling.cancel()

        with anyio.CancelScope() as handling:
            watcher = asyncio.create_task(cancel_on_disconnect())
            try:
                await self._parsing.wait(len(body))
                await self._app(request.scope, receive, reply.send)
            finally:
                watcher.cancel()
        if handling.cancel_called:
            raise ClientDisconnect

    async def _refuse(self, refusal: JSONResponse, upload: _Upload, send: Send) -> None:
        """Send the refusal at once, but close the connection only after the rest of the body.

        Most clients read nothing until they have sent everything, and would otherwise see a reset.
        """
        start = {"type": "http.response.start", "status": refusal.status_code, "headers": refusal.raw_headers}
        with suppress(asyncio.CancelledError, HTTPException, ClientDisconnect):
            await send(start)
            await send({"type": "http.response.body", "body": refusal.body, "more_body": True})
            with anyio.move_on_after(_DISCARD_SECONDS):
                async for piece in upload:
                    await self._discarding.wait(len(piece))
        await send({"type": "http.response.body"})


async def _upload(request: Request) -> _Upload:
    """Yield the body's pieces. Each extends the deadline by its length, so a trickle times out too."""
    pieces, deadline = request.stream(), anyio.current_time() + STALL_SECONDS
    while True:
        with anyio.CancelScope(deadline=deadline) as waiting:
            piece = await anext(pieces, None)
        if waiting.cancelled_caught:
            raise HTTPException(
                408,
                f"The body stopped for {STALL_SECONDS:g} seconds, or came at under "
                f"{MIN_BYTES_PER_SECOND:,} bytes a second. Send it again.",
            )
        if piece is None:
            return
        deadline = min(deadline + len(piece) / MIN_BYTES_PER_SECOND, anyio.current_time() + STALL_SECONDS)
        yield piece


@dataclass
class JsonValueCounter:
    """Counts JSON's punctuation outside strings, before parsing: 32 MB of `{},` would parse to 750 MB."""

    count: int = 0
    _in_string: bool = False
    _open_escape: bytes = b""

    def add(self, piece: bytes) -> None:
        plain = (self._open_escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._open_escape = b"\\" if plain.endswith(b"\\") else b""
        parts = plain.split(b'"')  # They lie in turn outside and inside a string.
        outside = b"".join(parts[1::2] if self._in_string else parts[::2])
        if b"\0" in piece:  # UTF-16 or UTF-32, which Python parses too, and where any byte may be 0x22.
            outside = piece
        if len(parts) % 2 == 0:
            self._in_string = not self._in_string
        self.count += sum(map(outside.count, b",[{"))
        if self.count > _MAX_JSON_VALUES:
            raise HTTPException(
                413, f"The body has more than {_MAX_JSON_VALUES:,} JSON values. Send fewer texts at a time."
            )


@dataclass
class _Reservation:
    """Holds one request's bytes in the total of its size class."""

    totals: Counter[SizeClass]
    size_bytes: int = 0

    def grow(self, size_bytes: int) -> None:
        if size_bytes > MAX_BODY_BYTES:
            raise HTTPException(
                413, f"The body has more than {MAX_BODY_BYTES:,} bytes. Send fewer texts at a time."
            )
        size_bytes = max(size_bytes, self.size_bytes, LEAST_BYTES)
        size_class = size_class_of(size_bytes)
        self.release()
        if self.totals[size_class] + size_bytes > size_class.room_bytes:
            raise HTTPException(
                503, "Too many requests of this size are waiting. Try again, or escalate its texts.", RETRY
            )
        self.totals[size_class] += size_bytes
        self.size_bytes = size_bytes

    def release(self) -> None:
        self.totals[size_class_of(self.size_bytes)] -= self.size_bytes
        self.size_bytes = 0


@dataclass
class _Reply:
    """Sends an answer, and returns only when the client has taken it."""

    _send: Send
    started: bool = False
    complete: bool = False

    async def send(self, message: Message) -> None:
        self.started = True
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.complete = True
            # uvicorn buffers a message of any size, but waits for that buffer to drain before the next.
            await self._send({**message, "more_body": True})
            message = {"type": "http.response.body"}
        await self._send(message)


class _Throttle:
    """Spaces out bulk work on the event loop, such as parsing, so that small requests pass in between."""

    def __init__(self, bytes_per_second: float) -> None:
        self._bytes_per_second = bytes_per_second
        self._lock = anyio.Lock()

    async def wait(self, size_bytes: int) -> None:
        if size_bytes > SIZE_CLASSES[0].max_size:
            async with self._lock:
                await anyio.sleep(size_bytes / self._bytes_per_second)
