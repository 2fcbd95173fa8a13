"""Decide who answers each input, and enter it in the log; then enter the teacher's reply.

An input is logged before it is answered or sent. The coin, the account, the totals and the monitor change in
that same transaction, so no kill can part them, and every replica sees an audit from the moment it is drawn.
"""

import hashlib
import json
import math
import re
import time
from collections.abc import Callable, Container, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Connection

from sortgate.certify.account import Account
from sortgate.certify.monitor import Monitor
from sortgate.certify.steering import Policy, Score
from sortgate.live import lifecycle, requests, totals
from sortgate.live.lifecycle import Basis, Deployment
from sortgate.live.log import make_durable
from sortgate.live.requests import Known, Reply, Request
from sortgate.live.tables import OPEN, Call
from sortgate.live.task import LiveTask
from sortgate.runtime.decision import UNKNOWN, Assessment, Thresholds, decide
from sortgate.schema import InvalidAnswerError, Schema, Values
from sortgate.text import Document

MAX_CHARACTERS = 5_000_000
WARY_RATE = 0.3
"""The least audit rate after an edit or a shift, and while the monitor is in doubt."""
_WARY_REQUESTS, _SHARE_REQUESTS = 500, 400
_RETRY_SECONDS, _MAX_REJECTIONS = 60, 3
_GUARDS_ALONE = Thresholds(0, 0, whole=True)
STEERED = ("low_confidence", "rare_class", "no_credit")
"""The reasons that steering gives. Any other is a guard's."""
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class TableRow(NamedTuple):
    """What `live.whole_table` has decided for an input. It stands outside the account."""

    reason: str
    """Why it goes to the teacher, or "" if the table's certificate covers this guess."""
    guess: Values | None = None
    confidence: float | None = None
    audit_rate: float = 1
    audited: bool = True


@dataclass
class Input:
    """A document on its way through a router."""

    document: Document
    place: str | None = None
    """Where it stands in its file. An input that the log has with the same place is not routed again."""
    problem: str | None = None
    """The reason, if it never became text."""
    detail: str | None = None
    table: TableRow | None = None
    escalated_for: str | None = None
    """The reason, if the teacher must answer whatever the gate would say."""
    fresh: bool = False
    """Whether the teacher must answer even if the text is known."""
    assessed_by: int | None = None
    assessment: Assessment | None = None
    """That version's, or None if its bundle did not open."""

    @cached_property
    def text(self) -> str:
        """As the log can store it, and of the same length, so that spans still index the caller's string."""
        return _UNSTORABLE.sub("\ufffd", self.document.text)

    @cached_property
    def title(self) -> str:
        return _UNSTORABLE.sub("\ufffd", self.document.title)

    @cached_property
    def digest(self) -> str:
        return digest(self.title, self.text)

    @cached_property
    def fault(self) -> str | None:
        """Why it is neither read by the gate nor paid for."""
        if self.problem or len(self.document.text) + len(self.document.title) > MAX_CHARACTERS:
            return self.problem or "oversized"
        return None if self.document.text.strip() or self.document.title.strip() else "empty"

    def key(self, task: LiveTask) -> str | None:
        return self.place and digest(task.fingerprint, self.place, self.document.title, self.document.text)


