"""Who may use the server: whoever has the token or, where it can spend money, this machine's programs."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from secrets import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

_OPEN_PATHS = ("/health", "/ready")


def is_loopback(host: str) -> bool:
    """No name is looked up, since whoever owns a name chooses where it points."""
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
    """A browser puts Origin on every POST. A page whose name points at loopback has that name in Host."""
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
