"""Labels as a table, for teams with their own tool: what an export holds, and how a table is read back.

A table's offsets always index the text in its own row, however a spreadsheet has spelt that text. Nothing
shows how its rows were chosen, or what their labeller saw, so imported labels only train.
"""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from sortgate.errors import SortgateError
from sortgate.inputs import Columns
from sortgate.inputs.formats import open_table
from sortgate.inputs.table import TableRow, cell_text, column_key, field_cell, lacking, structure
from sortgate.live import labels
from sortgate.live.fixes import Doubt, suspects
from sortgate.live.labels import Queue
from sortgate.live.requests import Request, read_request
from sortgate.live.spot_check import Sampler
from sortgate.live.task import CLASSES, LiveTask
from sortgate.schema import InvalidAnswerError, Labelled, Schema, Values
from sortgate.schema.named import input_columns, spelt

_FAULTS_NAMED, _CHARACTERS_QUOTED = 20, 60
_REQUEST_ID = re.compile(r"'?(\d{1,18})([.,]0+)?")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_VISIBLE = re.compile(r"[^\s\x00-\x1f\ufeff]")
_EXCEL_CELL_CHARACTERS = 32_000
"""Excel cuts a longer text short."""


def columns_of(schema: Schema) -> dict[str, None]:
    return dict.fromkeys(["request_id", "title", "text", *schema.compared.columns, "reasons"])


@dataclass(frozen=True)
class ExportedRow:
    schema: Schema
    request: int
    title: str | None
    text: str
    answer: Values | None
    reason: str = ""
    """It was skipped, or it is in the fix queue for this doubt."""

    @property
    def outdated(self) -> bool:
        return self.reason == Doubt.CLASS_GONE

    def with_text(self, text: str) -> "ExportedRow":
        """Return the row with something put before its text, and its offsets moved to match."""
        if not self.answer or text == self.text:
            return replace(self, text=text)
        places = {at: [at + len(text) - len(self.text)] for at in range(len(self.text))}
        return replace(self, text=text, answer=_moved(self.schema, self.answer, places))

    def to_dict(self) -> dict[str, Any]:
        cells = asdict(
            Labelled(**self.schema.to_cells(self.answer, self.text)) if self.answer else Labelled()
        )
        fields = cells.pop("fields") or {}
        if self.schema.named:  # As text, so that a null and an empty set differ from a blank.
            cells = {field.column: _as_text(fields, field.name) for field in self.schema.compared.named}
        named = {"request_id": self.request, "title": self.title, "text": self.text}
        return named | cells | {"reasons": self.reason.split()}


def _as_text(values: Values, name: str) -> str | None:
    if name not in values:
        return None
    return (
        json.dumps(values[name], ensure_ascii=False)
        if isinstance(values[name], list)
        else spelt(values[name])
    )


def export_rows(connection: Connection, task: LiveTask, queue: Queue, unlabelled: int) -> list[ExportedRow]:
    """Return a queue's labels, and then so many of the next rows to fix."""

    def exported(request: int, answer: Values | None, reason: str) -> ExportedRow:
        row = read_request(connection, request)
        return ExportedRow(task.schema, request, row.title, row.text or "", answer, reason)

    outdated = {fix.id for fix in labels.outdated(connection, task.schema)}
    rows = []
    for request, label in sorted(labels.standing(connection, queue).items()):
        reason = Doubt.CLASS_GONE if label.id in outdated else ""
        rows.append(exported(request, label.answer, reason if label.answer else "skipped"))
    if unlabelled:
        queued = suspects(connection, task, Sampler(task.fingerprint))
        fresh = [suspect for suspect in queued if suspect.doubt is not Doubt.CLASS_GONE]
        rows += [exported(suspect.request, None, suspect.doubt) for suspect in fresh[:unlabelled]]
    return rows


def refuse_to_replace_work(connection: Connection, task: LiveTask, path: Path) -> None:
    """Let an export replace only a file that holds nothing but what the log has too."""
    if not path.is_file() or not path.stat().st_size:
        return
    advice = "Name another file, or replace it with --force."
    try:
        header, rows, faults = _read(path, task.schema, None)
    except SortgateError as error:
        raise SortgateError(f"{path} exists, and is no export of these labels. {advice}") from error
    ours = {column_key(name) for name in (*columns_of(task.schema), *asdict(Labelled()))}
    if faults or not ours.issuperset(map(column_key, header)):
        raise SortgateError(f"{path} exists, and has rows or columns that no export wrote. {advice}")
    for row in rows:
        if row.answer is not None and not _was_given(connection, task, row):
            raise SortgateError(
                f"{path} has labels that the log lacks, as in {row.place}. Keep them with "
                f"`sortgate labels import {path}`. Or else: {advice}"
            )


