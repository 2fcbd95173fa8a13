"""A request's row in the log, the ways to look rows up, and what each adds to the totals."""

import json
import reprlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from sortgate.errors import SortgateError
from sortgate.live import totals
from sortgate.live.faults import Fault, shown
from sortgate.live.replies import read_answer
from sortgate.live.tables import OPEN, Call, labels, requests
from sortgate.live.task import LiveTask
from sortgate.schema import InvalidAnswerError, Schema, Values

FIX = "fix"
"""The queue whose labels train, and stand in for the teacher's answers."""
LEASE_SECONDS = 900
"""After this long, an audit with no answer is taken to have lost its process."""
_LOOKUP_ROWS = 500
_BRIEFLY = reprlib.Repr()
_BRIEFLY.maxstring = _BRIEFLY.maxother = 2000


@dataclass(kw_only=True)
class Request:
    """A row of `tables.requests`, which explains the fields. `guess` and `answer` are `Values` as JSON."""

    id: int = 0
    time: float
    key: str | None = None
    fingerprint: str
    audit_rate: float = 1.0
    audited: bool = False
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
    rivals: str | None = None
    budget: float | None = None
    charged: bool | None = None
    weight: float | None = None
    monitor: str | None = None

    @property
    def source(self) -> str:
        return "teacher" if self.answer else "gate" if self.accepted and not self.call else "none"

    @property
    def is_void(self) -> bool:
        """Whether its call failed and it is no audit, so that nothing rests on the way that it went."""
        return self.call in (Call.FAILED, Call.CAPPED) and not (self.accepted or self.monitor)

    @property
    def guessed(self) -> Values | None:
        return json.loads(self.guess) if self.guess else None

    @property
    def answered(self) -> Values | None:
        return json.loads(self.answer) if self.answer else None

    def disagrees(self, schema: Schema) -> bool | None:
        """Say whether the teacher's reply differs from the guess. An invalid reply does; None is no reply."""
        if not self.call or self.call in OPEN:
            return None
        return not schema.agree(self.guessed, self.answered)


@dataclass(frozen=True, kw_only=True)
class Reply:
    call: Call
    values: Values | None = None
    truncated: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    shared: bool = False
    """It was made for another request with the same text, and is paid for there."""
    rejected: bool = False
    """The server takes other inputs, and not this. An audit that is rejected again and again is invalid."""
    fault: Fault | None = None
    cause: str = ""
    """The fault in words that may be logged, since they quote neither the input nor the answer."""
    detail: str | None = None
    """For the caller. It is not logged."""

    @classmethod
    def parsed(cls, answer: Any, schema: Schema, text: str) -> "Reply":
        try:
            return cls(call=Call.ANSWERED, values=read_answer(answer, schema, text))
        except InvalidAnswerError as error:
            came = answer if isinstance(answer, str) else _BRIEFLY.repr(answer)
            detail = f"{error} The teacher gave: {shown(came)}" if came.strip() else str(error)
            return cls(call=Call.INVALID, fault=Fault.INVALID, cause=str(error), detail=detail)


class Known(NamedTuple):
    """The answer that a text has already: the teacher's latest, or a person's correction."""

    request: int
    answer: str
    truncated: bool | None
    corrected: bool

    def stands(self, since: int) -> bool:
        """Say whether it is still the answer, if the teacher may have changed up to that request."""
        return self.corrected or self.request > since


_COLUMNS = tuple(requests.columns.keys())
_BY_ID = select(requests).where(requests.c.id == bindparam("which"))
_AMONG = {
    name: select(requests).where(requests.c[name].in_(bindparam("values", expanding=True))).order_by("id")
    for name in _COLUMNS
}
_UPDATE = requests.update().where(requests.c.id == bindparam("which"))
_OF_TEXTS = requests.c.digest.in_(bindparam("digests", expanding=True))
_LATEST = select(func.max(requests.c.id)).group_by(requests.c.digest)
_ANSWERS = select(requests.c.digest, requests.c.id, requests.c.answer, requests.c.truncated).where(
    requests.c.id.in_(
        _LATEST.where(_OF_TEXTS, requests.c.call == Call.ANSWERED, requests.c.fingerprint == bindparam("of"))
    )
)
STANDING_FIXES = labels.c.queue == FIX, ~labels.c.withdrawn, labels.c.answer.is_not(None)
_WITH_TEXT = requests.c.call.in_([Call.ANSWERED, Call.INVALID, Call.REFUSED, *OPEN])
_FIXES = (
    select(requests.c.digest, requests.c.id, requests.c.text, labels.c.answer)
    .join(labels, labels.c.request == requests.c.id)
    .where(_OF_TEXTS, _WITH_TEXT, *STANDING_FIXES)
    .order_by(labels.c.id)
)


