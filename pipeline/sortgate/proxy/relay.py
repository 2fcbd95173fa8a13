"""Pass a request to the one upstream, and its reply back, as they are and as they come.

It uses httpx's transport and no client, so nothing follows a redirect, keeps a cookie, adds a header or reads
a proxy from the environment. The address is fixed at the start: a request gives only the path.
"""

import asyncio
import json
import zlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import httpx
from starlette.types import Receive, Scope, Send

from sortgate.errors import SortgateError

MAX_READ_BYTES = 1 << 20
"""A longer request or reply is passed on unread."""
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
    *(b"te", b"trailer", b"transfer-encoding", b"upgrade"),
}
_READABLE_CODINGS = (b"gzip", b"identity")
_TIMEOUTS = {"connect": 10, "read": 3600, "write": 3600, "pool": None}
"""The caller's own timeout should come first."""

Headers = list[tuple[bytes, bytes]]


class CallerLeftError(Exception):
    pass


@dataclass
class Incoming:
    """A caller's request, of whose body a part may have been read."""

    scope: Scope
    receive: Receive
    body: bytes = b""
    is_whole: bool = False
    sent: asyncio.Event = field(default_factory=asyncio.Event)

    async def read(self) -> None:
        """Read the body, unless it is too long."""
        chunks, size = [], 0
        while not self.is_whole and size <= MAX_READ_BYTES:
            chunks.append(await self._chunk())
            size += len(chunks[-1])
        self.body = b"".join(chunks)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.body
        while not self.is_whole:
            yield await self._chunk()

    async def departure(self) -> None:
        """Wait until the caller has gone."""
        await self.sent.wait()
        while (await self.receive())["type"] != "http.disconnect":
            pass

    async def _chunk(self) -> bytes:
        if (message := await self.receive())["type"] == "http.disconnect":
            raise CallerLeftError
        if not message.get("more_body"):
            self.is_whole = True
            self.sent.set()
        return message.get("body", b"")


Listener = Callable[[int, Any], None]
"""It takes a reply's status, or 0 if none came, and the reply's JSON, or None."""


class Relay:
    def __init__(self, upstream: str) -> None:
        self.url = _checked(upstream)
        self._base = self.url.raw_path.rstrip(b"/")
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=4)
        self._transport = httpx.AsyncHTTPTransport(limits=limits)

    def target(self, scope: Scope) -> bytes | None:
        """Return the path and query for the upstream, or None if they would not be below its own path."""
        path = scope["raw_path"]
        if not path.startswith(b"/") or ".." in unquote(path).replace("\\", "/").split("/"):
            return None
        base = self._base.removesuffix(b"/v1") if path.startswith(b"/v1/") else self._base
        return base + path + (b"?" + scope["query_string"] if scope["query_string"] else b"")

    async def relay(
        self,
        incoming: Incoming,
        send: Send,
        listener: Listener,
        reads: bool = False,
        must_finish: bool = False,
    ) -> None:
        """Tell the listener once, before the reply ends. It gets the reply's JSON only if it `reads`.

        If the caller leaves, the upstream's call is dropped, unless it `must_finish`.
        """
        exchange = _Exchange(listener, reads)
        passing = asyncio.ensure_future(self._pass(incoming, send, exchange))
        watching = asyncio.ensure_future(incoming.departure())
        if not must_finish:
            watching.add_done_callback(lambda _: passing.cancel())
        try:
            await asyncio.wait([passing])
            if not passing.cancelled():
                passing.result()
        finally:
            passing.cancel()
            watching.cancel()
            exchange.tell(0)

    async def close(self) -> None:
        await self._transport.aclose()

    async def _pass(self, incoming: Incoming, send: Send, exchange: "_Exchange") -> None:
        try:
            reply = await self._transport.handle_async_request(self._request(incoming, exchange.reads))
        except httpx.HTTPError as error:
            exchange.tell(0)
            status = 504 if isinstance(error, httpx.TimeoutException) else 502
            await refuse(
                send, status, f"The upstream {self.url.host} gave no reply ({type(error).__name__})."
            )
            return
        try:
            headers = _end_to_end(reply.headers.raw)
            exchange.begin(reply)
            await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})
            async for chunk in reply.stream:  # type: ignore[union-attr]
                exchange.add(chunk)
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            exchange.end()
            await send({"type": "http.response.body"})
        except httpx.HTTPError:
            return  # The server then drops the connection, so the caller too sees a reply that is cut short.
        finally:
            await asyncio.shield(reply.aclose())

    def _request(self, incoming: Incoming, reads: bool) -> httpx.Request:
        scope = incoming.scope
        headers = [(b"host", self.url.netloc)]
        for name, value in _end_to_end(scope["headers"]):
            if name == b"accept-encoding" and reads:
                value = _readable(value)
            if name not in (b"host", b"expect"):
                headers.append((name, value))
        if any(name == b"transfer-encoding" for name, _ in scope["headers"]):
            headers = [header for header in headers if header[0] != b"content-length"]
            headers.append((b"transfer-encoding", b"chunked"))
        extensions = {"target": self.target(scope), "timeout": _TIMEOUTS}
        return httpx.Request(
            scope["method"], self.url, headers=headers, stream=_Body(incoming), extensions=extensions
        )