@dataclass(frozen=True)
class ReadRow:
    place: str
    request: int
    title: str
    text: str
    """Empty if the table has none."""
    answer: Any
    """As `Schema.parse` takes it, or None if its cells are blank."""
    spelt: str
    """Those cells, for a message."""


def read_answers(path: Path, schema: Schema, encoding: str | None = None) -> list[tuple[int, Any]]:
    """Read each request's id, and its answer as `Schema.parse` takes it. The whole table is read, or none."""
    _, rows, faults = _read(path, schema, encoding)
    _refuse(path, faults, "Nothing was logged.")
    return [(row.request, row.answer) for row in rows]


@dataclass(frozen=True)
class Imported:
    added: int
    unchanged: int
    blank: int
    outdated: int
    """Of the unchanged ones, those whose class is gone."""


def import_table(task: LiveTask, path: Path, encoding: str | None = None) -> Imported:
    """Add the table's labels as fixes. If any row is bad, add none, and name the bad rows."""
    _, rows, faults = _read(path, task.schema, encoding)
    filled = [row for row in rows if row.answer is not None]
    with task.log.write() as connection:
        standing = {request: fix.answer for request, fix in labels.standing(connection, Queue.FIX).items()}
        given: dict[int, tuple[Values, ReadRow]] = {}
        for row in filled:
            try:
                values = _values(task, read_request(connection, row.request), row, standing.get(row.request))
            except SortgateError as error:
                faults.append(f"{row.place}: {error}")
                continue
            first_values, first = given.setdefault(row.request, (values, row))
            if first_values != values:
                faults.append(
                    f"{row.place}: Request {row.request} has {_quoted(row.spelt)} here, and "
                    f"{_quoted(first.spelt)} in {first.place}. Keep one."
                )
        _refuse(path, faults, "Nothing was imported.")
        new = {request: values for request, (values, _) in given.items() if standing.get(request) != values}
        for request, values in new.items():
            labels.add(connection, Queue.FIX, request, values)
        outdated = sum(fix.row.id in given for fix in labels.outdated(connection, task.schema))
    return Imported(len(new), len(filled) - len(new), blank=len(rows) - len(filled), outdated=outdated)


def _read(path: Path, schema: Schema, encoding: str | None) -> tuple[list[str], list[ReadRow], list[str]]:
    """Return a table's header, its rows, and what is wrong with each row that could not be read."""
    if not path.is_file():
        raise SortgateError(f"{path} is no file. Check the path.")
    named: dict[str, Any] = {} if schema.named else {column: column for column in schema.columns}
    optional = frozenset(list(named)[1:])
    columns = Columns(text="request_id", **named, optional=optional, encoding=encoding).with_fields(schema)
    rows, faults, numbered = [], [], _names_by_number(schema)
    with open_table(path, columns) as table:
        if absent := [names[-1] for names in lacking(columns, table.header)]:
            raise SortgateError(f'{path} has no column "{absent[0]}" (found: {", ".join(table.header)}).')
        counts = Counter(map(column_key, table.header))
        if repeated := [name for name in columns_of(schema) if counts[column_key(name)] > 1]:
            raise SortgateError(f'{path} has several columns called "{repeated[0]}". Rename all but one.')
        for row in table.rows:
            if row.skipped:
                continue
            try:
                rows.append(_read_row(row, schema, numbered))
            except SortgateError as error:
                faults.append(f"{row.place}: {error}")
    return table.header, rows, faults


def _read_row(row: TableRow, schema: Schema, numbered: dict[float, str]) -> ReadRow:
    if row.problem:
        raise SortgateError(row.problem.detail)
    spelt_id = cell_text(row.cells.get("request_id")).strip()
    if not (request := _REQUEST_ID.fullmatch(spelt_id)):
        raise SortgateError(f"Its request_id is no whole number: {_quoted(spelt_id)}.")
    cells = {column: _cell(row.cells.get(column), schema, numbered) for column in schema.columns}
    for field in schema.named:
        keys = [key for key in map(column_key, input_columns(field.name)) if key in row.cells]
        cells[field.column] = field_cell(row.cells[keys[0]], field.name) if keys else None
    title, text = (cell_text(row.cells.get(name)) for name in ("title", "text"))
    shown = " / ".join(str(cell) for cell in cells.values() if cell)
    return ReadRow(row.place, int(request[1]), title, text, schema.from_cells(cells), shown)


def _cell(value: object, schema: Schema, numbered: dict[float, str]) -> object:
    """Return an answer's cell as a list, if it holds or spells one, or else as text."""
    if schema.indexes_text and isinstance(value, str):
        value = structure(value)
    if isinstance(value, list):
        return value
    number = _number(value)
    return cell_text(value) if number is None else numbered.get(number, cell_text(value))


def _number(cell: object) -> float | None:
    text = cell_text(cell).strip()
    return float(text) if _NUMBER.fullmatch(text) else None


