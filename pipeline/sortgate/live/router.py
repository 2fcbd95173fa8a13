"""The router: one answer for each input, from a known text, the gate or the teacher.

Programs, the command line, the server and replays all go through `Router.begin`, which has the one loop that
cuts inputs into batches. What is in service is read from the log for each batch, so all replicas follow it.
"""

import asyncio
import json
import logging
import math
import os
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, overload

from sortgate.errors import SortgateError
from sortgate.live import forks, lifecycle, requests
from sortgate.live.accounting import Admission, Input, settle
from sortgate.live.answer import Answer, answer_of, hand_back
from sortgate.live.calls import Caller, Progress, Settled
from sortgate.live.lifecycle import Basis, State, Version
from sortgate.live.maintenance import Maintenance
from sortgate.live.planning import Steering
from sortgate.live.requests import Known, Reply, Request
from sortgate.live.store import BundleStore
from sortgate.live.tables import OPEN, Call
from sortgate.live.task import LiveTask, open_task
from sortgate.live.teacher import open_teacher
from sortgate.runtime.bundle import Bundle, open_bundle
from sortgate.runtime.columns import answer_fields
from sortgate.runtime.frames import Frame, TextReader
from sortgate.runtime.gate import chunks
from sortgate.text import Document

if TYPE_CHECKING:
    from sortgate.live.whole_table import LabelledTable

SMALL_BATCH, _LARGE_BATCH = 64, 1024
"""A call cannot be taken back once it is queued, so batches grow only while the teacher is hardly needed."""
_MOST_HELD = 20_000
"""So many answers may wait behind a slow call."""
_REOPEN_SECONDS = 30
_BUSY = Reply(call=Call.FAILED, detail="Too many requests are waiting for the teacher. Try again.")


