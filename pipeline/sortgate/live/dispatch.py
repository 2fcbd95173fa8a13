"""One answer for each input: the gate's if it accepts, and else the teacher's.

The audit coin is tossed before the text or the gate is looked at, and every input is in the log before it is
answered or sent. The state is read from the log for each batch, so all replicas follow a switch or an alarm.
"""

import hashlib
import logging
import random
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from sortgate.certify.trial import TRIAL_AUDIT_RATE
from sortgate.errors import SortgateError
from sortgate.live import controls, shelf
from sortgate.live.answer import Answer, answer_of
from sortgate.live.calls import Caller, Settled
from sortgate.live.home import Home
from sortgate.live.labelling import Labelling
from sortgate.live.log import requests, versions
from sortgate.live.log.requests import Reply, Request
from sortgate.live.log.schema import OPEN, Call
from sortgate.live.log.versions import Service, State, Version
from sortgate.live.settings import LiveSettings
from sortgate.live.teacher import open_teacher
from sortgate.runtime.bundle import open_bundle
from sortgate.runtime.decision import UNKNOWN, Decision
from sortgate.runtime.gate import Gate
from sortgate.text import Document

MAX_CHARACTERS = 5_000_000
_WARY_AUDIT_RATE = 0.3
_REOPEN_SECONDS = 30
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

Due = Answer | Future[Answer]
"""A future if the teacher has yet to reply."""


class Arrival(NamedTuple):
    document: Document
    place: str | None = None
    """Where it stands in its file. An input that the log has with the same place is not routed again."""
    problem: str | None = None
    """The reason, if it never became text."""
    detail: str | None = None


@dataclass(frozen=True)
class _Opened:
    number: int
    gate: Gate | None
    at: float


def audit_rate(service: Service, settings: LiveSettings) -> float:
    if not service.gate or settings.shadow:
        return 1.0
    wary = service.gate.watch(service.question).wants_audits
    return max(settings.audit_rate, service.enrolling * TRIAL_AUDIT_RATE, wary * _WARY_AUDIT_RATE)


