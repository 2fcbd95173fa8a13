"""What a queue's page shows: one request, and in the spot check nothing that a model said of it.

Each type of field has a template in templates/fields/ and a script in static/fields/, both named after its
class: `SpansField` has spans.html.jinja and spans.js. Yes or no, and a score, are picked as a choice is.
Free text is never compared, so nobody labels it.
"""

from dataclasses import dataclass
from typing import Any

from sortgate.live import fixes, labels
from sortgate.live.labels import GivenLabel, Queue
from sortgate.live.requests import Reply, Request, read_request
from sortgate.live.spot_check import Sampler
from sortgate.live.task import LiveTask
from sortgate.schema import Field, Values
from sortgate.schema.named import ScoreField, YesNoField


@dataclass(frozen=True)
class Item:
    """The request to label, as a field's template gets it."""

    request: int
    title: str
    text: str
    doubt: str | None
    """Why it is in the fix queue."""
    offers: dict[str, Values]
    """The answers that it has had, by who gave them. The spot check has none."""
    draft: Values | None
    """The answer to start from."""
    outdated: Values | None
    """Its fix, if that names a class which is gone."""


def read_annotation(task: LiveTask, sampler: Sampler, queue: Queue, undone: int) -> dict[str, Any]:
    """`undone` is a label that was just withdrawn, whose request comes first again; or 0."""
    with task.log.read() as connection:
        given, checks = labels.standing(connection, queue), labels.standing(connection, Queue.CHECK)
        pool = sampler.pool(connection, checks)
        if queue is Queue.CHECK:
            doubts: dict[int, str | None] = dict.fromkeys(pool.upcoming(given))
        else:
            doubts = {each.request: each.doubt for each in fixes.suspects(connection, task, sampler)}
        again = labels.withdrawn(connection, queue, undone)
        request = again.row.id if again else next(iter(doubts), None)
        row = read_request(connection, request) if request else None
        last = labels.latest(connection, queue)
        last_text = read_request(connection, last.row.id).text if last else None

    item = None
    if row:
        offers = _offers(task, row, checks.get(row.id)) if queue is Queue.FIX else {}
        doubt = doubts.get(row.id)
        outdated = given[row.id].answer if doubt == fixes.Doubt.CLASS_GONE else None
        draft = again.answer if again else outdated or next(iter(offers.values()), None)
        item = Item(row.id, row.title or "", row.text or "", doubt, offers, draft, outdated)
    skipped = sum(label.answer is None for label in given.values())
    return {
        "queue": queue,
        "item": item,
        "schema": task.schema,
        "fields": [(field, _widget(field)) for field in task.schema.compared.fields],
        "last": last,
        "last_text": last_text or "",
        "labelled": len(given) - skipped,
        "skipped": skipped,
        "left": len(doubts),
        "textless": pool.textless,
    }


def _widget(field: Field) -> str:
    """Return the name of the field's template and script."""
    if isinstance(field, YesNoField | ScoreField):
        return "choice"
    return type(field).__name__.removesuffix("Field").lower()


def _offers(task: LiveTask, row: Request, check: GivenLabel | None) -> dict[str, Values]:
    """Return the answers that a request has had, as far as they are valid under today's classes."""
    answers = {"spot check": check.answer if check else None, "teacher": row.answered}
    answers["gate" if row.confidence is not None else "earlier answer"] = row.guessed
    text = row.text or ""
    return {who: v for who, v in answers.items() if v and Reply.parsed(v, task.schema, text).values}