class Router:
    """Answers for one task of a workspace. It is safe to share between threads. Close it, or use `with`."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] | LiveTask = ".",
        task: str | None = None,
        *,
        teacher: Callable[[str], Any] | None = None,
        learn: bool = False,
    ) -> None:
        """`teacher` is a function of the text, plain or async, for a task whose teacher is `none`.

        With `learn`, it runs `sortgate learn` in another process whenever that is due.
        """
        self.task = workspace if isinstance(workspace, LiveTask) else open_task(workspace, task)
        opened = open_teacher(self.task, teacher)
        self.maintenance = Maintenance(self.task, self._keep_up)
        if learn:
            self.maintenance.learn_when_due()
        self.log = self.task.log
        self.caller = opened and Caller(opened, self.task)
        self.open_bundle: Callable[..., Bundle] = open_bundle
        self._function, self._lacks_caller = teacher, False
        self._reset()
        forks.call_in_child(self._leave_parent)

    def _reset(self) -> None:
        """Make all that one process cannot share with another."""
        self.coin = random.Random()
        """Only a replay seeds it: live traffic must not be able to foresee an audit."""
        self._steering = Steering(self.task)
        self._admitting, self._opening = threading.Lock(), threading.Lock()
        self._flying: dict[str, Future[Settled]] = {}
        self._audits: dict[Future[Settled], float] = {}
        self._retries: list[Future[Settled]] = []
        self._opened: tuple[Version, Bundle | None, float] | None = None
        self._has_routed = False

    def _leave_parent(self) -> None:
        """Start afresh after a fork. The calls' threads start only if this child routes."""
        forks.abandon(vars(self).copy())
        self._lacks_caller = self.caller is not None
        self._reset()

    def _replace_caller(self) -> None:
        with self._opening:
            if self._lacks_caller:
                teacher = open_teacher(self.task, self._function)
                self.caller, self._lacks_caller = teacher and Caller(teacher, self.task), False

    @overload
    def route(self, texts: Frame, *, text_column: str = ..., title_column: str = ...) -> Any: ...
    @overload
    def route(self, texts: Iterable[str | Document]) -> list[Answer]: ...
    def route(self, texts: Any, *, text_column: str | None = None, title_column: str | None = None) -> Any:
        """Return one answer per text, in order. Raises `SortgateError` if the log cannot be written.

        A pandas DataFrame gives one on the same index, and an Arrow table gives a Table.
        """
        given = self._reader("route").read(texts, text_column, title_column)
        answers = [answer for batch in self.begin(map(Input, given.documents)) for answer in batch]
        return given.results(answers, answer_fields(self.task.schema))

    @overload
    async def aroute(self, texts: Frame, *, text_column: str = ..., title_column: str = ...) -> Any: ...
    @overload
    async def aroute(self, texts: Iterable[str | Document]) -> list[Answer]: ...
    async def aroute(
        self, texts: Any, *, text_column: str | None = None, title_column: str | None = None
    ) -> Any:
        """Do as `route`, without blocking the event loop."""
        given = self._reader("aroute").read(texts, text_column, title_column)
        routing, answers = self.begin(map(Input, given.documents)), []
        while not routing.done:
            await any_of(routing.blockers)
            answers += await asyncio.to_thread(routing.advance)
        return given.results(answers, answer_fields(self.task.schema))

    def hand_back(self, request_id: int, answer: Any) -> Answer:
        """Log your LLM's answer to an input that came back with `ask_teacher`. None says that it gave none.

        An answer is a class's name, a (type, subclass) pair, or a list of spans. Only the first one counts.
        """
        return hand_back(self.task, [(request_id, answer)])[0]

    def begin(
        self,
        inputs: Iterable[Input],
        paused: Callable[[], bool] = lambda: False,
        hands_back: bool = False,
        one_deadline: bool = False,
    ) -> "Routing":
        """Start on a stream of inputs. When they have `paused`, their writer may wait for the answers so far.

        `hands_back` promises that all that a step asks for is handed back before the next step. With
        `one_deadline`, the teacher's deadline runs from now for the whole stream.
        """
        if self._lacks_caller:
            self._replace_caller()
        self.maintenance.start()
        progress = Progress(arrived_at=time.monotonic() if one_deadline else None)
        return Routing(self, chunks(inputs, paused), paused, hands_back, progress)

    def route_table(
        self,
        texts: Frame | Iterable[str | Document],
        *,
        text_column: str | None = None,
        title_column: str | None = None,
    ) -> "LabelledTable":
        """Label a whole table, training as it goes, and certify that table. It reports on standard error."""
        from sortgate.live import whole_table

        given = self._reader("route_table").read(texts, text_column, title_column)
        inputs, tell = [*map(Input, given.documents)], partial(print, file=sys.stderr)
        if reason := whole_table.why_not(self, inputs):
            tell(f"{reason}, so it is routed as traffic is.")
            labelled = whole_table.LabelledTable(
                [answer for batch in self.begin(inputs) for answer in batch], None
            )
        else:
            labelled = whole_table.label_table(self, inputs, tell)
        return replace(labelled, answers=given.results(labelled.answers, answer_fields(self.task.schema)))

    def _reader(self, method: str) -> TextReader:
        return TextReader(method, self.task.training_columns, self.task.wants_title)

    def bundle_of(self, version: Version) -> Bundle | None:
        """Open a version's bundle, or return None if it does not open. That is tried again after a while."""
        with self._opening:
            if self._opened and self._opened[0].number == version.number:
                tried, bundle, opened_at = self._opened
                if bundle or (
                    tried.location == version.location and time.monotonic() - opened_at < _REOPEN_SECONDS
                ):
                    return bundle
            try:
                folder = BundleStore(self.task).folder(version.number, version.model, version.location)
                bundle = self.open_bundle(folder)
            except SortgateError as error:
                logging.getLogger("sortgate").error("%s Until then, everything goes to the teacher.", error)
                bundle = None
            self._opened = version, bundle, time.monotonic()
            self.maintenance.bundle = version.number, bundle is not None
            return bundle

    def close(self, finish: bool = True) -> None:
        """Drop the calls that nobody waits for. With `finish`, first retry audits and end a training."""
        try:
            self.maintenance.close(finish)
            if finish:
                wait(self._retries)
        finally:
            caller = None if self._lacks_caller else self.caller
            self.caller, self._lacks_caller = None, False
            if caller:
                caller.close()
            self.task.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        self.close(finish=not failure)

    def submit(
        self,
        inputs: Sequence[Input],
        may_call: bool,
        may_wait: bool,
        has_waited: bool,
        callers: Sequence[Progress],
    ) -> tuple[list["Due"], set[Future]]:
        """Route the first inputs of a batch. Return their answers, and the audits that the rest waits for.

        `callers` has the progress of each input's caller.
        """
        if not self._has_routed:
            lifecycle.adopt(self.task)
            self._has_routed = True
        with self.log.read() as connection:
            deployment = lifecycle.read_deployment(connection)
            known = requests.find_known(self.task, connection, [i.digest for i in inputs if not i.fault])
            logged = self._logged(connection, inputs, known)
        new = [item for item in inputs if id(item) not in logged]
        if version := deployment.serving:
            offered = [item for item in new if not (item.fault or item.table or item.escalated_for)]
            self._assess(version, [item for item in offered if item.digest not in known])

        with self._admitting:
            self._flying = {digest: call for digest, call in self._flying.items() if not call.done()}
            self._audits = {call: rate for call, rate in self._audits.items() if not call.done()}
            policy = None
            if version and deployment.basis(self.task) is Basis.ACCOUNT:
                policy = self._steering.policy(deployment, self._audits.values())
            flying = self._flying if self.caller else None
            owed = [*self._audits.values()] if may_wait else None
            admission = Admission(self.task, self.coin.random, policy, flying, owed, has_waited)
            admitted, dues = deque(admission.admit(new) if new else ()), []
            for item, progress in zip(inputs, callers, strict=True):
                if id(item) not in logged and not admitted:
                    break
                if row := logged.get(id(item)):
                    row = self._resume(row, item, known.get(item.digest), deployment.known_since)
                dues.append(self._answer(row or admitted.popleft(), item, may_call, progress))
            return dues, set(self._audits) if admission.deferred else set()

    def _logged(
        self, connection: Any, inputs: Sequence[Input], known: dict[str, Known]
    ) -> dict[int, Request]:
        """Find the inputs that an earlier run of their file routed, unless they failed or are in doubt."""
        if not (keyed := {item.key(self.task): item for item in inputs if item.place}):
            return {}
        doubted = {
            v.number for v in lifecycle.read_versions(connection) if v.state in (State.STOPPED, State.ALARM)
        }
        latest = {row.key: row for row in requests.find_among(connection, "key", [*keyed])}
        found = {}
        for item in inputs:
            if row := latest.get(item.key(self.task)):
                now = known.get(item.digest)
                given = row.answer or row.guess
                outdated = now and (now.corrected or row.source == "gate") and now.answer != given
                if not (outdated or row.is_void or (row.source == "gate" and row.version in doubted)):
                    found[id(item)] = replace(row)
        return found

    def _assess(self, version: Version, inputs: list[Input]) -> None:
        if not (inputs := [item for item in inputs if item.assessed_by != version.number]):
            return
        assessments: Sequence[Any] = [None] * len(inputs)
        if bundle := self.bundle_of(version):
            scores = bundle.model.score([item.document for item in inputs], bundle.calibration)
            assessments = bundle.model.assess(scores, bundle.calibration)
        for item, assessment in zip(inputs, assessments, strict=True):
            item.assessed_by, item.assessment = version.number, assessment

    def _resume(self, row: Request, item: Input, known: Known | None, known_since: int) -> Request:
        """Take up a logged request again, keeping its audit draw."""
        if row.call in OPEN and not (row.accepted or row.monitor) and known and known.stands(known_since):
            reply = Reply(call=Call.CACHED, values=json.loads(known.answer), shared=True)
            return settle(self.task, [(row.id, reply)])[0]
        if row.call in OPEN and row.text is None:
            row.title, row.text = item.title, item.text
            requests.reopen(self.task, row)
        return row

    def _answer(self, row: Request, item: Input, may_call: bool, progress: Progress) -> "Due":
        def answer(settled: Request, detail: str | None = None) -> Answer:
            details = " ".join(filter(None, (detail, item.detail))) or None
            return answer_of(settled, self.task.schema, str(item.document.id), item.document.text, details)

        if row.call not in OPEN or not self.caller:
            return answer(row)
        if not may_call:
            return answer(settle(self.task, [(row.id, _BUSY)])[0], _BUSY.detail)
        is_audit = row.audited and (row.accepted or row.monitor)
        if not is_audit and (leader := self._flying.get(item.digest)):
            call = self.caller.follow(row, leader, progress)
        else:
            call = self._flying[item.digest] = self.caller.ask(row, progress)
        if row.charged:
            self._audits[call] = row.audit_rate
        return _then(call, lambda settled, reply: answer(settled, reply.detail))

    def _keep_up(self) -> None:
        """Retry the audits that failed, and open a new version before a request has to wait for it."""
        self._retries = [retry for retry in self._retries if not retry.done()]
        if self.caller and not (self._retries or self._lacks_caller):
            owed = requests.claim_retries(self.task, 4 * self.task.settings.teacher.concurrency)
            self._retries = [*map(self.caller.ask, owed)]
        with self.log.read() as connection:
            version = lifecycle.read_deployment(connection).serving
        if version:
            self.bundle_of(version)


