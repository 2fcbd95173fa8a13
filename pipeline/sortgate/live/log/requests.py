"""A request's row: written before anything is answered or asked, and completed by the teacher's reply.

The same transactions keep the totals, fill the trial and feed the monitor, so a kill cannot part them.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from sortgate.errors import SortgateError
from sortgate.live.labelling import Labelling
from sortgate.live.log import totals, versions
from sortgate.live.log.database import Log
from sortgate.live.log.schema import OPEN, Call, about, events, requests
from sortgate.live.log.versions import Service, State

_LEASE_SECONDS = 900
"""After which an audit is taken to have lost its process."""
_RETRY_SECONDS = 60
_MAX_REJECTIONS = 3
_LOOKUP_ROWS = 500


@dataclass(kw_only=True)
class Request:
    """A row of `schema.requests`."""

    id: int = 0
    time: float
    key: str | None = None
    question: str
    audit_rate: float
    audited: bool
    trial: int | None = None
    version: int | None = None
    accepted: bool = False
    confidence: float | None = None
    guess: str | None = None
    reasons: str = ""
    call: str | None = None
    digest: str | None = None
    title: str | None = None
    text: str | None = None
    teacher: str | None = None
    answer: str | None = None
    truncated: bool | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    usd: float | None = None
    retry_at: float | None = None
    rejections: int | None = None

    @property
    def source(self) -> str:
        return "teacher" if self.answer else "gate" if self.accepted and not self.call else "none"

    @property
    def labelling(self) -> Labelling | None:
        return Labelling.load(self.answer) if self.answer else None

    @property
    def disagrees(self) -> bool | None:
        """None unless it is an audit of what the gate would have answered, and is over."""
        if not (self.audited and self.accepted) or self.call in OPEN:
            return None
        return not (self.guess and Labelling.load(self.guess).agrees_with(self.labelling))


@dataclass(frozen=True, kw_only=True)
class Reply:
    call: Call
    labelling: Labelling | None = None
    truncated: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    rejected: bool = False
    """The server would not take this input. An audit that is rejected again and again counts as invalid."""
    detail: str | None = None
    """For the caller. It is not logged."""


_BY_ID = select(requests).where(requests.c.id == bindparam("which"))
_UPDATE = requests.update().where(requests.c.id == bindparam("which"))
_OF_GATE = [column.name for column in requests.columns][: list(requests.columns).index(requests.c.call)]


def admit(log: Log, rows: Sequence[Request], service: Service) -> None:
    """Give each row its id. `service` is what the coins were tossed under."""
    with log.write() as connection:
        first = versions.last_request(connection) + 1
        connection.execute(about.update().values(last_request=first + len(rows) - 1))
        now = versions.read_service(connection, service.question)
        if (
            (candidate := now.candidate)
            and service.candidate
            and candidate.number == service.candidate.number
        ):
            plan = candidate.trial_plan
            enrolled = [row for row in rows if row.audited and row.call][: plan.rows - candidate.trial_audits]
            versions.update(connection, candidate.number, trial_audits=candidate.trial_audits + len(enrolled))
            for row in enrolled:
                row.trial = plan.trial.number
        if (gate := now.gate) and gate.number == rows[0].version:
            monitor = gate.watch(now.question).after_requests(len(rows), sum(row.accepted for row in rows))
            versions.update(connection, gate.number, monitor=asdict(monitor), question=now.question)

        for row_id, row in enumerate(rows, first):
            row.id = row_id
            if row.call and row.audited and (row.accepted or row.trial):
                row.retry_at = row.time + _LEASE_SECONDS
        if asked := [vars(row) for row in rows if row.call]:
            connection.execute(requests.insert(), asked)
        if others := [{name: vars(row)[name] for name in _OF_GATE} for row in rows if not row.call]:
            connection.execute(requests.insert(), others)
        totals.add(connection, totals.day_of(rows[0].time), rows[0].version, _tally(rows))


def settle(log: Log, request_id: int, reply: Reply, hold: totals.Hold | None = None) -> Request:
    """Only the first answer counts, though each is paid for."""
    with log.write() as connection:
        before = read_request(connection, request_id)
        if hold:
            hold.release(connection)
        if reply.call not in (*OPEN, Call.CACHED):
            cost = {name: vars(reply)[name] for name in ("input_tokens", "output_tokens", "usd")}
            totals.add(connection, hold.day if hold else totals.today(), None, cost | {"calls": 1})
        if before.call not in OPEN:
            return before
        after = _replied(before, reply)
        change(connection, before, after)
        if after.disagrees is not None:
            _monitor(connection, after)
        return after


def change(connection: Connection, before: Request, after: Request) -> None:
    if fields := {name: value for name, value in vars(after).items() if value != vars(before)[name]}:
        connection.execute(_UPDATE, fields | {"which": after.id})
    counts = _tally([after])
    counts.subtract(_tally([before]))
    totals.add(connection, totals.day_of(after.time), after.version, counts)


def reopen(log: Log, row: Request, title: str, text: str) -> None:
    """For an input that is asked again, after a failure."""
    with log.write() as connection:
        connection.execute(
            _UPDATE.where(requests.c.call.in_(OPEN)), {"which": row.id, "title": title, "text": text}
        )


def claim_retries(log: Log, question: str, limit: int) -> list[Request]:
    """Audits that judge and have no answer. No other process takes them for a while."""
    due = (requests.c.retry_at <= time.time(), requests.c.question == question)
    with log.read() as connection:
        if not connection.execute(select(requests.c.id).where(*due).limit(1)).first():
            return []
    with log.write() as connection:
        rows = list(find(connection, *due, limit=limit, order=requests.c.retry_at))
        lease = {"retry_at": time.time() + _LEASE_SECONDS}
        connection.execute(requests.update().where(requests.c.id.in_(row.id for row in rows)), lease)
    return rows


def count_owed(connection: Connection, question: str) -> int:
    owed = requests.c.retry_at.is_not(None), requests.c.question == question
    return connection.scalar(select(func.count()).where(*owed)) or 0


def read_request(connection: Connection, request_id: int) -> Request:
    if not 0 < request_id < 2**63 or not (row := connection.execute(_BY_ID, {"which": request_id}).first()):
        raise SortgateError(f"The log has no request {request_id}. Give an answer's request_id.")
    return Request(**row._asdict())


def find(
    connection: Connection, *where: ColumnElement[bool], limit: int | None = None, order: Any = requests.c.id
) -> Iterator[Request]:
    query = select(requests).where(*where).order_by(order).limit(limit)
    return (Request(**row) for row in connection.execute(query).mappings())


def by_key(connection: Connection, keys: Sequence[str]) -> dict[str | None, Request]:
    return {row.key: row for part in _parts(keys) for row in find(connection, requests.c.key.in_(part))}


def cached(connection: Connection, digests: Sequence[str], service: Service) -> dict[str | None, Request]:
    """The latest answer to each. Those from before an alarm may be what the teacher no longer says."""
    alarms = select(events.c.request).where(events.c.state == State.ALARM)
    since = max(connection.scalars(alarms), default=0) if digests and service.last_alarm else 0
    return {
        row.digest: row
        for part in _parts(digests)
        for row in find(connection, requests.c.digest.in_(part))
        if row.call == Call.ANSWERED and row.question == service.question and row.id > since
    }


def _parts(values: Sequence[str]) -> Iterator[Sequence[str]]:
    return (values[start : start + _LOOKUP_ROWS] for start in range(0, len(values), _LOOKUP_ROWS))


def _replied(row: Request, reply: Reply) -> Request:
    rejections = (row.rejections or 0) + reply.rejected
    call = Call.INVALID if row.retry_at and rejections >= _MAX_REJECTIONS else reply.call
    row = replace(row, call=call, rejections=rejections)
    if call in OPEN and row.retry_at:
        return replace(row, retry_at=time.time() + _RETRY_SECONDS)
    answer = reply.labelling.dump() if reply.labelling else None
    row = replace(row, answer=answer, truncated=reply.truncated, retry_at=None)
    if call in (*OPEN, Call.CACHED):  # The teacher has not read this copy, and nothing needs it.
        return replace(row, title=None, text=None, digest=row.digest if call in OPEN else None)
    return replace(row, input_tokens=reply.input_tokens, output_tokens=reply.output_tokens, usd=reply.usd)


def _monitor(connection: Connection, audit: Request) -> None:
    service = versions.read_service(connection, audit.question)
    if (gate := service.gate) and gate.number == audit.version:
        monitor = gate.watch(audit.question).after_audit(audit.id, bool(audit.disagrees))
        versions.update(connection, gate.number, monitor=asdict(monitor), question=audit.question)
        if monitor.alarmed:
            versions.raise_alarm(connection, service, gate, monitor)


def _tally(rows: Iterable[Request]) -> Counter[str]:
    """What these rows add to the totals."""
    names: list[str] = []
    for row in rows:
        names += ("requests", row.source, *["accepted"] * row.accepted, *["audits"] * row.audited)
        if not row.accepted:
            names += (f"reason:{reason}" for reason in row.reasons.split())
        if not row.call:
            continue
        names.append(f"call:{row.call}")
        if row.version and not row.accepted and (labelling := row.labelling):
            names += (f"escalated:{name}" for name in labelling.types)
        if row.disagrees is not None:
            names.append("checked")
        if row.disagrees:
            guessed = Labelling.load(row.guess).types if row.guess else ()
            names += ("disagreements", *(f"disagreed:{name}" for name in guessed))
    return Counter(names)