def read_request(connection: Connection, request_id: int) -> Request:
    if not 0 < request_id < 2**63 or not (row := connection.execute(_BY_ID, {"which": request_id}).first()):
        raise SortgateError(f"The log has no request {request_id}. Give an answer's request_id.")
    return as_request(row)


def as_request(row: Sequence[Any]) -> Request:
    """Take a row that starts with the table's columns."""
    return Request(**dict(zip(_COLUMNS, row, strict=False)))


def find(
    connection: Connection, *where: ColumnElement[bool], limit: int | None = None, order: Any = requests.c.id
) -> Iterator[Request]:
    return map(as_request, connection.execute(select(requests).where(*where).order_by(order).limit(limit)))


def find_among(connection: Connection, column: str, values: Sequence[Any]) -> Iterator[Request]:
    for part in _parts(values):
        yield from map(as_request, connection.execute(_AMONG[column], {"values": part}))


def find_known(task: LiveTask, connection: Connection, digests: Sequence[str]) -> dict[str, Known]:
    """Return what is known of these texts, by digest."""
    known = {}
    for part in _parts(digests):
        for digest, request, answer, truncated in connection.execute(
            _ANSWERS, {"digests": part, "of": task.fingerprint}
        ):
            known[digest] = Known(request, answer, truncated, corrected=False)
        for digest, request, text, answer in connection.execute(_FIXES, {"digests": part}):
            if values := Reply.parsed(json.loads(answer), task.schema, text or "").values:
                known[digest] = Known(request, json.dumps(values), None, corrected=True)
    return known


def insert(connection: Connection, schema: Schema, rows: Sequence[Request]) -> None:
    connection.execute(requests.insert(), [vars(row) for row in rows])
    count(connection, schema, added=rows)


def update(connection: Connection, schema: Schema, changes: Sequence[tuple[Request, Request]]) -> None:
    """Write each row's second form over its first."""
    if not changes:
        return
    names = {name for old, new in changes for name, _ in vars(new).items() - vars(old).items()}
    if names:
        rows = [{"which": new.id} | {name: vars(new)[name] for name in names} for _, new in changes]
        connection.execute(_UPDATE, rows)
    count(connection, schema, added=[new for _, new in changes], removed=[old for old, _ in changes])


def remove_failed(connection: Connection, schema: Schema, keys: Sequence[str]) -> None:
    """Delete the rows that these inputs of a file left when they failed, so that each input counts once."""
    if failed := [row for row in find_among(connection, "key", keys) if row.is_void]:
        ids = [row.id for row in failed]
        connection.execute(labels.delete().where(labels.c.request.in_(ids)))
        connection.execute(requests.delete().where(requests.c.id.in_(ids)))
        count(connection, schema, added=(), removed=failed)


def reopen(task: LiveTask, row: Request) -> None:
    """Store the text again, of an input that is asked once more after a failure."""
    with task.log.write(routine=True) as connection:
        fields = {"which": row.id, "title": row.title, "text": row.text}
        connection.execute(_UPDATE.where(requests.c.call.in_(OPEN)), fields)


def claim_retries(task: LiveTask, limit: int) -> list[Request]:
    """Return audits that still lack an answer, and keep other processes off them for a while."""
    due = (requests.c.retry_at <= time.time(), requests.c.fingerprint == task.fingerprint)
    with task.log.read() as connection:
        if not connection.execute(select(requests.c.id).where(*due).limit(1)).first():
            return []
    with task.log.write(routine=True) as connection:
        rows = list(find(connection, *due, limit=limit, order=requests.c.retry_at))
        lease = {"retry_at": time.time() + LEASE_SECONDS}
        connection.execute(requests.update().where(requests.c.id.in_(row.id for row in rows)), lease)
    return rows


