"""The proxy's server. A task's gate answers a call, or it is relayed, as when anything of ours fails."""

import asyncio
import hashlib
import json
import re
import secrets
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Counter
from starlette.types import Receive, Scope, Send

from sortgate.proxy.overview import read_overview
from sortgate.proxy.protocols import Call, LeftAloneError, Protocol, protocol_at, read_reply
from sortgate.proxy.relay import CallerLeftError, Incoming, Relay, refuse, respond
from sortgate.proxy.task import PATIENCE_SECONDS, ProxiedTask, Routed
from sortgate.proxy.tasks import Tasks
from sortgate.web.access import Access
from sortgate.web.app import Metrics, json_response
from sortgate.web.gauges import tasks_page

TRUST_SECONDS = 300
"""For so long after the upstream has answered a key, the gate may answer that key for the same model."""
_MOST_KEYS = 50_000
_CREDENTIAL = re.compile(
    rb"auth|(?<!idempotency-)key|token|secret|cookie|credential|signature|organization|project|tenant|workspace"
)
_OWN_PATHS = ("/health", "/ready", "/metrics")
_ROUND_SECONDS = 1


class Keys:
    """The callers that the upstream has lately accepted. It holds only keyed digests, and only in memory."""

    def __init__(self) -> None:
        self._salt = secrets.token_bytes(32)
        self._accepted: OrderedDict[bytes, dict[tuple[bytes, str], float]] = OrderedDict()

    def accept(self, scope: Scope, model: str) -> None:
        now, key = time.monotonic(), self._digest(scope)
        uses = {use: at for use, at in self._accepted.pop(key, {}).items() if now - at < TRUST_SECONDS}
        self._accepted[key] = uses | {_use(scope, model): now}
        if len(self._accepted) > _MOST_KEYS:
            self._accepted.popitem(last=False)

    def revoke(self, scope: Scope) -> None:
        self._accepted.pop(self._digest(scope), None)

    def trusts(self, scope: Scope, model: str) -> bool:
        at = self._accepted.get(self._digest(scope), {}).get(_use(scope, model))
        return at is not None and time.monotonic() - at < TRUST_SECONDS

    def _digest(self, scope: Scope) -> bytes:
        given = sorted(header for header in scope["headers"] if _CREDENTIAL.search(header[0]))
        return hashlib.blake2b(repr(given).encode(), key=self._salt, digest_size=16).digest()


def _use(scope: Scope, model: str) -> tuple[bytes, str]:
    """Some servers take the model in the path, or the key in the query."""
    return hashlib.blake2b(scope["raw_path"] + b"?" + scope["query_string"], digest_size=16).digest(), model


class Proxy:
    """An ASGI application. Only GET /health, /ready and /metrics are its own."""

    def __init__(self, tasks: Tasks, relay: Relay, token: str | None = None) -> None:
        self._tasks, self._relay, self._keys, metrics = tasks, relay, Keys(), Metrics()
        calls = Counter(
            "sortgate_proxy_calls", "Calls, by who answered.", ["source"], registry=metrics.registry
        )
        self._calls = {source: calls.labels(source) for source in ("gate", "cache", "upstream")}
        self._own = _own_app(tasks, relay, metrics, Access(token=token))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["method"] == "GET" and scope["path"] in _OWN_PATHS):
            await self._own(scope, receive, send)
        elif self._relay.target(scope) is None:
            await refuse(send, 400, "The request's path must start with a slash, and hold no `..`.")
        else:
            with suppress(CallerLeftError):
                await self._serve(Incoming(scope, receive), send)

    async def _serve(self, incoming: Incoming, send: Send) -> None:
        scope, tasks = incoming.scope, self._tasks
        place = protocol_at(scope["path"]) if scope["method"] == "POST" else None
        if place:
            await incoming.read()
        else:
            tasks.count("other_path")
        call = place and tasks.guarded(self._read, incoming, *place)
        matched = call and tasks.guarded(tasks.match, call)
        routing = None
        if place and call and matched and self._keys.trusts(scope, call.model):
            routing = tasks.guarded(matched[0].route, matched[1])
            if routing and await self._answer(place[0], call, matched[0], routing, send):
                return

        def listener(status: int, reply: Any) -> None:
            tasks.guarded(self._hear, scope, call, matched, routing, status, reply)

        self._calls["upstream"].inc()
        await self._relay.relay(incoming, send, listener, reads=bool(call), must_finish=bool(routing))

    def _read(self, incoming: Incoming, protocol: Protocol, base_path: str) -> Call | None:
        try:
            if not incoming.is_whole:
                raise LeftAloneError("too_large")
            if any(name == b"origin" for name, _ in incoming.scope["headers"]):
                raise LeftAloneError("browser")
            return protocol.read(json.loads(incoming.body), base_path)
        except LeftAloneError as error:
            self._tasks.count(str(error))
        except (ValueError, RecursionError):
            self._tasks.count("not_understood")
        return None

    async def _answer(
        self, protocol: Protocol, call: Call, task: ProxiedTask, routing: Future, send: Send
    ) -> bool:
        """Send our own reply and return True, unless the upstream must answer."""
        await asyncio.wait([asyncio.wrap_future(routing)], timeout=PATIENCE_SECONDS)
        routed: Routed | None = routing.result() if routing.done() else None
        if not routed:
            routing.cancel()
            self._tasks.count("unavailable")
        if not routed or not routed.source or routed.reply is None:
            return False
        if not (body := self._tasks.guarded(protocol.write, call, routed.reply)):
            return False
        self._tasks.guarded(self._tasks.watch, task, call, routed.reply)
        self._calls[routed.source].inc()
        ours = {"source": routed.source, "task": task.name, "request-id": routed.request_id}
        await respond(
            send, 200, body, [(f"x-sortgate-{k}".encode(), str(v).encode()) for k, v in ours.items()]
        )
        return True

    def _hear(
        self,
        scope: Scope,
        call: Call | None,
        matched: tuple[ProxiedTask, str] | None,
        routing: Future | None,
        status: int,
        reply: Any,
    ) -> None:
        """Take what the upstream made of a call. Nothing is kept of one that it has not answered."""
        if status in (401, 402, 403) or (call and 400 <= status < 500):
            self._keys.revoke(scope)
        if not call:
            return
        said = self._tasks.guarded(read_reply, reply, call.format)
        if matched and routing:
            matched[0].settle(routing, matched[1], status, said)
        elif not said:
            self._tasks.count("no_answer")
        elif matched:
            matched[0].record(matched[1], said, "new_key")
        else:
            self._tasks.notice(call, said)
        if said and matched:
            self._keys.accept(scope, call.model)
            self._tasks.watch(matched[0], call, said.text or "")


def _own_app(tasks: Tasks, relay: Relay, metrics: Metrics, access: Access) -> FastAPI:
    async def keep_up() -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            tasks.keep_up()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        rounds = asyncio.create_task(keep_up())
        try:
            yield
        finally:
            rounds.cancel()
            await relay.close()
            await asyncio.to_thread(tasks.close)

    app = FastAPI(lifespan=lifespan, openapi_url=None)

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.get("/ready")
    async def ready() -> Response:
        """It can relay, whatever has become of its tasks."""
        return json_response({"status": "ready"})

    @app.get("/metrics")
    def page(request: Request) -> Response:
        access.check(request.scope)
        return Response(metrics.page() + _gauges(tasks.workspace), media_type=CONTENT_TYPE_LATEST)

    return app


def _gauges(workspace: Path) -> bytes:
    overview = read_overview(workspace)
    return tasks_page({task.name: task.status for task in overview.tasks}, overview.left_alone)
