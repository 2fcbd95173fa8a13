"""The server of a workspace's task: POST /route and POST /answers, and the version that is in service.

The router for async handlers. A request waits for the teacher in no thread, and in bounded room.

A call cannot be taken back once it is queued. So a request's texts are routed a few at a time, as the teacher
keeps up: requests take turns, and a client that leaves has paid for few.
"""

import asyncio
import copy
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import anyio
from anyio import CapacityLimiter, Lock, to_thread
from fastapi import FastAPI, Request, Response
from prometheus_client import Histogram
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from sortgate.errors import SortgateError
from sortgate.live.answer import Answer, answer_of
from sortgate.live.dispatch import Arrival, Dispatcher, Due
from sortgate.live.handback import awaiting, hand_back
from sortgate.live.home import Home
from sortgate.live.log.database import LogError
from sortgate.live.log.requests import Reply, settle
from sortgate.live.log.schema import Call
from sortgate.live.status import Status, read_status
from sortgate.live.tending import Tender
from sortgate.runtime.gate import Gate, chunks
from sortgate.text import Document
from sortgate.web.access import Access
from sortgate.web.admission import LEAST_BYTES, SizeClass, size_class_of
from sortgate.web.app import Metrics, Predictor, common_app, json_response
from sortgate.web.gauges import status_page
from sortgate.web.schema import REFUSALS, RETRY, AnswersRequest, HandedBack, PredictRequest, Refusal

STATUS_SECONDS = 2.0
"""For which one reading of the log answers /metrics and /ready."""
_ROUTE_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_REFUSALS: dict[int | str, dict[str, Any]] = {
    **REFUSALS,
    403: {"model": Refusal, "description": "The server has no token, and a web page may have sent this"},
    503: {"model": Refusal, "description": "The server is full or stopping, or the log cannot be used"},
}
_OWN_TEACHER = "This server calls the teacher itself, so it takes no answers"


class AnswersResponse(BaseModel):
    answers: list[Answer] = Field(description="One per item, in order. Fields that do not apply are absent.")


class _LiveTask:
    """What the common routes read. It all comes from the log, so a new version needs no restart."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._threads, self._reading = dispatcher, CapacityLimiter(2), Lock()
        self._status: Status | None = None
        self._fault: str | None = None
        self._read_at = -math.inf

    async def gate(self) -> Gate:
        with _logged():
            return await to_thread.run_sync(self._in_service, limiter=self._threads)

    async def fault(self) -> str | None:
        await self._refresh()
        return self._fault

    async def gauges(self) -> bytes:
        await self._refresh()
        return status_page(self._status)

    def _in_service(self) -> Gate:
        service = self._dispatcher.service()
        if not (version := service.gate):
            raise HTTPException(
                503,
                f"No version is in service ({service.no_gate_reason}). Send the texts to POST /route; "
                "`sortgate status` says what the gate is waiting for.",
            )
        fault = f"Version {version.number} did not open. The server's output says why."
        return self._dispatcher.gate_of(version) or Gate(None, fault)

    async def _refresh(self) -> None:
        async with self._reading:
            if time.monotonic() - self._read_at < STATUS_SECONDS:
                return
            try:
                status = await to_thread.run_sync(read_status, self._dispatcher.home, self._dispatcher.log)
                self._status, self._fault = status, None
            except LogError as error:
                self._status, self._fault = None, str(error)
            self._read_at = time.monotonic()


def create_workspace_app(home: Home, *, learn: bool = False, token: str | None = None) -> FastAPI:
    """It opens the log at once, so that a mistake stops the start, and closes it when the server ends."""
    tender = Tender(dispatcher := Dispatcher(home), learn)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tender.start()
        try:
            yield
        finally:
            await asyncio.to_thread(tender.close, finish=False)

    counts, predictor = Metrics(), Predictor()
    app = common_app(_LiveTask(dispatcher), Access(token=token, spends=True), counts, predictor, lifespan)
    routing, handing_back = Routing(dispatcher, predictor), CapacityLimiter(4)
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
        if dispatcher.caller:
            raise HTTPException(409, f"{_OWN_TEACHER}. To call it yourself, set teacher.model to none.")
        with _logged():
            return _response(await to_thread.run_sync(_take, dispatcher, body.answers, limiter=handing_back))

    return app


def _take(dispatcher: Dispatcher, items: list[HandedBack]) -> list[Answer]:
    home, log = dispatcher.home, dispatcher.log
    with log.read() as connection:
        for position, item in enumerate(items):
            try:
                awaiting(connection, home, item.request_id)
            except SortgateError as error:
                raise HTTPException(422, f"body.answers.{position}: {error} Nothing was logged.") from error
    return [hand_back(home, log, item.request_id, item.answer) for item in items]


def _response(answers: list[Answer]) -> Response:
    return json_response({"answers": [answer.to_dict() for answer in answers]})


@contextmanager
def _logged() -> Iterator[None]:
    """Nothing is answered that the log could not record."""
    try:
        yield
    except LogError as error:
        raise HTTPException(503, str(error), RETRY) from error


STEP_TEXTS = 64
WAITING_SHARE = 0.5
"""Of a lane's room, for requests that wait for the teacher. The rest is kept for what the gate answers."""
_BUSY = Reply(call=Call.FAILED, detail="Too many requests are waiting for the teacher. Try again.")


