"""Call the teacher: a few at once, under the cap, with retries up to a deadline, and each reply logged.

The calls run on an event loop of their own, so threads and other loops can all wait for them.
"""

import asyncio
import random
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sortgate.live import totals
from sortgate.live.accounting import pay, settle
from sortgate.live.faults import Fault
from sortgate.live.log import LogError
from sortgate.live.requests import Reply, Request
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask
from sortgate.live.teacher import AttemptError, Teacher

T = TypeVar("T")
Settled = tuple[Request, Reply]

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 60
_GROWTH, _MOST_GROWTH = 4, 16
"""The limit on an answer's tokens grows so many times after a cut-off, and so many times in all."""
_SETUP_FAULTS_IN_A_ROW, _FAILURES_IN_A_ROW, _REST_SECONDS = 3, 20, 10
_LEAST_REPLIES, _RECENT_REPLIES, _MOST_WASTED, _WASTED_REST_SECONDS = 20, 40, 0.75, 60
_CAPPED = Reply(call=Call.CAPPED, detail="Today's cap in live.yaml is reached.")


@dataclass
class Progress:
    """One caller's, in `time.monotonic`.

    A deadline runs from the teacher's last reply to that caller, so a long list may queue behind itself.
    """

    replied_at: float = 0
    waiting_since: float | None = None
    """Set while its next inputs wait for audits, which counts against their deadline."""
    arrived_at: float | None = None
    """If it is set, all of the caller's inputs have one deadline, which runs from then."""


class _Deadline:
    def __init__(self, seconds: float, progress: Progress) -> None:
        self._seconds, self.progress = seconds, progress
        self.start = progress.arrived_at or progress.waiting_since or time.monotonic()
        self.failure: AttemptError | None = None
        """That of the request's latest attempt."""

    @property
    def left(self) -> float:
        start = self.progress.arrived_at or max(self.start, self.progress.replied_at)
        return start + self._seconds - time.monotonic()

    @asynccontextmanager
    async def enforced(self) -> AsyncIterator[None]:
        """Raise `TimeoutError` out of the body when no time is left."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if self.left > 0:
                timer = loop.call_later(self.left, check)
            else:
                timeout.reschedule(loop.time())

        async with asyncio.timeout(None) as timeout:
            timer = loop.call_later(self.left, check)
            try:
                yield
            finally:
                timer.cancel()

    def missed(self) -> Reply:
        said = f"The teacher gave no answer within the deadline of {self._seconds:g} seconds."
        if not self.failure:
            return AttemptError(Fault.OUTAGE, said).reply()
        last = self.failure.reply()
        return replace(last, cause=f"{said} {last.cause}", detail=f"{said} {last.detail}")


class _Breaker:
    """Stops the calls for a while when they are of no use. Inputs then fail at once, and stay open."""

    def __init__(self) -> None:
        self._until, self._reply = 0.0, _CAPPED
        self._failures = self._setup_faults = 0
        self._wasted: deque[bool] = deque(maxlen=_RECENT_REPLIES)

    @property
    def stopped(self) -> Reply | None:
        """The reply for every input while the calls are stopped."""
        return self._reply if time.monotonic() < self._until else None

    def observe(self, reply: Reply) -> None:
        """Take an input's last reply."""
        self._setup_faults = self._setup_faults + 1 if reply.fault is Fault.SETUP else 0
        if reply.fault in (Fault.SETUP, Fault.OUTAGE, Fault.REJECTED):
            self._failures += 1
            if self._setup_faults >= _SETUP_FAULTS_IN_A_ROW or self._failures >= _FAILURES_IN_A_ROW:
                self.stop(_REST_SECONDS, reply.fault, reply.cause)
            return
        self._failures = 0
        self._wasted.append(bool(reply.fault))
        wasted, replies = sum(self._wasted), len(self._wasted)
        if reply.fault and replies >= _LEAST_REPLIES and wasted >= _MOST_WASTED * replies:
            said = f"Calls have stopped, since {wasted} of the last {replies} replies held no valid answer."
            self.stop(_WASTED_REST_SECONDS, reply.fault, f"{said} {reply.cause}")

    def stop(self, seconds: float, fault: Fault, cause: str) -> None:
        """Other callers get the cause, so it must hold nothing of one input's."""
        self._until = max(self._until, time.monotonic() + seconds)
        self._reply = AttemptError(fault, cause).reply()