def count_owed(connection: Connection) -> int:
    """Count the audits that have no answer yet."""
    return connection.scalar(select(func.count()).where(requests.c.retry_at.is_not(None))) or 0


def count(
    connection: Connection, schema: Schema, added: Iterable[Request], removed: Iterable[Request] = ()
) -> None:
    """Keep the totals in step with the rows."""
    sums: dict[tuple[int, int | None], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for sign, rows in ((1, added), (-1, removed)):
        for row in rows:
            own = sums[totals.day_of(row.time), row.version]
            for name, amount in _amounts(row, schema):
                own[name] += sign * amount
    for (day, version), amounts in sums.items():
        totals.add(connection, day, version, amounts)


def _amounts(row: Request, schema: Schema) -> Iterator[tuple[str, float]]:
    """Yield what one row adds to each total. `status` turns the weighted ones into estimates."""
    yield from ((name, 1) for name in ("requests", row.source))
    if row.call:
        yield f"call:{row.call}", 1
    if schema.named and row.budget and row.guess and row.answer:
        yield from _field_amounts(row, schema)
    if row.accepted:
        yield "accepted", 1
        yield from _gate_amounts(row, schema) if row.budget else [("table", not row.call)]
        return
    yield from ((f"reason:{reason}", 1) for reason in row.reasons.split())
    if row.budget and (answer := row.answered):
        for label in schema.labels(answer):
            yield f"rows:{label}", 1
            if row.version:
                yield f"escalated:{label}", 1
    elif row.guess and row.monitor and (differs := row.disagrees(schema)) is not None:
        yield from (("known_checked", 1), ("known_differed", differs))


def _field_amounts(row: Request, schema: Schema) -> Iterator[tuple[str, float]]:
    """Compare each field of the guess, whether or not the gate gave it, weighted by the audit rate."""
    guess, answer, weight = row.guessed or {}, row.answered or {}, 1 / row.audit_rate
    differing = [field.name for field in schema.named if not field.agree(guess, answer)]
    yield "fields_compared", weight
    yield from ((f"field_differed:{name}", weight) for name in differing)
    if len(differing) == 1:
        yield f"field_alone:{differing[0]}", weight


def _gate_amounts(row: Request, schema: Schema) -> Iterator[tuple[str, float]]:
    """An audit stands for `weight` of the gate's answers, and adds `variance` to the error of that count."""
    weight, guessed = row.weight or 0, schema.labels(row.guessed or {}) if row.guess else set()
    exposure, variance = weight * row.audit_rate, weight / row.audit_rate
    yield f"exposure:{weight:.2g}", exposure
    if row.audit_rate == 1:  # In shadow.
        yield "would_save", weight
    yield from ((f"guessed:{label}", exposure) for label in guessed)
    if not row.call:
        yield from ((f"rows:{label}", 1) for label in guessed)
    elif (differs := row.disagrees(schema)) is None:
        yield "owed_weight", weight
    else:
        yield from (("checked", 1), ("checked_weight", weight))
        if differs:
            yield from (("disagreements", 1), ("differed_weight", weight), ("differed_variance", variance))
            yield from ((f"disagreed:{label}", 1) for label in guessed)
        actual = schema.labels(row.answered or {}) if row.answer else guessed
        unaudited = (1 - row.audit_rate) / row.audit_rate
        yield from ((f"rows:{label}", 1) for label in actual)
        for name, sign, confused in (("missed", 1, actual - guessed), ("mistaken", -1, guessed - actual)):
            for label in confused:
                yield f"rows:{label}", sign * unaudited
                yield from ((f"{name}_weight:{label}", weight), (f"{name}_variance:{label}", variance))


def _parts(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (values[start : start + _LOOKUP_ROWS] for start in range(0, len(values), _LOOKUP_ROWS))