class Routing:
    def __init__(self, dispatcher: Dispatcher, predictor: Predictor) -> None:
        self._dispatcher, self._predictor = dispatcher, predictor
        self._waiting_bytes: Counter[SizeClass] = Counter()

    async def route(self, documents: Sequence[Document], body_bytes: int) -> list[Answer]:
        """One answer per document, in order."""
        concurrency = self._dispatcher.home.settings.teacher.concurrency
        threads, lane, held_bytes = self._predictor.threads_for(documents), size_class_of(body_bytes), 0
        answers: list[Answer | asyncio.Future[Answer]] = []
        calls: list[asyncio.Future[Answer]] = []
        try:
            for step in _steps(documents):
                while len(flying := [call for call in calls if not call.done()]) > concurrency:
                    await asyncio.wait(flying, return_when=asyncio.FIRST_COMPLETED)
                async with threads:
                    may_wait = held_bytes or self._waiting_bytes[lane] < WAITING_SHARE * lane.room_bytes
                    dues = await to_thread.run_sync(self._submit if may_wait else self._gate_alone, step)
                answers += (asyncio.wrap_future(due) if isinstance(due, Future) else due for due in dues)
                calls = [answer for answer in answers if isinstance(answer, asyncio.Future)]
                if calls and not held_bytes:
                    self._waiting_bytes[lane] += (held_bytes := max(body_bytes, LEAST_BYTES))
            if calls:
                await asyncio.wait(calls)
            return [answer.result() if isinstance(answer, asyncio.Future) else answer for answer in answers]
        except asyncio.CancelledError:
            if anyio.current_effective_deadline() != -math.inf:  # The server is stopping. No client has left.
                for call in calls:
                    call.cancel()
            raise
        finally:
            try:
                with anyio.CancelScope(shield=True):  # Its calls hold memory, so it keeps its room.
                    await asyncio.gather(*calls, return_exceptions=True)
            finally:
                self._waiting_bytes[lane] -= held_bytes

    def _submit(self, documents: list[Document]) -> list[Due]:
        return self._dispatcher.submit([*map(Arrival, documents)])

    def _gate_alone(self, documents: list[Document]) -> list[Due]:
        """What needs the teacher is logged as a failed call, so an audit among it is tried again later."""
        self._dispatcher.gate_of(self._dispatcher.service().gate)  # Or each copy would open a new version.
        alone = copy.copy(self._dispatcher)
        alone.caller = None
        answers = alone.submit([*map(Arrival, documents)])
        for position, (answer, document) in enumerate(zip(answers, documents, strict=True)):
            if isinstance(answer, Answer) and answer.ask_teacher:
                row = settle(alone.log, answer.request_id, _BUSY)
                answers[position] = answer_of(
                    row, answer.id, document.text, alone.home.classes.kind, _BUSY.detail
                )
        return answers


def _steps(documents: Sequence[Document]) -> Iterator[list[Document]]:
    for start in range(0, len(documents), STEP_TEXTS):
        yield from chunks(documents[start : start + STEP_TEXTS])
