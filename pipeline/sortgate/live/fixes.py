"""Choose the rows on which a person's label would teach the gate most.

Labels as a table, for teams with their own tool.

Nothing shows how a table's rows were chosen, or what their labeller saw. So imported labels only train.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, select

from sortgate.errors import SortgateError
from sortgate.live import labels
from sortgate.live.answer import read_answers
from sortgate.live.labels import Queue
from sortgate.live.requests import Request, read_request
from sortgate.live.spot_check import Sampler
from sortgate.live.tables import OPEN, requests
from sortgate.live.task import LiveTask
from sortgate.schema import Labelled, Schema, Values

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


def suspects(connection: Connection, task: LiveTask, sampler: Sampler) -> list[Suspect]:
    """One for each text that has no fix yet: by doubt, then the most repeated, then the gate's surest."""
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
    refuted = [c.row for c in checks.values() if c.answer and c.row.answer and c.answer != c.row.answered]

    blind = sampler.pool(connection, checks).upcoming(checks)[:_KEPT_BLIND]
    passed = set(connection.scalars(select(column.digest).where(column.id.in_(blind))))
    passed |= {label.row.digest for label in labels.standing(connection, Queue.FIX).values()}
    by_text: dict[str | None, Suspect] = {}
    doubted: list[tuple[Any, Doubt]] = [*((each, Doubt.SPOT_CHECK) for each in refuted), *found]
    for each, doubt in doubted:
        if each.digest not in passed:
            by_text.setdefault(each.digest, Suspect(each.id, doubt))
    return list(by_text.values())


def _doubt(schema: Schema, row: Row, answers: Collection[str | None]) -> Doubt | None:
    if not row.answer:
        return Doubt.UNANSWERED
    differs = row.guess not in (None, row.answer)
    differs = differs and not schema.agree(json.loads(row.guess), json.loads(row.answer))
    if differs and row.accepted:
        return Doubt.ACCEPTED
    if sum(answer is not None for answer in answers) > 1:
        return Doubt.INCONSISTENT
    return Doubt.ESCALATED if differs else None


@dataclass(frozen=True)
class LabelRow:
    schema: Schema
    row: Request
    answer: Values | None
    reason: str = ""
    """Why it has no label: it was skipped, or it is next in the fix queue for this doubt."""

    def to_dict(self) -> dict[str, Any]:
        cells = Labelled(**self.schema.to_cells(self.answer, self.row.text or "") if self.answer else {})
        named = {"request_id": self.row.id, "title": self.row.title, "text": self.row.text}
        return named | asdict(cells) | {"reasons": self.reason.split()}


@dataclass(frozen=True)
class Imported:
    added: int
    unchanged: int
    blank: int


def export_rows(connection: Connection, task: LiveTask, queue: Queue, unlabelled: int) -> Iterator[LabelRow]:
    for request, label in sorted(labels.standing(connection, queue).items()):
        yield LabelRow(
            task.schema, read_request(connection, request), label.answer, "" if label.answer else "skipped"
        )
    if unlabelled:
        for suspect in suspects(connection, task, Sampler(task.fingerprint))[:unlabelled]:
            yield LabelRow(task.schema, read_request(connection, suspect.request), None, suspect.doubt)


def import_table(task: LiveTask, path: Path, encoding: str | None = None) -> Imported:
    """Every row, or none."""
    rows = read_answers(path, task.schema, encoding)
    filled = [(request, answer) for request, answer in rows if answer is not None]
    with task.log.write() as connection:
        given: dict[int, Values | None] = {}
        for request, answer in filled:
            try:
                values = labels.validate(connection, task, request, answer)
            except SortgateError as error:
                raise SortgateError(f"{path}: {error} Nothing was imported.") from error
            if given.setdefault(request, values) != values:
                raise SortgateError(
                    f"{path} gives request {request} two labels. Keep one, and import it again."
                )
        known = {request: label.answer for request, label in labels.standing(connection, Queue.FIX).items()}
        new = {request: values for request, values in given.items() if known.get(request) != values}
        for request, values in new.items():
            labels.add(connection, Queue.FIX, request, values)
    return Imported(added=len(new), unchanged=len(filled) - len(new), blank=len(rows) - len(filled))
