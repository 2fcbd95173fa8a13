"""Labels as a table, for teams with their own tool.

Nothing shows how a table's rows were chosen, or what their labeller saw. So imported labels only train.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from sortgate.errors import SortgateError
from sortgate.inputs.cells import structure
from sortgate.live.handback import read_answers
from sortgate.live.home import Home
from sortgate.live.labelling import Labelling
from sortgate.live.log.database import Log
from sortgate.live.log.requests import Request, read_request
from sortgate.watch import fixes, labels
from sortgate.watch.labels import Queue
from sortgate.watch.sample import Sampler


@dataclass(frozen=True)
class LabelRow:
    row: Request
    answer: Labelling | None
    reason: str = ""
    """Why it has no label: it was skipped, or it is next in the fix queue for this doubt."""

    def to_dict(self) -> dict[str, Any]:
        answer = self.answer or Labelling()
        spans = answer.spans_in(self.row.text or "")
        return {
            "request_id": self.row.id,
            "title": self.row.title,
            "text": self.row.text,
            "label": answer.label,
            "sublabel": answer.sublabel,
            "spans": None if spans is None else [*map(vars, spans)],
            "reasons": self.reason.split(),
        }


@dataclass(frozen=True)
class Imported:
    added: int
    unchanged: int
    blank: int


def fields(kind: str) -> list[str]:
    return [
        "request_id",
        "title",
        "text",
        *(["spans"] if kind == "tag" else ["label", "sublabel"]),
        "reasons",
    ]


def export_rows(connection: Connection, home: Home, queue: Queue, unlabelled: int) -> Iterator[LabelRow]:
    for request, label in sorted(labels.standing(connection, queue).items()):
        yield LabelRow(read_request(connection, request), label.answer, "" if label.answer else "skipped")
    if unlabelled:
        for suspect in fixes.suspects(connection, home.question, Sampler(home.question))[:unlabelled]:
            yield LabelRow(read_request(connection, suspect.request), None, suspect.doubt)


def import_table(home: Home, log: Log, path: Path, encoding: str | None = None) -> Imported:
    """Every row, or none."""
    rows = read_answers(path, home.classes.kind, encoding)
    filled = [(request, answer) for request, cell in rows if (answer := _answer(cell, home)) is not None]
    with log.write() as connection:
        given: dict[int, Labelling | None] = {}
        for request, answer in filled:
            try:
                labelling = labels.validate(connection, home, request, answer)
            except SortgateError as error:
                raise SortgateError(f"{path}: {error} Nothing was imported.") from error
            if given.setdefault(request, labelling) != labelling:
                raise SortgateError(
                    f"{path} gives request {request} two labels. Keep one, and import it again."
                )
        known = {request: label.answer for request, label in labels.standing(connection, Queue.FIX).items()}
        new = {request: labelling for request, labelling in given.items() if known.get(request) != labelling}
        for request, labelling in new.items():
            labels.add(connection, Queue.FIX, request, labelling)
    return Imported(added=len(new), unchanged=len(filled) - len(new), blank=len(rows) - len(filled))


def _answer(cell: Any, home: Home) -> Any:
    """None if it is blank. A CSV export puts an apostrophe before a name that looks like a formula."""
    if home.classes.kind == "tag":
        return None if isinstance(cell, str) and not cell.strip() else structure(cell)
    names = {name for entry in home.classes.entries for name in (entry.label, entry.sublabel)}
    return [part if part in names else part.removeprefix("'") for part in cell] if any(cell) else None
