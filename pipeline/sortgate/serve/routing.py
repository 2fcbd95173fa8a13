"""The router for async handlers. A request waits for the teacher in no thread, and in bounded room.

A call cannot be taken back once it is queued. So a request's texts are routed a few at a time, as the teacher
keeps up: requests take turns, and a client that leaves has paid for few.
"""

import asyncio
import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

import anyio
from anyio import to_thread

from sortgate.live.answer import Answer, answer_of
from sortgate.live.dispatch import Arrival, Dispatcher, Due
from sortgate.live.log.requests import Reply, settle
from sortgate.live.log.schema import Call
from sortgate.runtime.gate import chunks
from sortgate.runtime.records import Document
from sortgate.serve.lanes import LEAST_BYTES, Lane, lane_for
from sortgate.serve.predictor import Predictor

STEP_TEXTS = 64
WAITING_SHARE = 0.5
"""Of a lane's room, for requests that wait for the teacher. The rest is kept for what the gate answers."""
_BUSY = Reply(call=Call.FAILED, detail="Too many requests are waiting for the teacher. Try again.")


class Routing:
    def __init__(self, dispatcher: Dispatcher, predictor: Predictor) -> None:
        self._dispatcher, self._predictor = dispatcher, predictor
        self._waiting_bytes: Counter[Lane] = Counter()

    async def route(self, documents: Sequence[Document], body_bytes: int) -> list[Answer]:
        """One answer per document, in order."""
        concurrency = self._dispatcher.home.settings.teacher.concurrency
        threads, lane, held_bytes = self._predictor.threads_for(documents), lane_for(body_bytes), 0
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
