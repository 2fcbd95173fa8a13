"""Requests are sorted by size into lanes that share nothing, so a small one never waits behind a large.

A request's body as it arrives, with a limit on how slowly, and on what it would take to parse.

What every request passes through, whatever its route: access, room in a lane, and an end.

A request is held in bytes from its headers to the last byte of its answer. One that does not fit is refused
at once. A handler is given the whole body, and is cancelled if its client leaves: work that must finish,
such as storing what was paid for, goes inside `anyio.CancelScope(shield=True)`.
"""

import asyncio
import gc
import json
import logging
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sortgate.web.access import Access
from sortgate.web.schema import MAX_BODY_BYTES, MAX_TEXTS, RETRY

LEAST_BYTES = 32_000
"""What the shortest body counts as, since a connection and its tasks take memory too."""


@dataclass(frozen=True, kw_only=True)
class Lane:
    max_size: int
    """Of one request: bytes while it waits, and characters when it is computed."""
    room_bytes: int
    """For all its requests together, from their headers to the end of their answers."""
    threads: int


# Parsed, a body takes up to five times its size. onnxruntime spreads one batch over every core, so more
# threads would add little but memory.
LANES = (
    Lane(max_size=64_000, room_bytes=16_000_000, threads=4),
    Lane(max_size=1_000_000, room_bytes=16_000_000, threads=2),
    Lane(max_size=MAX_BODY_BYTES, room_bytes=2 * MAX_BODY_BYTES, threads=1),
)


def lane_for(size: int) -> Lane:
    return next((lane for lane in LANES if size <= lane.max_size), LANES[-1])


STALL_SECONDS = 10.0
MIN_BYTES_PER_SECOND = 50_000
_DISCARD_SECONDS = 60
_MAX_MARKS = 100 * MAX_TEXTS


class Pace:
    """Spaces out bulk work on the event loop, such as parsing, so that small requests pass in between."""

    def __init__(self, bytes_per_second: float) -> None:
        self._bytes_per_second = bytes_per_second
        self._turn = anyio.Lock()

    async def wait(self, size_bytes: int) -> None:
        if size_bytes > LANES[0].max_size:
            async with self._turn:
                await anyio.sleep(size_bytes / self._bytes_per_second)


class Upload:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._deadline = anyio.current_time() + STALL_SECONDS
        self.ended = False

    async def read(self) -> bytes:
        """The next piece. Each buys time by its length, so a trickle runs out as silence does."""
        with anyio.CancelScope(deadline=self._deadline) as waiting:
            message = await self._receive()
        if waiting.cancelled_caught:
            self.ended = True
            raise HTTPException(
                408,
                f"The body stopped for {STALL_SECONDS:g} seconds, or came at under "
                f"{MIN_BYTES_PER_SECOND:,} bytes a second. Send it again.",
            )
        self.ended = not message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        piece: bytes = message.get("body", b"")
        self._deadline = min(
            self._deadline + len(piece) / MIN_BYTES_PER_SECOND, anyio.current_time() + STALL_SECONDS
        )
        return piece

    async def discard(self, pace: Pace) -> None:
        """Most clients read nothing until they have sent everything, and would see a reset, not a refusal."""
        with anyio.move_on_after(_DISCARD_SECONDS), suppress(HTTPException, ClientDisconnect):
            while not self.ended:
                await pace.wait(len(await self.read()))


