"""Choose the rows on which a person's label would teach the gate most."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Row, select

from sortgate.live.labelling import Labelling
from sortgate.live.log.schema import OPEN, requests
from sortgate.watch import labels
from sortgate.watch.labels import Queue
from sortgate.watch.sample import Sampler

_RECENT_ROWS = 10_000
_KEPT_BLIND = 50
"""This queue shows the models' answers, so it leaves out so many of the spot check's next rows."""


class Doubt(StrEnum):
    """The most telling first."""

    SPOT_CHECK = "spot_check"
    ACCEPTED = "accepted"
    INCONSISTENT = "inconsistent"
    UNANSWERED = "unanswered"
    ESCALATED = "escalated"


@dataclass(frozen=True)
class Suspect:
    request: int
    doubt: Doubt


def suspects(connection: Connection, question: str, sampler: Sampler) -> list[Suspect]:
    """One for each text that has no fix yet: by doubt, then the most repeated, then the gate's surest."""
    column, checks = requests.c, labels.standing(connection, Queue.CHECK)
    query = select(column.id, column.digest, column.accepted, column.confidence, column.guess, column.answer)
    query = query.where(column.question == question, column.text.is_not(None), column.call.not_in(OPEN))
    recent = connection.execute(query.order_by(column.id.desc()).limit(_RECENT_ROWS)).all()
    answers, repeats = defaultdict(set), Counter(row.digest for row in recent)
    for row in recent:
        answers[row.digest].add(row.answer)

    ranks = {doubt: rank for rank, doubt in enumerate(Doubt)}
    found = [(row, doubt) for row in recent if (doubt := _doubt(row, answers[row.digest]))]
    found.sort(key=lambda pair: (ranks[pair[1]], -repeats[pair[0].digest], -(pair[0].confidence or 0)))
    refuted = [c.row for c in checks.values() if c.answer and c.row.answer and c.answer != c.row.labelling]

    blind = sampler.pool(connection, checks).upcoming(checks)[:_KEPT_BLIND]
    passed = set(connection.scalars(select(column.digest).where(column.id.in_(blind))))
    passed |= {label.row.digest for label in labels.standing(connection, Queue.FIX).values()}
    by_text: dict[str | None, Suspect] = {}
    doubted: list[tuple[Any, Doubt]] = [*((each, Doubt.SPOT_CHECK) for each in refuted), *found]
    for each, doubt in doubted:
        if each.digest not in passed:
            by_text.setdefault(each.digest, Suspect(each.id, doubt))
    return list(by_text.values())


def _doubt(row: Row, answers: Collection[str | None]) -> Doubt | None:
    if not row.answer:
        return Doubt.UNANSWERED
    differs = row.guess not in (None, row.answer)
    differs = differs and not Labelling.load(row.guess).agrees_with(Labelling.load(row.answer))
    if differs and row.accepted:
        return Doubt.ACCEPTED
    if sum(answer is not None for answer in answers) > 1:
        return Doubt.INCONSISTENT
    return Doubt.ESCALATED if differs else None
