"""Who may use the server and the page of `watch`.

The server admits whoever has its token. Without one, a server that can spend money admits only this machine's
programs. The page shows private text and can stop the gate, so it always has a token, as the first part of
every path: a cookie would also go to whatever else listens on this machine.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

_OPEN_PATHS = ("/health", "/ready")
_PAGE_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
"""Any port is allowed, for a tunnel. Another name may be a site's own, pointed at this machine."""
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    """Say whether the host is this machine. No name is looked up, since its owner can point it anywhere."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True, kw_only=True)
class Access:
    token: str | None = field(repr=False)
    spends: bool = False

    def check(self, scope: Scope) -> None:
        if scope["path"].removeprefix(scope.get("root_path", "")) in _OPEN_PATHS:
            return
        if self.token is not None:
            _require_token(Headers(scope=scope), self.token)
        elif self.spends:
            _refuse_web_pages(Headers(scope=scope))


def _require_token(headers: Headers, token: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not compare_digest(given.strip().encode(), token.encode()):
        raise HTTPException(
            401,
            'The token is missing or wrong. Send SORTGATE_TOKEN as "Authorization: Bearer ...".',
            {"WWW-Authenticate": "Bearer"},
        )


def _refuse_web_pages(headers: Headers) -> None:
    """Refuse a browser: it puts Origin on every POST, and the page's own name in Host."""
    if "origin" in headers:
        raise HTTPException(
            403, "The request has an Origin header, as a web page's has. Drop it, or set SORTGATE_TOKEN."
        )
    try:
        host = urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        host = None
    if not is_loopback(host or ""):
        raise HTTPException(
            403, "The Host header is not localhost or a loopback address. Use one, or set SORTGATE_TOKEN."
        )


async def guard(token: str, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    """Act as the page's middleware: refuse other callers, and add the security headers."""
    refusal = _refusal(token, request)
    response = PlainTextResponse(refusal, 403) if refusal else await proceed(request)
    response.headers.update(_PAGE_HEADERS)
    return response


def _refusal(token: str, request: Request) -> str | None:
    host = request.headers.get("host", "")
    if not _PAGE_HOST.fullmatch(host):
        return "This page answers only as 127.0.0.1 or localhost."
    if request.headers.get("origin") not in (None, f"http://{host}"):
        return "This page takes no requests from other sites."
    given = request.scope["path"].removeprefix("/").partition("/")[0]
    if not compare_digest(given.encode(errors="replace"), token.encode()):
        return "Open the address that `sortgate watch` printed. It is new after each start."
    return None
