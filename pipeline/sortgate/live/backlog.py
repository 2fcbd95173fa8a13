"""Route a stream of records: as they come, or a whole backlog in a random order. Answers keep their order."""

import hashlib
import pickle
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from pathlib import PurePath

from sortgate.errors import SortgateError
from sortgate.inputs import Record
from sortgate.inputs.records import encodable
from sortgate.live.answer import Answer
from sortgate.live.dispatch import Arrival, Dispatcher, Due
from sortgate.progress import progress
from sortgate.runtime.gate import chunks
from sortgate.text import Document

_SMALL_BATCH, _LARGE_BATCH = 64, 1024
"""All of a batch has one audit rate and one gate, so it is small while the teacher is busy."""
_MOST_HELD = 20_000
"""Answers that may wait behind a slow call."""


def as_they_come(
    dispatcher: Dispatcher,
    records: Iterable[Record],
    paused: Callable[[], bool] = lambda: False,
    resume: bool = False,
) -> Iterator[list[Answer]]:
    """When the records have `paused`, their writer may be waiting for all the answers so far."""
    held: deque[Due] = deque()
    flying: set[Future[Answer]] = set()
    size, most_flying = _SMALL_BATCH, 2 * dispatcher.home.settings.teacher.concurrency

    def ready(most_flying: int, most_held: int) -> Iterator[list[Answer]]:
        while True:
            flying.difference_update([call for call in flying if call.done()])
            answers = []
            while held and not (isinstance(held[0], Future) and not held[0].done()):
                due = held.popleft()
                answers.append(due.result() if isinstance(due, Future) else due)
            if answers:
                yield answers
            if len(flying) <= most_flying and len(held) <= most_held:
                return
            wait(flying, return_when=FIRST_COMPLETED)

    for chunk in chunks(records, paused):
        while batch := chunk[:size]:
            chunk = chunk[size:]
            submitted = dispatcher.submit([_arrival(record, resume) for record in batch])
            calls = [due for due in submitted if isinstance(due, Future)]
            held.extend(submitted)
            flying.update(calls)
            size = _SMALL_BATCH if len(calls) > len(batch) / 8 else min(2 * size, _LARGE_BATCH)
            yield from ready(most_flying, _MOST_HELD)
        if paused():
            yield from ready(0, 0)
    yield from ready(0, 0)


def shuffled(dispatcher: Dispatcher, records: Iterable[Record]) -> Iterator[list[Answer]]:
    """A sorted file would fool a trial. The order is that of a hash, so a rerun takes the same one.

    Records and answers wait in a temporary file that has no name, so a kill leaves no copy of the texts.
    """
    try:
        with closing(sqlite3.connect("")) as spool:
            spool.execute("CREATE TABLE records (position INTEGER PRIMARY KEY, turn BLOB, record BLOB)")
            spool.execute("CREATE TABLE answers (position INTEGER PRIMARY KEY, answer BLOB)")
            rows = ((_turn(record), pickle.dumps(record)) for record in records)
            total = spool.executemany("INSERT INTO records (turn, record) VALUES (?, ?)", rows).rowcount
            spool.execute("CREATE INDEX turns ON records (turn)")
            positions: deque[int] = deque()

            def in_turn() -> Iterator[Record]:
                for position, record in spool.execute("SELECT position, record FROM records ORDER BY turn"):
                    positions.append(position)
                    yield pickle.loads(record)

            with progress(None, "routing", " inputs", total) as bar:
                for answers in as_they_come(dispatcher, in_turn(), resume=True):
                    placed = [(positions.popleft(), pickle.dumps(answer)) for answer in answers]
                    spool.executemany("INSERT INTO answers VALUES (?, ?)", placed)
                    bar.update(len(answers))
            in_order = spool.execute("SELECT answer FROM answers ORDER BY position")
            while part := in_order.fetchmany(_LARGE_BATCH):
                yield [pickle.loads(answer) for (answer,) in part]
    except sqlite3.Error as error:
        raise SortgateError(
            f"The inputs cannot be held in the temporary folder: {error}. Set TMPDIR."
        ) from error


def _arrival(record: Record, resume: bool) -> Arrival:
    problem = record.problem
    detail = problem.detail if problem else " ".join(filter(None, (record.note, record.doubt)))
    return Arrival(
        Document(record.text, record.title, encodable(record.id)),
        _place(record) if resume else None,
        problem.reason if problem else None,
        encodable(detail) or None,
    )


def _place(record: Record) -> str:
    """Without its folder, so that a file is known again however it is named on the command line."""
    return PurePath(record.where).name


def _turn(record: Record) -> bytes:
    return hashlib.blake2b(
        f"{_place(record)}\n{record.text}".encode(errors="replace"), digest_size=8
    ).digest()
