"""Route files: their records in a random order, and their answers back in the files' own order."""

import hashlib
import pickle
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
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


class Spool:
    """Records and their answers, in a temporary file that has no name, so that a kill leaves no copy."""

    def __init__(self, file: sqlite3.Connection, records: Iterable[Record]) -> None:
        self._file = file
        file.execute("CREATE TABLE records (position INTEGER PRIMARY KEY, turn BLOB, size INT, record BLOB)")
        rows = ((_turn(record), len(record.text), pickle.dumps(record)) for record in records)
        file.executemany("INSERT INTO records (turn, size, record) VALUES (?, ?, ?)", rows)
        self.rows, self.characters = file.execute("SELECT count(*), total(size) FROM records").fetchone()
        file.execute("CREATE INDEX turns ON records (turn)")

    def digest(self) -> str:
        """Return a name for these records that their order does not change."""
        summed = hashlib.blake2b(digest_size=16)
        for (turn,) in self._file.execute("SELECT turn FROM records ORDER BY turn"):
            summed.update(turn)
        return summed.hexdigest()

    def __iter__(self) -> Iterator[Record]:
        return (
            pickle.loads(record)
            for (record,) in self._file.execute("SELECT record FROM records ORDER BY position")
        )

    def route(self, router: Router) -> Iterator[list[Answer]]:
        """Route in the order of a hash, as a sorted file is one long drift. A rerun takes the same order."""
        file, positions = self._file, deque[int]()
        file.execute("CREATE TABLE answers (position INTEGER PRIMARY KEY, answer BLOB)")

        def in_turn() -> Iterator[Input]:
            for position, record in file.execute("SELECT position, record FROM records ORDER BY turn"):
                positions.append(position)
                yield as_input(pickle.loads(record), resume=True)

        with progress(None, "routing", " inputs", self.rows) as bar:
            for answers in router.begin(in_turn()):
                placed = [(positions.popleft(), pickle.dumps(answer)) for answer in answers]
                file.executemany("INSERT INTO answers VALUES (?, ?)", placed)
                bar.update(len(answers))
        in_order = file.execute("SELECT answer FROM answers ORDER BY position")
        while part := in_order.fetchmany(_READ_ROWS):
            yield [pickle.loads(answer) for (answer,) in part]


@contextmanager
def spooled(records: Iterable[Record]) -> Iterator[Spool]:
    try:
        with closing(sqlite3.connect("")) as file:
            yield Spool(file, records)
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