def _names_by_number(schema: Schema) -> dict[float, str]:
    """Index the classes whose names are numbers, which pandas and spreadsheets spell in their own ways."""
    names = {name for entry in schema.entries for name in (entry.label, entry.sublabel) if name}
    numbers = {name: number for name in names if (number := _number(name)) is not None}
    counts = Counter(numbers.values())
    return {number: name for name, number in numbers.items() if counts[number] == 1}


def _values(task: LiveTask, logged: Request, row: ReadRow, standing: Values | None) -> Values:
    """Return a row's label, with offsets into the log's text. One left as exported passes as it is."""
    if logged.text is None:
        raise SortgateError(f"The log has no text of request {logged.id}, so it takes no label.")
    _compare("title", row.title, logged.title or "", logged.id)
    _compare("text", row.text, logged.text, logged.id)
    if standing and _is_export_of(task.schema, row, standing, logged.text):
        return standing
    faults = []
    # The other two are for offsets that were exported before a tool changed the text's line breaks.
    for text in (row.text or logged.text, logged.text, f"'{logged.text}"):
        try:
            values = task.schema.compared.parse(row.answer, text)
            return _moved(task.schema, values, _align(text, logged.text) or {})
        except InvalidAnswerError as error:
            faults.append(error)
        if not row.text:
            break
    raise SortgateError(f"{_quoted(row.spelt)} is no label under {CLASSES}. {faults[0]}")


def _compare(column: str, cell: str, logged: str, request: int) -> None:
    """Refuse a row that is about another text than its request's."""
    same_number = _number(cell) is not None and _number(cell) == _number(logged)
    if cell.strip() and not same_number and _align(cell, logged) is None:
        raise SortgateError(
            f"Its {column} is {_quoted(cell)}, but that of request {request} is {_quoted(logged)}. The table "
            "may be from another log. If a spreadsheet changed the cell, empty it."
        )


def _align(cell: str, logged: str) -> dict[int, list[int]] | None:
    """Map each visible character's place in a cell to its places in the log's text, if it is that text.

    Their spacing and the encoding of accents may differ, and an export may have put an apostrophe first.
    """
    ours, theirs = _letters(cell), _letters(logged)
    for letters in (ours, ours[1:]) if cell.startswith("'") else (ours,):
        wanted = theirs[: len(letters)] if len(cell) >= _EXCEL_CELL_CHARACTERS else theirs
        if [letter for letter, _ in letters] == [letter for letter, _ in wanted]:
            places = defaultdict(list)
            for (_, here), (_, there) in zip(letters, wanted, strict=True):
                places[here].append(there)
            return places
    return None


def _letters(text: str) -> list[tuple[str, int]]:
    """Return each visible character with its place, with accents apart from their letters."""
    found = _VISIBLE.finditer(text)
    return [(part, match.start()) for match in found for part in unicodedata.normalize("NFD", match[0])]


def _moved(schema: Schema, values: Values, places: dict[int, list[int]]) -> Values:
    """Return an answer with its offsets moved. `places` has the new places of each character."""
    moved = dict(values)
    for field in schema.fields:
        if field.indexes_text:
            moved[field.name] = []
            for start, end, label in values[field.name]:
                if not (inside := [place for at in range(start, end) for place in places.get(at, ())]):
                    raise InvalidAnswerError("A span is empty, or lies outside the text.")
                moved[field.name].append([inside[0], inside[-1] + 1, label])
    return moved


def _is_export_of(schema: Schema, row: ReadRow, values: Values, text: str) -> bool:
    """Say whether a row's cells are as an export of this label wrote them."""
    plain = ExportedRow(schema, row.request, None, text, values)
    exports = (plain, plain.with_text(f"'{text}")) if row.text.startswith("'") else (plain,)
    return any(row.answer == schema.from_cells(json.loads(json.dumps(each.to_dict()))) for each in exports)


def _was_given(connection: Connection, task: LiveTask, row: ReadRow) -> bool:
    """Say whether the row's label is, or once was, in the log."""
    try:
        logged = read_request(connection, row.request)
        given = labels.ever_given(connection, row.request)
        return any(_values(task, logged, row, earlier) == earlier for earlier in given)
    except SortgateError:
        return False


def _quoted(value: str) -> str:
    short = " ".join(value[: 2 * _CHARACTERS_QUOTED].split())
    return f'"{short}"' if len(short) <= _CHARACTERS_QUOTED else f'"{short[:_CHARACTERS_QUOTED]}…"'


def _refuse(path: Path, faults: list[str], outcome: str) -> None:
    if not faults:
        return
    lines = [f"{len(faults):,} of the rows of {path} cannot be used. {outcome}", *faults[:_FAULTS_NAMED]]
    if len(faults) > _FAULTS_NAMED:
        lines.append(f"And {len(faults) - _FAULTS_NAMED:,} more.")
    raise SortgateError("\n  ".join(lines))
