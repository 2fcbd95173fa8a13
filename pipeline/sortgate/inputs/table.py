"""What every format of table shares: rows become records, and cells become texts, labels and spans."""

import ast
import json
import math
import re
import warnings
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from sortgate.inputs import limits
from sortgate.inputs.records import (
    FIELD,
    Columns,
    InputError,
    MissingColumnError,
    Problem,
    Record,
    Tell,
    check_limit,
    reading,
    some,
)
from sortgate.text import Span

_MOST_NAMED = 20
_TITLE_KEYS = {"subject", "title", "headline", "summary"}


class JsonValue(NamedTuple):
    """One item of a JSON file, before it becomes a row. `chars` is its length in the file."""

    place: str
    value: object
    chars: int
    problem: Problem | None = None


@dataclass(frozen=True)
class TableRow:
    """`place` is "row 12" or "line 12", as the user's editor counts. `cells` is keyed by `column_key`."""

    place: str
    cells: Mapping[str, object] = field(default_factory=dict)
    problem: Problem | None = None
    skipped: str = ""
    """Why it is no data row, and gives no record."""
    left_out: str = ""
    written: list[str] | Mapping[str, object] | None = None
    """A grid's cells in their order, or a JSON object under its own keys, with none merged or dropped."""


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
    """Return the key of every column that may be read."""
    return {column_key(name) for names in columns.names().values() for name in names}


def text_keys(columns: Columns) -> list[str]:
    return [column_key(name) for name in columns.names()["text"]]


def lacking(columns: Columns, header: Iterable[str]) -> list[tuple[str, ...]]:
    """Return the names of each required column that is not in the header."""
    keys = set(map(column_key, header))
    required = (names for target, names in columns.names().items() if target not in columns.optional)
    return [names for names in required if keys.isdisjoint(map(column_key, names))]


def check_header(table: Table, columns: Columns) -> None:
    if missing := lacking(columns, table.header):
        if not table.header:
            raise InputError(f"{table.name} is empty: it has no header row. Export it again.")
        wanted = " or ".join(f'"{name}"' for name in missing[0])
        found = ", ".join(column[:40] for column in table.header if column) or "nothing"
        raise MissingColumnError(f"{table.name} has no column {wanted} (found: {found}).")
    for key in chain(*_field_keys(columns).values()):
        same = [name for name in table.header if column_key(name) == key]
        if len(same) > 1:
            raise InputError(f'{table.name} has {len(same)} columns called "{same[0]}". Rename all but one.')


def _field_keys(columns: Columns) -> dict[str, list[str]]:
    names = {"id": ("id",), **columns.names()}
    return {target: list(map(column_key, names[target])) for target in names}


def records(table: Table, columns: Columns, tell: Tell, rows_before: int = 0) -> Iterator[Record]:
    """Yield a record for each data row, and tell of the rows that were skipped."""
    check_header(table, columns)
    keys = _field_keys(columns)
    number, textless, place = rows_before, 0, ""
    skipped: Counter[str] = Counter()
    examples: dict[str, list[str]] = defaultdict(list)
    try:
        with reading(table.name):
            for row in table.rows:
                place = row.place
                if row.skipped:
                    skipped[row.skipped] += 1
                    if skipped[row.skipped] <= _MOST_NAMED:
                        examples[row.skipped].append(place)
                else:
                    number += 1
                    record = _record(row, keys, str(number), table)
                    if not record.problem and not record.text.strip():
                        textless += 1
                    yield record
    except InputError as error:
        if not place:
            raise
        raise InputError(f"{error} Nothing after {place} was read.", error.problem.reason) from error
    else:
        if not number:
            tell(f"{Path(table.name).name} has no rows.")
        titles = [name for name in table.header if column_key(name) in _TITLE_KEYS - named_keys(columns)]
        if textless and titles:
            tell(
                f"{Path(table.name).name} has no text in {textless:,} of its rows, and its column "
                f'"{titles[0]}" is not read. Join it to the text column or, if the task uses titles, '
                "name it with --title-column."
            )
    finally:
        for reason, count in skipped.items():
            places = some(examples[reason], count, _MOST_NAMED)
            tell(f"Skipped {count:,} of the rows of {Path(table.name).name} ({reason}): {places}.")


