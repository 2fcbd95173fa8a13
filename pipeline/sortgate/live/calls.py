"""Call the teacher with care: a bounded number at once, under the cap, with retries, and each reply logged.

The calls run on an event loop of their own, so threads and other loops can all wait for them.
"""

import asyncio
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from sortgate.live import totals
from sortgate.live.accounting import settle
from sortgate.live.log import LogError
from sortgate.live.requests import Reply, Request
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask
from sortgate.live.teacher import AttemptError, Teacher

T = TypeVar("T")
Settled = tuple[Request, Reply]

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 60
_FAILURES_IN_A_ROW, _REST_SECONDS = 20, 10
"""After so many inputs, the teacher is taken to be down, and the next ones come back at once for a while."""


class Caller:
    def __init__(self, teacher: Teacher, task: LiveTask) -> None:
        self.teacher, self._task, self._settings, self._log = teacher, task, task.settings.teacher, task.log
        self._slots = asyncio.Semaphore(self._settings.concurrency)
        self._not_before = self._down_until = 0.0
        self._failures, self._last_failure = 0, ""
        self._log_error: LogError | None = None
        self._writer = ThreadPoolExecutor(1, "sortgate-log")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sortgate-calls", daemon=True)
        self._thread.start()

    def ask(self, request: Request) -> Future[Settled]:
        return asyncio.run_coroutine_threadsafe(self._ask(request), self._loop)

    def follow(self, request: Request, leader: Future[Settled]) -> Future[Settled]:
        """Give a request the reply of a call that is in flight for the same text."""
        return asyncio.run_coroutine_threadsafe(self._follow(request, leader), self._loop)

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

    async def _follow(self, request: Request, leader: Future[Settled]) -> Settled:
        _, reply = await asyncio.wrap_future(leader)
        call = Call.CACHED if reply.values else reply.call
        return await self._settle(request, replace(reply, call=call, shared=True, rejected=False))

    async def _settle(self, request: Request, reply: Reply, hold: totals.Hold | None = None) -> Settled:
        [row] = await self._write(settle, self._task, [(request.id, reply)], hold)
        return row, reply

    async def _ask(self, request: Request) -> Settled:
        """The slot is held until the reply is logged, so a kill loses at most one reply a slot."""
        queued_under = self._log_error
        async with self._slots:
            if self._log_error is not queued_under and self._log_error:
                raise self._log_error  # Or a full disk would pay for every input that is waiting.
            reply, hold = await self._call(request.title or "", request.text or "")
            return await self._settle(request, reply, hold)

    async def _call(self, title: str, text: str) -> tuple[Reply, totals.Hold | None]:
        caps = self._settings.daily_usd, self._settings.daily_calls
        for attempt in range(self._settings.retries + 1):
            while (pause := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            if time.monotonic() < self._down_until:
                return Reply(call=Call.FAILED, detail=self._last_failure), None
            hold = None
            if caps != (None, None):
                hold = await self._write(totals.hold, self._log, self.teacher.most_usd(title, text), *caps)
                if not hold:
                    return Reply(call=Call.CAPPED, detail="Today's cap in live.yaml is reached."), None
            try:
                reply = await self._attempt(title, text)
            except AttemptError as error:
                failure = error
            else:
                self._failures = 0
                return reply, hold
            if hold and not failure.maybe_billed:
                await self._write(self._release, hold)
            if not self._may_retry(failure) or attempt == self._settings.retries:
                break
            if failure.wait_seconds is None:
                longest = min(_FIRST_WAIT_SECONDS * 2**attempt, _LONGEST_WAIT_SECONDS)
                await asyncio.sleep(random.uniform(longest / 2, longest))
        self._failures += 1
        if self._failures >= _FAILURES_IN_A_ROW:
            self._rest(_REST_SECONDS, failure)
        return Reply(call=Call.FAILED, detail=failure.detail, rejected=failure.rejected), None

    async def _attempt(self, title: str, text: str) -> Reply:
        try:
            async with asyncio.timeout(seconds := self._settings.timeout_seconds):
                return await self.teacher.ask(title, text)
        except TimeoutError as error:
            raise AttemptError(f"The teacher took over {seconds:g} seconds.", maybe_billed=True) from error

    def _may_retry(self, failure: AttemptError) -> bool:
        """The server's `Retry-After` holds for every call of this process."""
        wait = failure.wait_seconds if failure.retry and failure.wait_seconds else 0
        if wait > _LONGEST_WAIT_SECONDS:
            self._rest(min(wait, totals.DAY_SECONDS), failure)
            return False
        self._not_before = max(self._not_before, time.monotonic() + wait)
        return failure.retry

    def _rest(self, seconds: float, failure: AttemptError) -> None:
        self._down_until, self._last_failure = (
            max(self._down_until, time.monotonic() + seconds),
            failure.detail,
        )

    def _release(self, hold: totals.Hold) -> None:
        with self._log.write() as connection:
            hold.release(connection)

    async def _write(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return await self._loop.run_in_executor(self._writer, function, *arguments)
        except LogError as error:
            self._log_error = error
            raise
