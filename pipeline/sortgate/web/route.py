"""The server of a workspace's task: POST /route and POST /answers, and the version that is in service.

A request waits for the teacher in no thread, and in bounded room. Its texts are routed a few at a time, as
the teacher keeps up, so requests take turns, and a client that leaves has paid for few.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any

import anyio
from anyio import CapacityLimiter, Lock, to_thread
from fastapi import FastAPI, Request, Response
from prometheus_client import Histogram
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from sortgate.errors import SortgateError
from sortgate.live import leases, lifecycle
from sortgate.live.accounting import Input
from sortgate.live.answer import Answer, hand_back
from sortgate.live.log import LogError
from sortgate.live.router import Router, Routing, any_of
from sortgate.live.status import Status, read_status
from sortgate.live.task import LiveTask
from sortgate.runtime.gate import Gate
from sortgate.text import Document
from sortgate.web.access import Access
from sortgate.web.admission import LEAST_BYTES, SizeClass, size_class_of
from sortgate.web.app import Metrics, Predictor, common_app, json_response
from sortgate.web.gauges import status_page
from sortgate.web.schema import REFUSALS, RETRY, AnswersRequest, HandedBack, PredictRequest, Refusal

WAITING_SHARE = 0.5
"""The part of the room that may wait for the teacher. The rest is kept for what the gate answers."""
STATUS_SECONDS = 2.0
"""For which one reading of the log answers /metrics and /ready."""
_SHORT_BYTES, _SHORT_TEXTS, _TOGETHER = 4000, 4, 32
_OVERDUE_SECONDS = 0.1
_ROUTE_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_REFUSALS: dict[int | str, dict[str, Any]] = {
    **REFUSALS,
    403: {"model": Refusal, "description": "The server has no token, and a web page may have sent this"},
    503: {"model": Refusal, "description": "The server is full or stopping, or the log cannot be used"},
}
_OWN_TEACHER = "This server calls the teacher itself, so it takes no answers"


class AnswersResponse(BaseModel):
    answers: list[Answer] = Field(description="One per item, in order. Fields that do not apply are absent.")


class _InService:
    """What the common routes read. It all comes from the log, so a new version needs no restart."""

    def __init__(self, router: Router) -> None:
        self._router, self._threads, self._reading = router, CapacityLimiter(2), Lock()
        self._status: Status | None = None
        self._fault: str | None = None
        self._read_at = -math.inf

    async def gate(self) -> Gate:
        with _logged():
            return await to_thread.run_sync(self._in_service, limiter=self._threads)

    async def fault(self) -> str | None:
        await self._refresh()
        return self._fault

    async def about(self) -> dict[str, Any]:
        """/ready needs no token, so it leaves out each problem's detail."""
        await self._refresh()
        problems = self._status.problems if self._status else []
        return {"problems": [{"kind": p.kind, "urgent": p.urgent, "advice": p.advice} for p in problems]}

    async def gauges(self) -> bytes:
        await self._refresh()
        return status_page(self._status, is_ready=not self._fault)

    def _in_service(self) -> Gate:
        with self._router.log.read() as connection:
            deployment = lifecycle.read_deployment(connection)
        if not (version := deployment.serving):
            raise HTTPException(
                503,
                f"No version is in service ({deployment.no_gate_reason}). Send the texts to POST /route; "
                "`sortgate status` says what the gate is waiting for.",
            )
        if not (bundle := self._router.bundle_of(version)):
            return Gate(None, f"Version {version.number} did not open. The server's output says why.")
        return Gate(replace(bundle, thresholds=version.claims.thresholds) if version.claims else bundle)

    async def _refresh(self) -> None:
        async with self._reading:
            if time.monotonic() - self._read_at < STATUS_SECONDS:
                return
            try:
                self._status, self._fault = await to_thread.run_sync(self._read)
            except LogError as error:
                self._status, self._fault = None, str(error)
            self._read_at = time.monotonic()

    def _read(self) -> tuple[Status, str | None]:
        """A replica that lacks the bundle still answers, so it stands aside only for one that has it."""
        self._router.log.check()
        status = read_status(self._router.task)
        if self._router.maintenance.bundle != (status.version, False):
            return status, None
        with self._router.log.read() as connection:
            opened = [lease.facts.get("bundle") for lease in leases.read(connection) if lease.is_held]
        if [status.version, True] in opened:
            return status, f"Version {status.version} did not open here, and another replica has it."
        return status, None


