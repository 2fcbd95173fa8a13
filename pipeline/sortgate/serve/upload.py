"""A request's body as it arrives, with a limit on how slowly, and on what it would take to parse."""

from contextlib import suppress
from dataclasses import dataclass

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from sortgate.serve.lanes import LANES
from sortgate.serve.schema import MAX_TEXTS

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