Due = Answer | Future[Answer]
"""A future if the teacher has yet to reply."""


class Routing:
    """One stream's way through a router. Iterate over it, or call `advance` whenever a blocker is done."""

    def __init__(
        self,
        router: Router,
        source: Iterator[list[Input]],
        paused: Callable[[], bool],
        hands_back: bool,
        progress: Progress,
    ) -> None:
        self._router, self._source, self._paused, self._hands_back = router, source, paused, hands_back
        self._queued: list[Input] = []
        self._held: deque[Due] = deque()
        self._calls: set[Future] = set()
        self._awaited: set[Future] = set()
        self._progress = progress
        self._size, self._exhausted, self._draining = SMALL_BATCH, False, False

    @property
    def done(self) -> bool:
        return self._exhausted and not self._held

    @property
    def calls(self) -> set[Future]:
        """This stream's calls to the teacher that are still in flight."""
        self._calls = {call for call in self._calls if not call.done()}
        return self._calls

    @property
    def blockers(self) -> set[Future]:
        """`advance` can do more once one of these is done, or at once if there are none."""
        if self._must_wait():
            return self.calls
        return {audit for audit in self._awaited if not audit.done() and self.seconds_left > 0}

    @property
    def seconds_left(self) -> float:
        """Until the deadline, if the stream has only one."""
        if (arrived_at := self._progress.arrived_at) is None:
            return math.inf
        return arrived_at + self._router.task.settings.teacher.deadline - time.monotonic()

    def __iter__(self) -> Iterator[list[Answer]]:
        while not self.done:
            wait(self.blockers, return_when=FIRST_COMPLETED)
            if answers := self.advance():
                yield answers

    def advance(self, may_call: bool = True) -> list[Answer]:
        """Route one more batch if the teacher keeps up, and return the answers that are ready, in order.

        Without `may_call`, what needs the teacher fails at once.
        """
        self.submit_together([self], may_call)
        return self.ready()

    @staticmethod
    def submit_together(routings: Sequence["Routing"], may_call: bool) -> None:
        """Route the next batch of each of one router's streams, with one run of the model and one commit."""
        batches = {routing: batch for routing in routings if (batch := routing._next_batch())}
        if not batches:
            return
        first = next(iter(batches))
        # An input waits only for the audits that were in flight when it first had to.
        has_waited = bool(first._awaited) and all(audit.done() for audit in first._awaited)
        may_wait = first._hands_back or bool(first._router.caller and may_call and first.seconds_left > 0)
        inputs = [item for batch in batches.values() for item in batch]
        callers = [routing._progress for routing, batch in batches.items() for _ in batch]
        dues, audits = first._router.submit(inputs, may_call, may_wait, has_waited, callers)
        for routing, batch in batches.items():
            own, dues = dues[: len(batch)], dues[len(batch) :]
            routing._hold(batch, own, audits if len(own) < len(batch) else set())

    def ready(self) -> list[Answer]:
        """Return the answers that have come since the last time, in order. It never blocks."""
        answers = []
        while self._held and not (isinstance(self._held[0], Future) and not self._held[0].done()):
            due = self._held.popleft()
            answers.append(due.result() if isinstance(due, Future) else due)
        return answers

    def _next_batch(self) -> list[Input]:
        if self._must_wait():
            return []
        self._queued = self._queued or next(self._source, [])
        self._exhausted = not self._queued
        return self._queued[: self._size]

    def _hold(self, batch: list[Input], dues: list[Due], audits: set[Future]) -> None:
        if dues or not self._awaited or not audits:
            self._awaited = audits
            self._progress.waiting_since = time.monotonic() if audits else None
        self._queued = self._queued[len(dues) :]
        self._held += dues
        calls = [due for due in dues if isinstance(due, Future)]
        self._calls.update(calls)
        grows = len(dues) == len(batch) and len(calls) <= len(batch) / 8
        self._size = min(2 * self._size, _LARGE_BATCH) if grows else SMALL_BATCH
        self._draining = not self._queued and self._paused()

    def _must_wait(self) -> bool:
        most_calls = 2 * self._router.task.settings.teacher.concurrency
        full = len(self.calls) > most_calls or len(self._held) > _MOST_HELD
        return bool(self._held) and (self._exhausted or self._draining or full)


async def any_of(futures: set[Future]) -> None:
    """Wait until one of the futures is done, if there are any. Being cancelled cancels none of them."""
    if not futures:
        return
    loop, woken = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: Future) -> None:
        with suppress(RuntimeError):  # The loop has closed since.
            loop.call_soon_threadsafe(woken.set)

    for future in futures:
        future.add_done_callback(wake)
    await woken.wait()


def _then(call: Future[Settled], answer: Callable[[Request, Reply], Answer]) -> Future[Answer]:
    future: Future[Answer] = Future()

    def replied(_: Future[Settled]) -> None:
        if call.cancelled():
            future.set_exception(SortgateError("The router was closed before the teacher answered."))
        elif error := call.exception():
            future.set_exception(error)
        else:
            future.set_result(answer(*call.result()))

    call.add_done_callback(replied)
    return future