def _record(row: TableRow, keys: Mapping[str, list[str]], number: str, table: Table) -> Record:
    """Make a row's record. One with a problem keeps the fields that could be read, such as its id."""
    fields: dict[str, Any] = {}
    problem = row.problem
    for target, choices in keys.items():  # `text` comes before `spans`, which index it.
        key = next((key for key in choices if key in row.cells), choices[0])
        value = None if row.left_out and target in ("label", "sublabel", "spans") else row.cells.get(key)
        try:
            if target.startswith(FIELD):
                cell = "" if row.left_out else field_cell(value, key)
                fields.setdefault("fields", {})[target.removeprefix(FIELD)] = cell
            elif target == "spans":
                utf16 = table.tool == "doccano"
                fields[target] = None if problem else parse_spans(value, fields["text"], maybe_utf16=utf16)
            else:
                text = _checked_text(one_label(value) if target in ("label", "sublabel") else value, key)
                fields[target] = text if target in ("text", "title") else text.strip()
        except InputError as error:
            problem = problem or error.problem
    id, where = fields.pop("id", "") or number, f"{table.name} {row.place}"
    return Record(id=id, where=where, problem=problem, left_out=row.left_out, **fields)


def field_cell(value: object, key: str) -> str | list[str]:
    """Return a cell's text, or its labels if it is a list or what a labelling tool wraps one in."""
    if holds_spans(value):
        raise InputError(f'"{key}" holds spans, which are a task of their own. Use --spans-column.')
    if isinstance(cell := _unspelt(value), list | tuple | dict):
        return [_checked_text(label, key).strip() for label in labels_in(cell)]
    return _checked_text(cell, key).strip()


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
    """Spell a typed cell as a CSV file would."""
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


ONE_LABEL = "A class is one label a row. For a multi-label task, name the column with --field."
_LABEL_KEYS = ("choices", "taxonomy", "label")
_SPELT_LABELS = re.compile(r"""\s*(\[\s*(["'{\]]|\d+\s*,)|\{\s*["']|\(\s*["'].*,.*\)\s*$)""")
_NUMPY_LIST = re.compile(r"\s*\[('[^']*'\s*)+\]\s*")
_SPELT_SPANS = re.compile(
    r"""\s*[\[(]\s*(array\()?([\[(]\s*[^,]+,[^,]+,|\{.*["'](start|begin|text["']\s*:))""", re.DOTALL
)


def structure(cell: object) -> object:
    """Parse a string of JSON, or of a Python literal as pandas writes it. Return any other cell as it is."""
    if not isinstance(cell, str):
        return cell
    check_limit(len(cell), limits.MAX_LIST_CHARS, "characters", "The list")
    for parse in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),  # About escapes that Python does not know.
        ):
            return parse(cell.strip())
    return cell


def holds_spans(cell: object) -> bool:
    """Say whether a cell has the shape of spans, so that faulty spans are not taken for a class."""
    match cell:
        case str():
            return bool(_SPELT_SPANS.match(cell[:1000]))
        case [[_, _, _, *_], *_]:
            return True
        case [dict() as first, *_]:
            return "text" in first or any(str(key).startswith(("start", "begin")) for key in first)
    return False


def one_label(cell: object) -> object:
    """Return a cell's one label, without the list or the object that a labelling tool wraps it in."""
    if holds_spans(cell):
        raise InputError("The label is a list of spans. For a tag task, name its column with --spans-column.")
    labels = labels_in(_unspelt(cell))
    if len(labels) > 1:
        raise InputError(f"The row has {len(labels)} labels. {ONE_LABEL}")
    return labels[0] if labels else None


def _unspelt(cell: object) -> object:
    """Return the list or the object that a cell spells in JSON, or as Python or NumPy print it."""
    if not isinstance(cell, str) or not _SPELT_LABELS.match(cell[:1000]):
        return cell
    if _NUMPY_LIST.fullmatch(cell) and (re.search(r"'\s+'", cell) or isinstance(structure(cell), str)):
        return re.findall(r"'([^']*)'", cell)
    return cell if "' '" in cell else structure(cell)  # Python would join the two strings.


