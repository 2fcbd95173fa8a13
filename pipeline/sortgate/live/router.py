"""One answer for each input: the gate's if it accepts, and else the teacher's.

The audit coin is tossed before the text or the gate is looked at, and every input is in the log before it is
answered or sent. The state is read from the log for each batch, so all replicas follow a switch or an alarm.
"""

import asyncio
import hashlib
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from sortgate.certify.trial import TRIAL_AUDIT_RATE
from sortgate.errors import SortgateError
from sortgate.live import controls, shelf
from sortgate.live.answer import Answer, answer_of
from sortgate.live.calls import Caller, Settled
from sortgate.live.home import open_home
from sortgate.live.labelling import Labelling
from sortgate.live.log import requests, versions
from sortgate.live.log.requests import Request
from sortgate.live.log.schema import OPEN, Call
from sortgate.live.log.versions import Service, State, Version
from sortgate.live.settings import LiveSettings
from sortgate.live.teacher import checked, open_teacher
from sortgate.live.tending import Tender
from sortgate.runtime.bundle import open_bundle
from sortgate.runtime.decision import UNKNOWN, Decision
from sortgate.runtime.gate import Gate, as_documents, chunks
from sortgate.runtime.records import Document

MAX_CHARACTERS = 5_000_000
_WARY_AUDIT_RATE = 0.3
_REOPEN_SECONDS = 30
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

_log = logging.getLogger("sortgate")


@dataclass(frozen=True)
class Arrival:
    document: Document
    place: str | None = None
    """Where it stands in its file. An input that the log has with the same place is not routed again."""
    problem: tuple[str, str] | None = None
    """The reason and the detail, if it never became text."""


def audit_rate(service: Service, settings: LiveSettings) -> float:
    if not service.gate or settings.shadow:
        return 1.0
    wary = service.gate.watch(service.question).wants_audits
    return max(settings.audit_rate, service.enrolling * TRIAL_AUDIT_RATE, wary * _WARY_AUDIT_RATE)


class Router:
    """Answers for one task of a workspace. It is safe to share between threads. Close it, or use `with`."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        task: str | None = None,
        *,
        teacher: Callable[[str], Any] | None = None,
    ) -> None:
        """`teacher` is a function of the text, plain or async, for a task whose teacher is `none`."""
        self._home = home = open_home(workspace, task)
        self._question, called = home.question, open_teacher(home, teacher)
        self._log = home.open_log()
        controls.adopt(home, self._log, replace=False)
        self._caller = called and Caller(called, home.settings.teacher, self._log)
        self._tender = Tender(home, self._log, self._caller)
        self._coin, self._opening = random.Random(), threading.Lock()
        self._open: tuple[int, Gate, float] | None = None

    def route(self, texts: Iterable[str | Document]) -> list[Answer]:
        """One answer per text, in order. Raises `SortgateError` if the log cannot be written."""
        return [item.result() if isinstance(item, Future) else item for item in self._submit(texts)]

    async def aroute(self, texts: Iterable[str | Document]) -> list[Answer]:
        items = await asyncio.to_thread(self._submit, texts)
        return [await asyncio.wrap_future(item) if isinstance(item, Future) else item for item in items]

    def hand_back(self, request_id: int, answer: Any) -> Answer:
        """Log your LLM's answer to an input that came back with `ask_teacher`. None says that it gave none.

        An answer is a class's name, a (type, subclass) pair, or a list of spans. Only the first one counts.
        """
        with self._log.read() as connection:
            row = requests.read_request(connection, request_id)
        if not row.call:
            raise SortgateError(f"Request {request_id} was not for the teacher, so it takes no answer.")
        if row.question != self._question:
            raise SortgateError(f"Request {request_id} was for another teacher, prompt or list of classes.")
        text, detail = row.text or "", None
        if row.call in OPEN and row.text is not None:
            reply = checked(answer, self._home.classes, text)
            row = requests.settle(self._log, row.id, replace(reply, usd=self._home.settings.teacher.prices.of(0, 0)))
            detail = reply.detail
        self._tender.start()
        return answer_of(row, str(row.id), text, self._home.classes.kind, detail)

    def close(self) -> None:
        """Ends a trial that is ready, and drops the calls that nobody waits for."""
        try:
            self._tender.finish()
        finally:
            self._abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        (self._abandon if failure else self.close)()

    def _abandon(self) -> None:
        self._tender.stop()
        if caller := self._caller:
            self._caller = None
            caller.close()
        self._log.close()
