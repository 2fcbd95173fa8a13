"""Keep the page to its owner: it shows private text, and can stop the gate.

The token is the first part of every path. A cookie would also go to whatever else listens on this machine.
"""

import re
from collections.abc import Awaitable, Callable
from hmac import compare_digest

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
"""Any port, for a tunnel. Another name may be a site's own, pointed at this machine."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def guard(token: str, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    refusal = _refusal(token, request)
    response = PlainTextResponse(refusal, 403) if refusal else await proceed(request)
    response.headers.update(_HEADERS)
    return response


def _refusal(token: str, request: Request) -> str | None:
    if not _LOOPBACK.fullmatch(host := request.headers.get("host", "")):
        return "This page answers only as 127.0.0.1 or localhost."
    if request.headers.get("origin") not in (None, f"http://{host}"):
        return "This page takes no requests from other sites."
    given = request.scope["path"].removeprefix("/").partition("/")[0]
    if not compare_digest(given.encode(errors="replace"), token.encode()):
        return "Open the address that `sortgate watch` printed. It is new after each start."
    return None
