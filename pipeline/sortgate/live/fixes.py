"""Choose the rows on which a person's label would teach the gate most."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Row, func, select

from sortgate.live import labels, tables
from sortgate.live.labels import GivenLabel, Queue
from sortgate.live.spot_check import Sampler
from sortgate.live.tables import OPEN, requests
from sortgate.live.task import LiveTask
from sortgate.schema import Schema, Values

_RECENT_ROWS = 10_000
_KEPT_BLIND = 50
"""This queue shows the models' answers, so it leaves out so many of the spot check's next rows."""


class Doubt(StrEnum):
    """Why a row is in the fix queue, in the queue's order."""

    CLASS_GONE = "class_gone"
    SPOT_CHECK = "spot_check"
    ACCEPTED = "accepted"
    INCONSISTENT = "inconsistent"
    UNANSWERED = "unanswered"
    ESCALATED = "escalated"


@dataclass(frozen=True)
class Suspect:
    request: int
    doubt: Doubt


def suspects(connection: Connection, task: LiveTask, sampler: Sampler) -> list[Suspect]:
    """Return a row for each text that needs a fix: by doubt, then the most repeated, then the surest."""
    column, checks = requests.c, labels.standing(connection, Queue.CHECK)
    query = select(column.id, column.digest, column.accepted, column.confidence, column.guess, column.answer)
    query = query.where(
        column.fingerprint == task.fingerprint, column.text.is_not(None), column.call.not_in(OPEN)
    )
    recent = connection.execute(query.order_by(column.id.desc()).limit(_RECENT_ROWS)).all()
    answers, repeats = defaultdict(set), Counter(row.digest for row in recent)
    for row in recent:
        answers[row.digest].add(row.answer)

    ranks = {doubt: rank for rank, doubt in enumerate(Doubt)}
    found = [(row, doubt) for row in recent if (doubt := _doubt(task.schema, row, answers[row.digest]))]
    found.sort(key=lambda pair: (ranks[pair[1]], -repeats[pair[0].digest], -(pair[0].confidence or 0)))
    judged = [check for check in checks.values() if check.answer and check.row.answer]
    refuted = [check.row for check in judged if not _alike(task.schema, check.answer, check.row.answered)]

    blind = sampler.pool(connection, checks).upcoming(checks)[:_KEPT_BLIND]
    passed = set(connection.scalars(select(column.digest).where(column.id.in_(blind))))
    passed |= {label.row.digest for label in labels.standing(connection, Queue.FIX).values()}
    by_text: dict[str | None, Suspect] = {}
    doubted: list[tuple[Any, Doubt]] = [*((each, Doubt.SPOT_CHECK) for each in refuted), *found]
    for each, doubt in doubted:
        if each.digest not in passed:
            by_text.setdefault(each.digest, Suspect(each.id, doubt))
    outdated = [Suspect(fix.row.id, Doubt.CLASS_GONE) for fix in _not_passed_over(connection, task.schema)]
    return [*outdated, *by_text.values()]


def _not_passed_over(connection: Connection, schema: Schema) -> list[GivenLabel]:
    """Return the outdated fixes that nobody has skipped since."""
    column = tables.labels.c
    skips = select(column.request, func.max(column.id)).group_by(column.request)
    skips = skips.where(column.queue == Queue.FIX, column.answer.is_(None), ~column.withdrawn)
    skipped_at = {row[0]: row[1] for row in connection.execute(skips)}
    return [fix for fix in labels.outdated(connection, schema) if skipped_at.get(fix.row.id, 0) < fix.id]


def _alike(schema: Schema, first: Values | None, second: Values | None) -> bool:
    """Say whether two answers agree both ways. Their free text may differ."""
    return schema.agree(first, second) and schema.agree(second, first)


def _doubt(schema: Schema, row: Row, answers: Collection[str | None]) -> Doubt | None:
    if not row.answer:
        return Doubt.UNANSWERED
    differs = False
    if row.guess not in (None, row.answer):
        differs = not schema.agree(json.loads(row.guess), json.loads(row.answer))
    if differs and row.accepted:
        return Doubt.ACCEPTED
    others = (json.loads(answer) for answer in answers if answer and answer != row.answer)
    if not all(_alike(schema, other, json.loads(row.answer)) for other in others):
        return Doubt.INCONSISTENT
    return Doubt.ESCALATED if differs else None