def create_workspace_app(task: LiveTask, *, learn: bool = False, token: str | None = None) -> FastAPI:
    """Open the log at once, so that a mistake stops the start, and close it when the server ends."""
    router = Router(task, learn=learn)
    lifecycle.adopt(task)  # /predict may be the first to need the pipeline's bundle.

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        router.maintenance.start()
        try:
            yield
        finally:
            await asyncio.to_thread(router.close, finish=False)

    counts, predictor = Metrics(), Predictor()
    app = common_app(_InService(router), Access(token=token, spends=True), counts, predictor, lifespan)
    routing, handing_back = _Routes(router, predictor), CapacityLimiter(4)
    seconds = Histogram(
        "sortgate_route_seconds", "Time to route a request.", registry=counts.registry, buckets=_ROUTE_BUCKETS
    )

    @app.post("/route", response_model=AnswersResponse, responses=_REFUSALS)
    async def route(body: PredictRequest, request: Request) -> Response:
        """Answer each text, by the gate or else the teacher."""
        with seconds.time(), _logged():
            return _response(await routing.route(body.documents(), len(await request.body())))

    @app.post(
        "/answers",
        response_model=AnswersResponse,
        responses={**_REFUSALS, 409: {"model": Refusal, "description": _OWN_TEACHER}},
    )
    async def answers(body: AnswersRequest) -> Response:
        """Log your LLM's answers to what came back with ask_teacher. Only the first to each counts."""
        if router.caller:
            raise HTTPException(409, f"{_OWN_TEACHER}. To call it yourself, set teacher.model to none.")
        with _logged():
            return _response(await to_thread.run_sync(_take, task, body.answers, limiter=handing_back))

    return app


def _take(task: LiveTask, items: list[HandedBack]) -> list[Answer]:
    try:
        return hand_back(task, [(item.request_id, item.answer) for item in items])
    except LogError:
        raise
    except SortgateError as error:
        raise HTTPException(422, f"body.answers: {error} Nothing was logged.") from error


def _response(answers: list[Answer]) -> Response:
    return json_response({"answers": [answer.to_dict() for answer in answers]})


@contextmanager
def _logged() -> Iterator[None]:
    """Nothing is answered that the log could not record."""
    try:
        yield
    except LogError as error:
        raise HTTPException(503, str(error), RETRY) from error


class _Routes:
    """Drives the router for async handlers. Short requests that wait together are routed as one batch."""

    def __init__(self, router: Router, predictor: Predictor) -> None:
        self._router, self._predictor = router, predictor
        self._waiting_bytes: Counter[SizeClass] = Counter()
        self._unstarted: list[Routing] = []
        self._starting = Lock(fast_acquire=True)

    async def route(self, documents: Sequence[Document], body_bytes: int) -> list[Answer]:
        threads, size_class, held_bytes = self._predictor.threads_for(documents), size_class_of(body_bytes), 0
        routing, answers = self._router.begin(map(Input, documents), one_deadline=True), list[Answer]()
        is_new_and_short = body_bytes <= _SHORT_BYTES and len(documents) <= _SHORT_TEXTS
        try:
            while len(answers) < len(documents):
                if is_new_and_short:
                    await self._start_with_others(routing, size_class)
                    is_new_and_short = False
                else:
                    with anyio.move_on_after(max(routing.seconds_left, _OVERDUE_SECONDS)):
                        await any_of(routing.blockers)
                    async with threads:
                        may_call = bool(held_bytes) or self._has_room(size_class)
                        await to_thread.run_sync(Routing.submit_together, [routing], may_call)
                answers += routing.ready()
                if routing.blockers | routing.calls and not held_bytes:
                    held_bytes = max(body_bytes, LEAST_BYTES)
                    self._waiting_bytes[size_class] += held_bytes
            return answers
        finally:
            try:
                if anyio.current_effective_deadline() == -math.inf:  # The client has left.
                    with anyio.CancelScope(shield=True):  # Its calls hold memory, so it keeps its room.
                        while routing.calls:
                            await any_of(routing.calls)
            finally:
                self._waiting_bytes[size_class] -= held_bytes

    async def _start_with_others(self, routing: Routing, size_class: SizeClass) -> None:
        """Whichever request has the turn submits those that came behind it too."""
        self._unstarted.append(routing)
        with anyio.CancelScope(shield=True):
            async with self._starting:
                if routing in self._unstarted:
                    together, self._unstarted = self._unstarted[:_TOGETHER], self._unstarted[_TOGETHER:]
                    await to_thread.run_sync(Routing.submit_together, together, self._has_room(size_class))

    def _has_room(self, size_class: SizeClass) -> bool:
        return self._waiting_bytes[size_class] < WAITING_SHARE * size_class.room_bytes
