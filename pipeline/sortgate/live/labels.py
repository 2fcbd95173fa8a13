"""People's labels in the log. They are only added or withdrawn, so no tab overwrites another's."""

import json
import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from sortgate.errors import SortgateError
from sortgate.live.requests import FIX, Reply, Request, find_among
from sortgate.live.tables import labels, requests
from sortgate.live.task import LiveTask
from sortgate.schema import InvalidAnswerError, Schema, Values


class Queue(StrEnum):
    CHECK = "check"
    """A random sample. Its labels measure, and never train."""
    FIX = FIX
    """Chosen rows. Its labels train, and never measure."""


@dataclass(frozen=True)
class GivenLabel:
    id: int
    answer: Values | None
    """None: skipped."""
    row: Request
    """Without its text and title."""


def validate(task: LiveTask, row: Request, answer: Any) -> Values | None:
    """Check a label for a request. `answer` is as `Schema.parse` takes it, or None for a skip."""
    if row.text is None:
        raise SortgateError(f"The log has no text of request {row.id}, so it takes no label.")
    try:
        return None if answer is None else task.schema.parse(answer, row.text)
    except InvalidAnswerError as error:
        raise SortgateError(f"Request {row.id}: {error}") from error


def add(connection: Connection, queue: Queue, request_id: int, answer: Values | None) -> None:
    given = {"request": request_id, "queue": queue, "answer": json.dumps(answer) if answer else None}
    connection.execute(labels.insert(), given | {"time": time.time(), "withdrawn": False})


def withdraw(connection: Connection, queue: Queue, label_id: int) -> None:
    which = labels.c.id == label_id, labels.c.queue == queue
    if not connection.execute(labels.update().where(*which).values(withdrawn=True)).rowcount:
        raise SortgateError("That label is no longer in the log. Reload the page.")


def withdrawn(connection: Connection, queue: Queue, label_id: int) -> GivenLabel | None:
    return next(iter(_read(connection, queue, labels.c.id == label_id, labels.c.withdrawn)), None)


def latest(connection: Connection, queue: Queue) -> GivenLabel | None:
    """Return the label that an undo takes back."""
    return next(iter(_read(connection, queue, ~labels.c.withdrawn, limit=1)), None)


def standing(connection: Connection, queue: Queue) -> dict[int, GivenLabel]:
    """Return each request's label. The latest counts, and a skip never replaces a label."""
    found: dict[int, GivenLabel] = {}
    for label in _read(connection, queue, ~labels.c.withdrawn):
        if label.row.id not in found or (label.answer and not found[label.row.id].answer):
            found[label.row.id] = label
    return found


def outdated(connection: Connection, schema: Schema) -> list[GivenLabel]:
    """Return the fixes that name a class which has since been renamed or removed, the earliest first."""
    fixes = [label for label in standing(connection, Queue.FIX).values() if label.answer]
    texts = {row.id: row.text or "" for row in find_among(connection, "id", [fix.row.id for fix in fixes])}
    return [fix for fix in reversed(fixes) if not Reply.parsed(fix.answer, schema, texts[fix.row.id]).values]


def ever_given(connection: Connection, request_id: int) -> list[Values]:
    """Return every label that a request has had, in either queue."""
    given = select(labels.c.answer).where(labels.c.request == request_id, labels.c.answer.is_not(None))
    return [json.loads(answer) for answer in connection.scalars(given)]


def _read(
    connection: Connection, queue: Queue, *where: ColumnElement[bool], limit: int | None = None
) -> list[GivenLabel]:
    """Return the labels that match, the latest first."""
    kept = [column for column in requests.columns if column.name not in ("text", "title")]
    query = select(labels.c.id.label("label_id"), labels.c.answer.label("label"), *kept)
    query = query.join_from(labels, requests, labels.c.request == requests.c.id)
    query = query.where(labels.c.queue == queue, *where).order_by(labels.c.id.desc()).limit(limit)
    names = [column.key for column in kept]
    return [
        GivenLabel(id, json.loads(answer or "null"), Request(**dict(zip(names, row, strict=True))))
        for id, answer, *row in connection.execute(query)
    ]
