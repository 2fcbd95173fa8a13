"""What an alarm was about: when the change began, how the gate did since, and which classes moved."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import Connection

from sortgate.live import requests, tables
from sortgate.live.lifecycle import Deployment
from sortgate.live.requests import Request
from sortgate.schema import Schema

_AUDITS_READ = 2000
"""The most that are read on each side of the change."""


@dataclass(frozen=True)
class Audits:
    count: int
    differed: int
    rate: float | None
    """Each audit is weighted by the number of answers that it stands for."""
    confusions: Counter[tuple[str, str]]
    """By the classes that only the gate gave, and those that only the teacher gave. Either may be empty."""


@dataclass(frozen=True)
class Alarm:
    changed_at: int
    """About the last request before the change."""
    changed_time: float | None
    """None if those requests were pruned."""
    raised_at: int
    before: Audits
    since: Audits


def read_alarm(connection: Connection, schema: Schema, deployment: Deployment) -> Alarm:
    column = tables.requests.c

    def audits(after: int, up_to: int) -> Audits:
        where = (
            column.id.between(after + 1, up_to),
            column.accepted,
            column.audited,
            column.guess.is_not(None),
        )
        rows = requests.find(connection, *where, order=column.id.desc(), limit=_AUDITS_READ)
        return _summarise(schema, [row for row in rows if row.disagrees(schema) is not None])

    changed_at, raised_at = deployment.changed_at, deployment.alarm_at
    first = next(requests.find(connection, column.id.between(changed_at + 1, raised_at), limit=1), None)
    changed_time = first.time if first else None
    return Alarm(changed_at, changed_time, raised_at, audits(0, changed_at), audits(changed_at, raised_at))


def _summarise(schema: Schema, rows: list[Request]) -> Audits:
    differing = [row for row in rows if row.disagrees(schema)]
    total = sum(map(_weight, rows))
    rate = sum(map(_weight, differing)) / total if total else None
    return Audits(len(rows), len(differing), rate, Counter(_confusion(schema, row) for row in differing))


def _weight(row: Request) -> float:
    """Rows from before the account have no weight of their own."""
    return 1 / row.audit_rate if row.weight is None else row.weight


def _confusion(schema: Schema, row: Request) -> tuple[str, str]:
    """If both gave the same classes, and differ within them, those classes stand on both sides."""
    guessed = schema.labels(row.guessed or {})
    answered = schema.labels(row.answered) if row.answered else set()
    shared = set() if guessed == answered else guessed & answered
    return ", ".join(sorted(guessed - shared)), ", ".join(sorted(answered - shared))