@dataclass
class Outline:
    """Counts JSON's punctuation outside strings, before parsing: 32 MB of `{},` would parse to 750 MB."""

    marks: int = 0
    _in_string: bool = False
    _open_escape: bytes = b""

    def check(self, piece: bytes) -> None:
        plain = (self._open_escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._open_escape = b"\\" if plain.endswith(b"\\") else b""
        parts = plain.split(b'"')
        # A zero byte means UTF-16 or UTF-32, which Python parses too, and where any byte may be 0x22.
        outside = piece if b"\0" in piece else b"".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        self.marks += sum(map(outside.count, b",[{"))
        if self.marks > _MAX_MARKS:
            raise HTTPException(
                413, f"The body has more than {_MAX_MARKS:,} JSON values. Send fewer texts at a time."
            )


_COLLECT_BYTES = 16_000_000
_CLIENT_LEFT = 499  # As nginx counts it. It is never sent.

_log = logging.getLogger(__name__)


@dataclass
class Reservation:
    """One request's part of the room."""

    held: Counter[Lane]
    size_bytes: int = 0

    def grow(self, size_bytes: int) -> None:
        if size_bytes > MAX_BODY_BYTES:
            raise HTTPException(
                413, f"The body has more than {MAX_BODY_BYTES:,} bytes. Send fewer texts at a time."
            )
        size_bytes = max(size_bytes, self.size_bytes, LEAST_BYTES)
        self.release()
        if self.held[lane := lane_for(size_bytes)] + size_bytes > lane.room_bytes:
            raise HTTPException(
                503, "Too many requests of this size are waiting. Try again, or escalate its texts.", RETRY
            )
        self.held[lane] += size_bytes
        self.size_bytes = size_bytes

    def release(self) -> None:
        self.held[lane_for(self.size_bytes)] -= self.size_bytes
        self.size_bytes = 0


@dataclass
class Delivery:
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


@dataclass
class Admission:
    app: ASGIApp
    count_error: Callable[[int], None]
    access: Access
    _held: Counter[Lane] = field(default_factory=Counter)
    _uncollected_bytes: int = 0
    _parsing: Pace = field(default_factory=lambda: Pace(bytes_per_second=100e6))
    _discarding: Pace = field(default_factory=lambda: Pace(bytes_per_second=1e9))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        upload, reply = Upload(receive), Delivery(send)
        try:
            self.access.check(scope)
            if scope["method"] in ("GET", "HEAD"):
                return await self.app(scope, receive, reply.send)
            return await self._admit(scope, upload, receive, reply)
        except ClientDisconnect:
            return self.count_error(_CLIENT_LEFT)
        except HTTPException as error:
            status, detail, headers = error.status_code, error.detail, error.headers
        except asyncio.CancelledError:  # By uvicorn, when the time for stopping has run out.
            status, detail, headers = 503, "The server is stopping. Try again, or escalate its texts.", RETRY
            upload.ended = True
        except Exception as error:  # Its message may quote the text, so only its type and place are logged.
            _log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            status, headers = 500, None
            detail = "The server failed on this request. Escalate its texts; the log says where."
        if not reply.started:
            self.count_error(status)
            headers = {**(headers or {}), "Connection": "close"}
            refusal = Response(json.dumps({"detail": detail}), status, headers, "application/json")
            await _refuse(refusal, upload, self._discarding, send)
        return None

    async def _admit(self, scope: Scope, upload: Upload, receive: Receive, reply: Delivery) -> None:
        room, outline, body = Reservation(self._held), Outline(), bytearray()
        try:
            room.grow(int(Headers(scope=scope).get("content-length", 0)))
            while not upload.ended:
                body += (piece := await upload.read())
                room.grow(len(body))
                outline.check(piece)
            await self._handle(scope, body, receive, reply)
        finally:
            self._uncollected_bytes += room.size_bytes
            room.release()
            # An exception can leave a body in a reference cycle, and Python collects by count, not by size.
            if self._uncollected_bytes >= _COLLECT_BYTES:
                self._uncollected_bytes = 0
                asyncio.get_running_loop().call_soon(gc.collect)

    async def _handle(self, scope: Scope, body: bytearray, receive: Receive, reply: Delivery) -> None:
        delivered, closed = False, anyio.Event()

        async def replay() -> Message:
            nonlocal delivered
            if delivered:
                await closed.wait()
                return {"type": "http.disconnect"}
            delivered, whole = True, bytes(body)
            body.clear()
            return {"type": "http.request", "body": whole}

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            closed.set()
            if not reply.complete:  # A finished answer reads as a disconnect too.
                handling.cancel()

        with anyio.CancelScope() as handling:
            watcher = asyncio.create_task(watch())
            try:
                await self._parsing.wait(len(body))
                await self.app(scope, replay, reply.send)
            finally:
                watcher.cancel()
        if handling.cancel_called:
            raise ClientDisconnect


async def _refuse(refusal: Response, upload: Upload, pace: Pace, send: Send) -> None:
    """The client can read all of it at once, but the connection closes only after the rest of the body."""
    with suppress(asyncio.CancelledError):
        await send(
            {"type": "http.response.start", "status": refusal.status_code, "headers": refusal.raw_headers}
        )
        await send({"type": "http.response.body", "body": refusal.body, "more_body": True})
        await upload.discard(pace)
    await send({"type": "http.response.body"})