class Caller:
    def __init__(self, teacher: Teacher, task: LiveTask) -> None:
        self.teacher, self._task, self._settings = teacher, task, task.settings.teacher
        self._deadline_seconds = self._settings.deadline
        # What a call can cost is known only from a reply, so under a cap in dollars the first goes alone.
        first_slots = self._settings.concurrency if self._settings.daily_usd is None else 1
        self._slots = asyncio.Semaphore(first_slots)
        self._closed_slots = self._settings.concurrency - first_slots
        self._breaker, self._growth = _Breaker(), 1
        self._not_before = self._replied_at = self._usual_seconds = 0.0
        self._takes_others = False
        """Whether the latest input got an answer, so that a rejection of the next may be its own fault."""
        self._cut_off_audits: dict[int, Reply] = {}
        """Audits are retried by themselves, and these would be paid for each time."""
        self._log_error: LogError | None = None
        self._writer = ThreadPoolExecutor(1, "sortgate-log")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sortgate-calls", daemon=True)
        self._thread.start()

    def ask(self, request: Request, progress: Progress | None = None) -> Future[Settled]:
        deadline = _Deadline(self._deadline_seconds, progress or Progress())
        return asyncio.run_coroutine_threadsafe(self._ask(request, deadline), self._loop)

    def follow(self, request: Request, leader: Future[Settled], progress: Progress) -> Future[Settled]:
        """Give a request the reply of a call that is in flight for the same text."""
        deadline = _Deadline(self._deadline_seconds, progress)
        return asyncio.run_coroutine_threadsafe(self._follow(request, leader, deadline), self._loop)

    def close(self) -> None:
        """Drop the calls that are still in flight. Their rows stay pending."""

        async def stop() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.teacher.close()

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._writer.shutdown()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _follow(self, request: Request, leader: Future[Settled], deadline: _Deadline) -> Settled:
        try:
            async with deadline.enforced():
                _, reply = await asyncio.shield(asyncio.wrap_future(leader))
        except TimeoutError:
            reply = deadline.missed()
        call = Call.CACHED if reply.values else reply.call
        return await self._settle(request, replace(reply, call=call, shared=True, rejected=False))

    async def _ask(self, request: Request, deadline: _Deadline) -> Settled:
        """The slot is held until the reply is logged, so a kill loses at most one reply a slot."""
        queued_under = self._log_error
        async with AsyncExitStack() as slot:
            try:
                async with deadline.enforced():
                    await slot.enter_async_context(self._slots)
                    if self._log_error is not queued_under and self._log_error:
                        raise self._log_error  # Or a full disk would pay for every input that is waiting.
                    reply, hold = await self._call(request, deadline)
            except TimeoutError:
                reply, hold = deadline.missed(), None
                if self._replied_at < deadline.start:  # Else the teacher is up, and only has too much to do.
                    self._breaker.observe(reply)
            if reply.fault in (Fault.REJECTED, Fault.CUT_OFF):
                reply = replace(reply, rejected=self._takes_others)
            self._takes_others = reply.call == Call.ANSWERED
            return await self._settle(request, reply, hold)

    async def _call(self, request: Request, deadline: _Deadline) -> tuple[Reply, totals.Hold | None]:
        """Make attempts until one is final. Raises `TimeoutError` if the next could not end in time."""
        if cut_off := self._cut_off_audits.get(request.id):
            return cut_off, None
        title, text, growth, retries = request.title or "", request.text or "", self._growth, 0
        while True:
            await self._await_turn(deadline)
            if stopped := self._breaker.stopped:
                return (deadline.failure.reply() if deadline.failure else stopped), None
            hold = None
            if (self._settings.daily_usd, self._settings.daily_calls) != (None, None):
                usd = self.teacher.most_usd(title, text, growth)
                if not (hold := await self._write(totals.hold, self._task.log, usd, self._settings)):
                    return _CAPPED, None
            try:
                reply = await self._attempt(title, text, growth, deadline.progress)
            except AttemptError as error:
                failure = deadline.failure = error
            else:
                self._breaker.observe(reply)
                return reply, hold
            if failure.paid or (hold and not failure.maybe_billed):
                await self._write(self._pay, [failure.paid] if failure.paid else [], hold)

            if failure.fault is Fault.CUT_OFF and failure.again and growth < _MOST_GROWTH:
                growth *= _GROWTH
            elif failure.fault is Fault.OUTAGE and self._may_retry(failure, retries):
                if failure.wait_seconds is None:
                    longest = min(_FIRST_WAIT_SECONDS * 2**retries, _LONGEST_WAIT_SECONDS)
                    await asyncio.sleep(random.uniform(longest / 2, longest))
                retries += 1
            elif not (failure.fault is Fault.REJECTED and failure.again):
                return self._give_up(request, failure), None

    async def _await_turn(self, deadline: _Deadline) -> None:
        """Wait as long as the server asked. An attempt with too little time would be paid for in vain."""
        needed = min(2 * self._usual_seconds, self._deadline_seconds / 2)
        while True:
            pause = max(self._not_before - time.monotonic(), 0)
            if deadline.left <= pause + needed:
                raise TimeoutError
            if not pause:
                return
            await asyncio.sleep(pause)

    async def _attempt(self, title: str, text: str, growth: int, progress: Progress) -> Reply:
        start = time.monotonic()
        try:
            async with asyncio.timeout(seconds := self._settings.timeout_seconds):
                reply = await self.teacher.ask(title, text, growth)
        except TimeoutError as error:
            cause = f"The teacher took over {seconds:g} seconds."
            raise AttemptError(Fault.OUTAGE, cause, maybe_billed=True) from error
        self._replied_at = progress.replied_at = time.monotonic()
        self._usual_seconds += (self._replied_at - start - self._usual_seconds) / 4
        if reply.values:
            self._growth = max(self._growth, growth)
            for _ in range(self._closed_slots):
                self._slots.release()
            self._closed_slots = 0
        return reply

    def _may_retry(self, failure: AttemptError, retries: int) -> bool:
        """The wait that a server asks for holds for every call of this process."""
        wait = failure.wait_seconds or 0
        if wait > _LONGEST_WAIT_SECONDS:
            self._breaker.stop(min(wait, totals.DAY_SECONDS), failure.fault, failure.cause)
            return False
        self._not_before = max(self._not_before, time.monotonic() + wait)
        return retries < self._settings.retries

    def _give_up(self, request: Request, failure: AttemptError) -> Reply:
        self._breaker.observe(reply := failure.reply())
        if failure.fault is Fault.CUT_OFF:
            self._growth = 1
            if request.retry_at:
                self._cut_off_audits[request.id] = reply
        return reply

    def _pay(self, paid: list[Reply], hold: totals.Hold | None) -> None:
        with self._task.log.write(routine=True) as connection:
            pay(self._task, connection, paid, hold)

    async def _settle(self, request: Request, reply: Reply, hold: totals.Hold | None = None) -> Settled:
        [row] = await self._write(settle, self._task, [(request.id, reply)], hold)
        return row, reply

    async def _write(self, function: Callable[..., T], *arguments: Any) -> T:
        """A write that was begun is finished, even if its request is cancelled."""
        try:
            return await asyncio.shield(self._loop.run_in_executor(self._writer, function, *arguments))
        except LogError as error:
            self._log_error = error
            raise
