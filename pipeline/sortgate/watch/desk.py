"""What a queue's page shows: one request, and in the spot check nothing that a model said of it."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection

from sortgate.live.home import Home
from sortgate.live.labelling import Labelling
from sortgate.live.log.requests import Request, read_request
from sortgate.runtime.tag.labels import split_words
from sortgate.watch import fixes, labels
from sortgate.watch.labels import GivenLabel, Queue
from sortgate.watch.sample import Sampler

_MOST_MARKED_CHARACTERS = 200_000
"""A longer text has more words than a browser can make clickable."""


def read_desk(
    connection: Connection, home: Home, sampler: Sampler, queue: Queue, undone: int
) -> dict[str, Any]:
    """`undone` is a label that was just withdrawn, whose request comes first again; or 0."""
    given, checks = labels.standing(connection, queue), labels.standing(connection, Queue.CHECK)
    pool = sampler.pool(connection, checks)
    if queue is Queue.CHECK:
        doubts: dict[int, str | None] = dict.fromkeys(pool.upcoming(given))
    else:
        doubts = {each.request: each.doubt for each in fixes.suspects(connection, home.question, sampler)}
    again = labels.withdrawn(connection, queue, undone)
    request = again.row.id if again else next(iter(doubts), None)
    row = read_request(connection, request) if request else None
    offers = dict(_offers(row, checks.get(row.id))) if row and queue is Queue.FIX else {}
    backers = {c: [who for who in offers if offers[who].name == c.name] for c in home.classes.choices}
    text = (row and row.text) or ""
    skipped = sum(label.answer is None for label in given.values())
    return {
        "queue": queue,
        "classes": home.classes,
        "request": request,
        "title": row and row.title,
        "text": text,
        "words": split_words(text)
        if home.classes.kind == "tag" and len(text) <= _MOST_MARKED_CHARACTERS
        else [],
        "doubt": doubts.get(request or 0),
        "offers": offers,
        "choices": sorted(backers.items(), key=lambda pair: not pair[1]),
        "draft": again.answer if again else next(iter(offers.values()), None),
        "last": labels.latest(connection, queue),
        "labelled": len(given) - skipped,
        "skipped": skipped,
        "left": len(doubts),
        "textless": pool.textless,
    }


def _offers(row: Request, check: GivenLabel | None) -> Iterator[tuple[str, Labelling]]:
    if check and check.answer:
        yield "spot check", check.answer
    if row.labelling:
        yield "teacher", row.labelling
    if row.guess:
        yield "gate", Labelling.load(row.guess)