def digest(*parts: str) -> str:
    joined = "".join([f"{len(part)}:{part}" for part in parts])
    return hashlib.blake2b(joined.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def whole_answer(schema: Schema, assessment: Assessment, text: str) -> tuple[Values | None, tuple[str, ...]]:
    """Return the model's answer under today's classes, and the guards that forbid it at any confidence."""
    guessed = assessment.values
    try:
        values = guessed and schema.parse(guessed, text)
    except InvalidAnswerError:
        return guessed, ("class_changed",)
    return values, decide("", assessment, _GUARDS_ALONE).reasons


def labels_of(schema: Schema, values: Values | None) -> set[str]:
    return schema.labels(values) if values else set()


def least_rate(task: LiveTask, deployment: Deployment) -> float:
    """Return the lowest audit rate that any request has now."""
    wary = deployment.monitors[deployment.monitor_name(task)].wants_audits
    wary |= deployment.last_request < deployment.wary_until
    return max(task.settings.audit_rate, WARY_RATE) if wary else task.settings.audit_rate


def note_teacher(task: LiveTask, deployment: Deployment) -> None:
    """Record where this teacher's answers start, and audit more for a while if it follows another."""
    if task.fingerprint not in deployment.teachers:
        edited = bool(deployment.teachers)
        deployment.teachers[task.fingerprint] = deployment.last_request if edited else 0
        if edited:
            deployment.wary_until = deployment.last_request + _WARY_REQUESTS


@dataclass
class Admission:
    """One transaction, which routes the first inputs of a batch: all of them, unless it is better to wait."""

    task: LiveTask
    coin: Callable[[], float]
    policy: Policy | None
    flying: Container[str] | None
    """The texts that this router is asking the teacher about, or None if it has no teacher to call."""
    owed: list[float] | None
    """The rates of the audits that the caller can wait for, or None if it cannot wait for any."""
    has_waited: bool = False
    """Whether the first input has waited already, and so must be routed now."""
    deferred: bool = False
    """Whether it stopped because the account will allow the next input once those audits have agreed."""
    _asked: set[str] = field(default_factory=set)
    _rates: dict[int, float] = field(default_factory=dict)

    def admit(self, inputs: Sequence[Input]) -> list[Request]:
        task, now, rows = self.task, time.time(), []
        scores = {id(item): _score(item.assessment) for item in inputs if item.assessment}
        if self.policy and scores:
            self._rates = dict(zip(scores, self.policy.rates([*scores.values()]), strict=True))
        with lifecycle.changing(task, routine=True) as (connection, deployment):
            note_teacher(task, deployment)
            known = requests.find_known(task, connection, [item.digest for item in inputs if not item.fault])
            self._deployment, self._basis = deployment, deployment.basis(task)
            self._least_rate, self._monitor = least_rate(task, deployment), deployment.monitor_name(task)
            version = deployment.serving.number if deployment.serving else None
            for item in inputs:
                row = Request(time=now, key=item.key(task), fingerprint=task.fingerprint, version=version)
                if not self._route(row, item, known.get(item.digest) if not item.fault else None):
                    break
                row.id = deployment.last_request = deployment.last_request + 1
                rows.append(row)
                self.has_waited = False
            if rows:
                requests.remove_failed(connection, task.schema, [row.key for row in rows if row.key])
                requests.insert(connection, task.schema, rows)
                self._note_share(rows)
            if self._asked:  # An audit's charge must outlast a power cut, and so must the id of any call.
                make_durable(connection)
        return rows

    def _route(self, row: Request, item: Input, known: Known | None) -> bool:
        """Fill in the row, or return False if the input must come again in a later batch."""
        deployment = self._deployment
        if item.fault:
            row.reasons = item.fault
        elif known and known.stands(deployment.known_since) and item.fresh:
            row.reasons = "known_text"
            self._ask(row, item, audited=False)
        elif known and known.stands(deployment.known_since):
            self._repeat(row, item, known)
        elif self.flying is not None and (item.digest in self.flying or item.digest in self._asked):
            self._ask(row, item, audited=False)
        elif item.table:
            self._follow_table(row, item, item.table)
        elif item.escalated_for:
            row.reasons = item.escalated_for
            self._escalate(row, item)
        elif known or not row.version:
            row.reasons = "answer_outdated" if row.version else deployment.no_gate_reason
            self._escalate(row, item)
        elif item.assessed_by != row.version:
            return False
        elif not item.assessment:
            row.reasons = "bundle_unavailable"
            self._escalate(row, item)
        else:
            return self._offer_to_gate(row, item, item.assessment)
        return True

    def _repeat(self, row: Request, item: Input, known: Known) -> None:
        """Give a known text its answer again. A few are asked anew, so that a changed teacher shows."""
        if may_audit := not known.corrected and not item.table:
            row.audit_rate = self.task.settings.audit_rate
        if may_audit and self.coin() < row.audit_rate:
            row.guess, row.monitor = known.answer, f"known texts of {row.fingerprint}"
            self._deployment.monitors.setdefault(row.monitor, Monitor(budget=self.task.settings.risk_budget))
            self._ask(row, item, audited=True)
        else:
            row.call, row.digest = Call.CORRECTED if known.corrected else Call.CACHED, item.digest
            row.answer, row.truncated = known.answer, known.truncated

    def _follow_table(self, row: Request, item: Input, planned: TableRow) -> None:
        row.reasons, row.accepted, row.audit_rate = planned.reason, not planned.reason, planned.audit_rate
        row.guess, row.confidence = _dumped(planned.guess), planned.confidence
        if planned.audited:
            self._ask(row, item, audited=True)

    def _offer_to_gate(self, row: Request, item: Input, assessment: Assessment) -> bool:
        account, shadow = self._deployment.account(self.task.settings.risk_budget), self.task.shadow
        if self._basis is Basis.ACCOUNT:
            rate, lowest = self._steered_rate(row, item, assessment)
            if rate < 1 and not account.allows(rate):
                if self._worth_waiting(account, rate):
                    return False
                rate, row.reasons = 1, "no_credit"
        else:
            rate = lowest = self._certified_rate(row, assessment)
        if rate == 1 and row.reasons:
            self._escalate(row, item)
            return True

        row.accepted, row.budget, row.audit_rate = True, account.budget, 1 if shadow else rate
        row.weight, draw = (1 - rate) / row.audit_rate, self.coin()
        audited = draw < row.audit_rate
        # The monitor reads each audit with a chance that makes them a uniform sample of the gate's answers.
        thinned = (1 - rate) / (1 - lowest) if lowest < 1 else 1
        if draw < thinned * (1 if shadow else lowest):
            row.monitor = self._monitor
        if self._basis is Basis.ACCOUNT and row.audit_rate < 1:
            account.record(rate, audited)
            row.charged = audited
            if audited and self.owed is not None:
                self.owed.append(rate)
        if audited:
            row.retry_at = row.time + requests.LEASE_SECONDS
            self._ask(row, item, audited=True)
        return True

    def _steered_rate(self, row: Request, item: Input, assessment: Assessment) -> tuple[float, float]:
        """Return the audit rate that steering gives the whole answer, and the lowest that it gives any."""
        values, guards = whole_answer(self.task.schema, assessment, item.text)
        row.guess, row.confidence = _dumped(values), assessment.whole_confidence
        row.rivals = _dumped({label: float(f"{chance:.3g}") for label, chance in assessment.rivals.items()})
        if guards or not self.policy:
            row.reasons = " ".join(guards) or "no_credit"
            return 1, 1
        if (rate := self._rates[id(item)]) == 1:
            row.reasons = "rare_class" if _score(assessment).reaches(self.policy.cuts) else "low_confidence"
        return max(rate, self._least_rate), max(float(self.policy.choices[0]), self._least_rate)

    def _certified_rate(self, row: Request, assessment: Assessment) -> float:
        """Apply the version's own thresholds, which may leave a subclass open."""
        version = self._deployment.serving
        assert version
        assert version.claims
        decision, values = decide("", assessment, version.claims.thresholds), assessment.values
        if values and decision.route == "accept" and not decision.fields:
            values = {name: None if vars(decision)[name] == UNKNOWN else v for name, v in values.items()}
        row.guess, row.confidence = _dumped(values), assessment.whole_confidence
        if decision.route == "accept" and self._least_rate == 1:
            return 1
        row.reasons = " ".join(decision.reasons)
        return self._least_rate if decision.route == "accept" else 1

    def _worth_waiting(self, account: Account, rate: float) -> bool:
        if self.has_waited or not self.owed:
            return False
        hoped = replace(account)
        for owed in self.owed:
            hoped.refund(owed)
        self.deferred = hoped.allows(rate)
        return self.deferred

    def _escalate(self, row: Request, item: Input) -> None:
        row.budget = self.task.settings.risk_budget
        self._ask(row, item, audited=True)

    def _ask(self, row: Request, item: Input, audited: bool) -> None:
        """A row that is not `audited` has the same text as another, whose call it may share."""
        row.audited, row.call, row.teacher = audited, Call.PENDING, self.task.settings.teacher.model
        row.title, row.text, row.digest = item.title, item.text, item.digest
        self._asked.add(item.digest)

    def _note_share(self, rows: list[Request]) -> None:
        """Follow the accepted share. Under fixed thresholds, a shift in it shows that the traffic changed."""
        deployment = self._deployment
        accepted = [row.accepted for row in rows if row.budget and row.confidence is not None]
        if not accepted:
            return
        kept = (1 - 1 / _SHARE_REQUESTS) ** len(accepted) if deployment.accepted_share is not None else 0
        share = kept * (deployment.accepted_share or 0) + (1 - kept) * sum(accepted) / len(accepted)
        deployment.accepted_share = share
        if self._basis is not Basis.ACCOUNT:
            usual = deployment.usual_share = deployment.usual_share or share
            if abs(share - usual) > max(4 * math.sqrt(usual * (1 - usual) / _SHARE_REQUESTS), 0.05):
                deployment.usual_share = share
                deployment.wary_until = deployment.last_request + 2 * _WARY_REQUESTS


def settle(
    task: LiveTask, replies: Sequence[tuple[int, Reply]], hold: totals.Hold | None = None
) -> list[Request]:
    """Log the teacher's replies. Only the first answer to a request counts, though each is paid for."""
    with lifecycle.changing(task, routine=True) as (connection, deployment):
        before = {row.id: row for row in requests.find_among(connection, "id", [id for id, _ in replies])}
        rows = dict(before)
        for request_id, reply in replies:
            if not (row := rows.get(request_id)):  # It was pruned during the call, which its caller awaits.
                rows[request_id] = _replied(Request(id=request_id, time=0, fingerprint=""), reply)
            elif row.call in OPEN:
                rows[request_id] = _replied(row, reply)
                _enter(task, connection, deployment, row, rows[request_id])
            if not reply.shared:
                _note_failure(task, deployment, reply)
        requests.update(connection, task.schema, [(row, rows[id]) for id, row in before.items()])
        pay(task, connection, [r for _, r in replies if r.call not in OPEN and not r.shared], hold)
    return [rows[request_id] for request_id, _ in replies]


def pay(task: LiveTask, connection: Connection, paid: Sequence[Reply], hold: totals.Hold | None) -> None:
    """Count what the replies cost, in place of what was set aside for them."""
    if hold:
        hold.release(connection)
    if paid:
        make_durable(connection)
    used = {name: sum(vars(reply)[name] for reply in paid) for name in ("input_tokens", "output_tokens")}
    used["calls"] = len(paid)
    if not task.settings.teacher.prices.known:
        used |= {f"unpriced_{name}": amount for name, amount in used.items()}
    day = hold.day if hold else totals.today()
    totals.add(connection, day, None, used | {"usd": sum(reply.usd for reply in paid)})


def _note_failure(task: LiveTask, deployment: Deployment, reply: Reply) -> None:
    if reply.call == Call.ANSWERED:
        deployment.teacher_failure = None
    elif reply.fault:
        deployment.teacher_failure = {
            "kind": reply.fault,
            "message": reply.cause,
            "time": time.time(),
            "fingerprint": task.fingerprint,
            "in_a_row": (deployment.teacher_failure or {}).get("in_a_row", 0) + 1,
        }


def _replied(before: Request, reply: Reply) -> Request:
    row = copy(before)
    row.rejections = (row.rejections or 0) + reply.rejected
    row.call = Call.INVALID if row.retry_at and row.rejections >= _MAX_REJECTIONS else reply.call
    if row.monitor and not row.accepted and not reply.values:  # A known text still has its earlier answer.
        return replace(row, call=Call.CACHED, answer=row.guess, monitor=None, title=None, text=None)
    if row.call in OPEN and row.retry_at:
        return replace(row, retry_at=time.time() + _RETRY_SECONDS)
    row.answer, row.truncated, row.retry_at = _dumped(reply.values), reply.truncated, None
    if row.call in OPEN or reply.shared:  # The teacher has not read this copy, and nothing needs it.
        row.title = row.text = None
    else:
        row.input_tokens, row.output_tokens, row.usd = reply.input_tokens, reply.output_tokens, reply.usd
    return row


def _enter(
    task: LiveTask, connection: Connection, deployment: Deployment, before: Request, row: Request
) -> None:
    """Give a reply to the account and to its monitor."""
    if (differs := row.disagrees(task.schema)) is None:
        return
    if row.budget and row.call == Call.ANSWERED:
        account = deployment.account(row.budget)
        if before.call == Call.PENDING or not row.accepted:  # Nobody waits for an audit's second try.
            account.answers += 1
        if row.charged and not differs:
            account.refund(row.audit_rate)
    since = deployment.alarm_at if row.accepted else deployment.known_since
    if not row.monitor or row.monitor not in deployment.monitors or row.id <= since:
        return
    monitor = deployment.monitors[row.monitor]
    monitor.observe(row.id, differs)
    if monitor.alarmed and row.accepted:
        lifecycle.raise_alarm(connection, deployment, row.monitor)
    elif monitor.alarmed:  # The teacher no longer repeats itself, so each known text is asked once more.
        del deployment.monitors[row.monitor]
        deployment.known_since = deployment.last_request
        deployment.wary_until = deployment.last_request + _WARY_REQUESTS


def _score(assessment: Assessment) -> Score:
    return Score(assessment.whole_confidence, rivals=assessment.rivals)


def _dumped(values: Any) -> str | None:
    return json.dumps(values) if values else None