class Dispatcher:
    def __init__(
        self, home: Home, function: Callable[[str], Any] | None = None, seed: int | None = None
    ) -> None:
        """`seed` fixes the coin, for a replay. Live traffic must not be able to foresee it."""
        teacher = open_teacher(home, function)
        self.home, self.log = home, home.open_log()
        controls.adopt(home, self.log, replace=False)
        self.caller = teacher and Caller(teacher, home.settings.teacher, self.log)
        self._coin, self._opening = random.Random(seed), threading.Lock()
        self._opened: _Opened | None = None

    def service(self) -> Service:
        with self.log.read() as connection:
            return versions.read_service(connection, self.home.question)

    def submit(self, arrivals: Sequence[Arrival]) -> list[Due]:
        """One batch. It returns once each input is logged, and does not wait for the teacher."""
        keys = [self._key(arrival) for arrival in arrivals]
        with self.log.read() as connection:
            service = versions.read_service(connection, self.home.question)
            logged = requests.by_key(connection, [key for key in keys if key])
        doubted = {v.number for v in service.versions if v.state in (State.STOPPED, State.ALARM)}
        logged = {key: row for key, row in logged.items() if row.call or row.version not in doubted}
        new = [(arrival, key) for arrival, key in zip(arrivals, keys, strict=True) if key not in logged]
        admitted = iter(self._admit(new, service) if new else ())
        return [
            self._resume(logged[key], arrival) if key in logged else self._answer(next(admitted), arrival)
            for arrival, key in zip(arrivals, keys, strict=True)
        ]

    def gate_of(self, version: Version | None) -> Gate | None:
        """None if its bundle does not open, which is tried again after a while."""
        if not version:
            return None
        with self._opening:
            last = self._opened
            if (
                last
                and last.number == version.number
                and (last.gate or time.time() - last.at < _REOPEN_SECONDS)
            ):
                return last.gate
            try:
                gate = Gate(open_bundle(shelf.certified(self.home, version)))
            except SortgateError as error:
                logging.getLogger("sortgate").error("%s Until then, everything goes to the teacher.", error)
                gate = None
            self._opened = _Opened(version.number, gate, time.time())
            return gate

    def close(self) -> None:
        if caller := self.caller:
            self.caller = None
            caller.close()
        self.log.close()

    def _admit(self, new: list[tuple[Arrival, str | None]], service: Service) -> list[Request]:
        gate, now = self.gate_of(service.gate), time.time()
        rate = audit_rate(service, self.home.settings) if gate else 1.0
        number = service.gate.number if gate and service.gate else None
        rows = [
            Request(
                time=now,
                key=key,
                question=service.question,
                audit_rate=rate,
                audited=self._coin.random() < rate,
                version=number,
                reasons=_problem(arrival),
            )
            for arrival, key in new
        ]
        readable = [
            (row, arrival.document) for row, (arrival, _) in zip(rows, new, strict=True) if not row.reasons
        ]
        decisions = gate.predict(document for _, document in readable) if gate else []
        for (row, _), decision in zip(readable, decisions, strict=bool(gate)):
            row.accepted, row.confidence = decision.route == "accept", float(decision.confidence)
            row.guess, row.reasons = _guess(decision), " ".join(decision.reasons)
        for row, document in readable:
            if not gate:
                row.reasons = "bundle_unavailable" if service.gate else service.no_gate_reason
            if row.audited or not row.accepted:
                row.call, row.teacher = Call.PENDING, self.home.settings.teacher.model
                row.title, row.text = _storable(document.title), _storable(document.text)
                row.digest = _digest(row.title, row.text)
        self._use_cache([row for row in rows if row.call and not row.audited], service)
        requests.admit(self.log, rows, service)
        return rows

    def _use_cache(self, rows: list[Request], service: Service) -> None:
        if rows:
            with self.log.read() as connection:
                known = requests.cached(connection, [str(row.digest) for row in rows], service)
            for row in rows:
                if earlier := known.get(row.digest):
                    row.call, row.answer, row.truncated = Call.CACHED, earlier.answer, earlier.truncated
                    row.title = row.text = None

    def _resume(self, row: Request, arrival: Arrival) -> Due:
        """Under the coin that it had."""
        if row.call in OPEN and row.text is None:
            row.title, row.text = _storable(arrival.document.title), _storable(arrival.document.text)
            requests.reopen(self.log, row, row.title, row.text)
        return self._answer(row, arrival)

    def _answer(self, row: Request, arrival: Arrival) -> Due:
        document, kind = arrival.document, self.home.classes.kind
        if row.call not in OPEN or not self.caller:
            return answer_of(row, str(document.id), document.text, kind, arrival.detail)
        answer: Future[Answer] = Future()

        def replied(call: Future[Settled]) -> None:
            with suppress(InvalidStateError):  # Whoever waited has left. The reply is logged all the same.
                if call.cancelled():
                    answer.set_exception(SortgateError("The router was closed before the teacher answered."))
                elif error := call.exception():
                    answer.set_exception(error)
                else:
                    settled, reply = call.result()
                    answer.set_result(
                        answer_of(settled, str(document.id), document.text, kind, _detail(reply, arrival))
                    )

        self.caller.ask(row).add_done_callback(replied)
        return answer

    def _key(self, arrival: Arrival) -> str | None:
        document = arrival.document
        return arrival.place and _digest(self.home.question, arrival.place, document.title, document.text)


def _problem(arrival: Arrival) -> str:
    """Such an input is neither read by the gate nor paid for."""
    text, title = arrival.document.text, arrival.document.title
    if arrival.problem or len(text) + len(title) > MAX_CHARACTERS:
        return arrival.problem or "oversized"
    return "" if text.strip() or title.strip() else "empty"


def _guess(decision: Decision) -> str | None:
    """Of an accepted input, only what is served: a subclass may be left open."""
    if decision.route == "accept" and decision.spans is None:
        return Labelling(decision.label, None if decision.sublabel == UNKNOWN else decision.sublabel).dump()
    return guessed.dump() if (guessed := Labelling.guessed(decision)) else None


def _detail(reply: Reply, arrival: Arrival) -> str | None:
    return " ".join(filter(None, (reply.detail, arrival.detail))) or None


def _storable(text: str) -> str:
    """Of the same length, so that spans still index the caller's string."""
    return _UNSTORABLE.sub("\ufffd", text)


def _digest(*parts: str) -> str:
    joined = "".join([f"{len(part)}:{part}" for part in parts])
    return hashlib.blake2b(joined.encode(errors="surrogatepass"), digest_size=16).hexdigest()