class _Body(httpx.AsyncByteStream):
    def __init__(self, incoming: Incoming) -> None:
        self._incoming = incoming

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._incoming)


class _Exchange:
    """Keeps a copy of a reply for the listener, and tells it before the caller can act on that reply."""

    def __init__(self, listener: Listener, reads: bool) -> None:
        self._listener: Listener | None = listener
        self.reads, self._copy, self._status, self._length, self._coding = reads, bytearray(), 0, "", ""

    def begin(self, reply: httpx.Response) -> None:
        self._status, self._length = reply.status_code, reply.headers.get("content-length", "")
        self._coding = reply.headers.get("content-encoding", "").lower()
        if not self.reads or reply.status_code != 200:
            self.tell(reply.status_code)

    def add(self, chunk: bytes) -> None:
        if self._listener:
            self._copy += chunk
            if len(self._copy) > MAX_READ_BYTES:
                self.tell(self._status)
            elif str(len(self._copy)) == self._length:
                self.end()

    def end(self) -> None:
        if self._listener:
            self.tell(self._status, _json(bytes(self._copy), self._coding))

    def tell(self, status: int, reply: Any = None) -> None:
        if listener := self._listener:
            self._listener = None
            self._copy.clear()
            listener(status, reply)


async def respond(send: Send, status: int, body: Any, headers: Headers) -> None:
    content = json.dumps(body).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})


async def refuse(send: Send, status: int, message: str) -> None:
    """Send an error in a form that both OpenAI's and Anthropic's clients read."""
    error = {"type": "sortgate_error", "message": f"sortgate: {message}"}
    await respond(send, status, {"type": "error", "error": error}, [])


def _checked(upstream: str) -> httpx.URL:
    advice = "Give --upstream the base URL that your client has now, such as https://api.openai.com/v1."
    try:
        url = httpx.URL(upstream)
    except httpx.InvalidURL as error:
        raise SortgateError(f"The upstream is no URL. {advice}") from error
    if url.scheme not in ("http", "https") or not url.host:
        raise SortgateError(f"The upstream must start with http:// or https:// and a host. {advice}")
    if url.userinfo or url.query or url.fragment:
        raise SortgateError(
            f"The upstream may hold no login and no query: each caller sends its own. {advice}"
        )
    return url


def _end_to_end(headers: Headers) -> Headers:
    named = b",".join(value for name, value in headers if name.lower() == b"connection")
    dropped = _HOP_BY_HOP | {name.strip() for name in named.lower().split(b",")} - {b"content-length"}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def _readable(accepted: bytes) -> bytes:
    """Take out the compressions that could not be read here."""
    codings = [each for each in accepted.split(b",") if each.strip().lower().startswith(_READABLE_CODINGS)]
    return b",".join(codings).strip() or b"identity"


def _json(content: bytes, coding: str) -> Any:
    try:
        if coding == "gzip":
            content = zlib.decompressobj(wbits=31).decompress(content, MAX_READ_BYTES)
        return json.loads(content)
    except (ValueError, RecursionError, zlib.error):
        return None
