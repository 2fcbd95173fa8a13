"""Route files: their records in a random order, and their answers back in the files' own order."""

import hashlib
import pickle
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import PurePath

from sortgate.errors import SortgateError
from sortgate.inputs import Record
from sortgate.inputs.records import encodable
from sortgate.live.accounting import Input
from sortgate.live.answer import Answer
from sortgate.live.router import Router
from sortgate.progress import progress
from sortgate.text import Document

_READ_ROWS = 1024


def shuffled(router: Router, records: Iterable[Record]) -> Iterator[list[Answer]]:
    """Route in the order of a hash, since a sorted file is one long drift, and a rerun takes the same order.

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

            def in_turn() -> Iterator[Input]:
                for position, record in spool.execute("SELECT position, record FROM records ORDER BY turn"):
                    positions.append(position)
                    yield as_input(pickle.loads(record), resume=True)

            with progress(None, "routing", " inputs", total) as bar:
                for answers in router.begin(in_turn()):
                    placed = [(positions.popleft(), pickle.dumps(answer)) for answer in answers]
                    spool.executemany("INSERT INTO answers VALUES (?, ?)", placed)
                    bar.update(len(answers))
            in_order = spool.execute("SELECT answer FROM answers ORDER BY position")
            while part := in_order.fetchmany(_READ_ROWS):
                yield [pickle.loads(answer) for (answer,) in part]
    except sqlite3.Error as error:
        raise SortgateError(
            f"The inputs cannot be held in the temporary folder: {error}. Set TMPDIR."
        ) from error


def as_input(record: Record, resume: bool = False) -> Input:
    problem = record.problem
    detail = problem.detail if problem else " ".join(filter(None, (record.note, record.doubt)))
    return Input(
        Document(record.text, record.title, encodable(record.id)),
        _place(record) if resume else None,
        problem.reason if problem else None,
        encodable(detail) or None,
    )


def _place(record: Record) -> str:
    """Name its place without the folder, so that a file is known again by whatever path it is given."""
    return PurePath(record.where).name


def _turn(record: Record) -> bytes:
    return hashlib.blake2b(
        f"{_place(record)}\n{record.text}".encode(errors="replace"), digest_size=8
    ).digest()