def labels_in(cell: object, depth: int = 0) -> list[object]:
    match cell:
        case _ if depth > len(_LABEL_KEYS):
            return [cell]
        case list() | tuple():
            return [label for item in cell for label in labels_in(item, depth + 1)]
        case {"taxonomy": list() as paths}:
            return ["/".join(map(str, path)) if isinstance(path, list) else path for path in paths]
        case dict() if key := next((key for key in _LABEL_KEYS if key in cell), None):
            return labels_in(cell[key], depth + 1)
        case dict() if all(value in (0, 1) for value in cell.values()):  # spaCy's "cats".
            return [name for name, value in cell.items() if value]
    return [cell]


SHAPE = 'Spans must be a list of {"label", "start", "end"} objects or of [start, end, label] triples.'
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


class _RawSpan(NamedTuple):
    start: int
    end: int
    label: str
    quoted: object


def parse_spans(cell: object, text: str, maybe_utf16: bool = False) -> tuple[Span, ...] | None:
    """Return a cell's spans in reading order, or None if it is empty. `[]` says there is nothing to tag.

    A tool that runs in a browser may count an emoji as two. Offsets are recounted if that makes the spans
    match the text that they quote or, with `maybe_utf16`, the edges of words.
    """
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return None
    cell = structure(cell)
    if isinstance(cell, str):
        raise InputError(f"The spans are not JSON, nor a Python list. {SHAPE}")
    if cell is None:
        return None
    if not isinstance(cell, list | tuple):
        raise InputError(SHAPE)
    raw_spans = sorted(map(_raw_span, cell), key=lambda raw: raw.start)
    if (maybe_utf16 or all(raw.quoted for raw in raw_spans)) and not all(
        _fits(raw, text) for raw in raw_spans
    ):
        recounted = _from_utf16(raw_spans, text)
        raw_spans = recounted if all(_fits(raw, text) for raw in recounted) else raw_spans
    spans = [_span(raw, text) for raw in raw_spans]
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise InputError(f"Spans {first.start}-{first.end} and {second.start}-{second.end} overlap.")
    return tuple(spans)


def _raw_span(item: object) -> _RawSpan:
    match item:
        case {"start": start, "end": end, **rest} | {"start_offset": start, "end_offset": end, **rest}:
            label, quoted = rest.get("label", rest.get("labels")), rest.get("text")
        case [start, end, label]:
            quoted = None
        case _:
            raise InputError(SHAPE)
    start, end = _offset(start), _offset(end)
    if isinstance(label, list) and label:
        if len(label) > 1:
            raise InputError(f"Span {start}-{end} has {len(label)} labels, and a span takes one.")
        [label] = label
    if type(label) not in (str, int) or not str(label).strip():
        raise InputError(f"Span {start}-{end} has no label.")
    return _RawSpan(start, end, str(label).strip(), quoted)


def _span(raw: _RawSpan, text: str) -> Span:
    start, end, label, quoted = raw
    if not 0 <= start < end <= len(text):
        raise InputError(f"Span {start}-{end} is empty or lies outside the text's {len(text)} characters.")
    if quoted is not None and not _fits(raw, text):
        raise InputError(
            f'The "text" of span {start}-{end} is not what those offsets select. '
            "Offsets count Unicode code points from 0, and the end is exclusive."
        )
    return Span(label, start, end, text[start:end])


def _fits(raw: _RawSpan, text: str) -> bool:
    selected = text[raw.start : raw.end]
    if raw.quoted is not None:  # Label Studio spells out the line breaks in what it quotes.
        return raw.quoted in (selected, re.sub(r"[\r\n]", r"\\n", selected))
    cuts = (at > 0 and text[at - 1 : at + 1].isalnum() and at < len(text) for at in (raw.start, raw.end))
    return raw.end <= len(text) and selected == selected.strip() and not any(cuts)


def _from_utf16(raw_spans: list[_RawSpan], text: str) -> list[_RawSpan]:
    pairs = [match.start() + before for before, match in enumerate(_ASTRAL.finditer(text))]
    return [
        m._replace(start=m.start - bisect_left(pairs, m.start), end=m.end - bisect_left(pairs, m.end))
        for m in raw_spans
    ]


def _offset(value: object) -> int:
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise InputError(f"A span's start and end must be whole numbers. {SHAPE}")
