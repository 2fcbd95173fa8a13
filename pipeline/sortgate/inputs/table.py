"""What the formats of tables share: the way from rows to records."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import chain
from pathlib import Path
from typing import Any

from sortgate.inputs import limits
from sortgate.inputs.cells import one_label
from sortgate.inputs.records import (
    Columns,
    InputError,
    MissingColumnError,
    Problem,
    Record,
    Tell,
    reading,
    some,
)
from sortgate.inputs.spans import parse_spans

_MOST_NAMED = 20


@dataclass(frozen=True)
class TableRow:
    """`place` is "row 12" or "line 12", as the user's editor counts. `cells` is keyed by `column_key`."""

    place: str
    cells: Mapping[str, object] = field(default_factory=dict)
    problem: Problem | None = None
    skipped: str = ""
    """Why it is no data row, and gives no record."""
    left_out: str = ""


@dataclass(frozen=True)
class Table:
    """Column names as the file spells them, and the data rows, to be read once."""

    name: str
    header: list[str]
    rows: Iterable[TableRow]
    format: str = ""
    tool: str = ""
    """The labelling tool that exported it."""
    annotated: tuple[str, ...] = ()
    """The columns that hold the annotators' answers, where the export tells them from the data."""

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)


def column_key(name: str) -> str:
    return "".join(name.split()).casefold()


def named_keys(columns: Columns) -> set[str]:
    """Every column that may be read."""
    return {column_key(name) for names in columns.names().values() for name in names}


def text_keys(columns: Columns) -> list[str]:
    return [column_key(name) for name in columns.names()["text"]]


def lacking(columns: Columns, header: Iterable[str]) -> list[tuple[str, ...]]:
    """The names of each required column that is not in the header."""
    keys = set(map(column_key, header))
    required = (names for target, names in columns.names().items() if target not in columns.optional)
    return [names for names in required if keys.isdisjoint(map(column_key, names))]


def records(table: Table, columns: Columns, tell: Tell) -> Iterator[Record]:
    """Each row becomes a record, or is told of as skipped."""
    if missing := lacking(columns, table.header):
        if not table.header:
            raise InputError(f"{table.name} is empty: it has no header row. Export it again.")
        wanted = " or ".join(f'"{name}"' for name in missing[0])
        found = ", ".join(column[:40] for column in table.header if column) or "nothing"
        raise MissingColumnError(f"{table.name} has no column {wanted} (found: {found}).")
    names = {"id": ("id",), **columns.names()}
    keys = {target: list(map(column_key, names[target])) for target in names}
    for key in chain(*keys.values()):
        if len(same := [name for name in table.header if column_key(name) == key]) > 1:
            raise InputError(f'{table.name} has {len(same)} columns called "{same[0]}". Rename all but one.')
    number, place = 0, ""
    skipped: Counter[str] = Counter()
    examples: dict[str, list[str]] = defaultdict(list)
    try:
        with reading(table.name):
            for row in table.rows:
                place = row.place
                if row.skipped:
                    skipped[row.skipped] += 1
                    examples[row.skipped] += [place] * (skipped[row.skipped] <= _MOST_NAMED)
                else:
                    number += 1
                    yield _record(row, keys, str(number), table)
    except InputError as error:
        if not place:
            raise
        raise InputError(f"{error} Nothing after {place} was read.", error.problem.reason) from error
    else:
        if not number:
            tell(f"{Path(table.name).name} has no rows.")
    finally:
        for reason, count in skipped.items():
            places = some(examples[reason], count, _MOST_NAMED)
            tell(f"Skipped {count:,} of the rows of {Path(table.name).name} ({reason}): {places}.")


def _record(row: TableRow, keys: Mapping[str, list[str]], number: str, table: Table) -> Record:
    """A record with a problem keeps the fields that could be read, its id above all."""
    fields: dict[str, Any] = {}
    problem = row.problem
    for target, choices in keys.items():  # `text` comes before `spans`, which index it.
        key = next((key for key in choices if key in row.cells), choices[0])
        value = None if row.left_out and target in ("label", "sublabel", "spans") else row.cells.get(key)
        try:
            if target == "spans":
                utf16 = table.tool == "doccano"
                fields[target] = None if problem else parse_spans(value, fields["text"], maybe_utf16=utf16)
            else:
                text = _checked_text(one_label(value) if target in ("label", "sublabel") else value, key)
                fields[target] = text if target in ("text", "title") else text.strip()
        except InputError as error:
            problem = problem or error.problem
    id, where = fields.pop("id", "") or number, f"{table.name} {row.place}"
    return Record(id=id, where=where, problem=problem, left_out=row.left_out, **fields)


def _checked_text(value: object, key: str) -> str:
    if isinstance(value, list | dict):
        raise InputError(f'"{key}" holds a list or an object, not one value.')
    try:
        text = cell_text(value)
        text.encode()  # JSON can spell half of a surrogate pair, which no tokenizer accepts.
    except UnicodeError as error:
        raise InputError(f'"{key}" is not valid Unicode text.') from error
    if len(text) > limits.MAX_TEXT_CHARS:
        raise InputError(f'"{key}" has more than {limits.MAX_TEXT_CHARS:,} characters.', "oversized")
    return text


def cell_text(value: object) -> str:
    """A typed cell as a CSV file would spell it."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case datetime() if value.time() == time():  # A spreadsheet stores a date as its midnight.
            return str(value.date())
        case bytes():
            return value.decode()
    return str(value)
