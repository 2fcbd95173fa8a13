"""JSON, JSON Lines and Parquet: tables whose rows are objects, read a few at a time.

JSON has no header, so its columns are the keys that the first rows use. The items of an array are decoded by
the standard library. A strict streaming parser such as ijson would stop at the NaN that Python writes, and at
one bad byte, and could not name the line.
"""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO, TextIO

from sortgate.inputs import limits
from sortgate.inputs.exports import MARKS, flattened
from sortgate.inputs.files import open_text, read_lines, undecoded
from sortgate.inputs.records import Columns, InputError, Problem, check_limit, require, some
from sortgate.inputs.table import JsonValue, Table, TableRow, column_key, lacking, named_keys, text_keys

_ABSENT = object()


def open_jsonl(
    stream: BinaryIO, name: str, columns: Columns, min_header_rows: int = limits.HEADER_SEARCH_ROWS
) -> Table:
    return json_table(
        name, line_values(stream, name, columns.encoding), columns, "JSON Lines", min_header_rows
    )


def open_json(stream: BinaryIO, name: str, columns: Columns) -> Table:
    values = array_values(stream, name, columns.encoding)
    rows = (row for value in values for row in _unwrapped(value, name, columns))
    return json_table(name, rows, columns, "JSON", limits.HEADER_SEARCH_ROWS)


def _unwrapped(item: JsonValue, name: str, columns: Columns) -> Iterator[JsonValue]:
    """Yield an item's rows. A string is a text, and the first object may be a wrapper of the rows."""
    rows: list[object] | None = None
    match item.value:
        case str():
            item = item._replace(value={columns.text: item.value})
        case _ if not item.place.startswith("item 1 "):
            pass
        case {"columns": list() as names, "data": [list(), *_] as data}:
            rows = [dict(zip(map(str, names), row, strict=False)) for row in data]
        case dict() as value:
            text = _text_cell(value, columns)
            if isinstance(text, dict) and all(isinstance(cell, dict) for cell in value.values()):
                rows = [{key: cell.get(index) for key, cell in value.items()} for index in text]
            elif isinstance(text, list):
                fields = {key: c for key, c in value.items() if isinstance(c, list) and len(c) == len(text)}
                rows = [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
            elif text in (None, _ABSENT) and _text_cell(value.get("data"), columns) is _ABSENT:
                # Label Studio keeps one row's text under "data". Any other object may be a wrapper.
                lists = _lists_of_rows(value, columns)
                if len(lists) > 1:
                    raise InputError(
                        f'{name} has "{columns.text}" in several lists ({some(list(lists))}). Keep one.'
                    )
                rows = next(iter(lists.values()), None)
    if rows is None or item.problem:
        yield item
    else:
        yield from (JsonValue(f"item {number}", row, 0) for number, row in enumerate(rows, start=1))


def _lists_of_rows(wrapper: dict[str, object], columns: Columns) -> dict[str, list[object]]:
    """Return the outermost lists whose first object has a text, by key. A span that quotes one is no row."""
    here: dict[str, list[object]] = {}
    below: dict[str, list[object]] = {}
    for key, cell in wrapper.items():
        match cell:
            case [dict() as first, *_] if "start" not in first and _text_cell(first, columns) is not _ABSENT:
                here[key] = list(cell)
            case dict():
                below |= {f"{key}.{path}": rows for path, rows in _lists_of_rows(cell, columns).items()}
    return here or below


def _text_cell(value: object, columns: Columns) -> object:
    cells = (_cell_at(value, key) for key in text_keys(columns))
    return next((cell for cell in cells if cell is not _ABSENT), _ABSENT)


def _cell_at(value: object, path: str) -> object:
    """Return the cell under a key, or under a path such as "source.body" through nested objects."""
    if not isinstance(value, dict):
        return _ABSENT
    cells = {column_key(key): cell for key, cell in value.items()}
    first, _, rest = path.partition(".")
    return cells[path] if path in cells else _cell_at(cells.get(first), rest)


def _with_paths(item: JsonValue, paths: list[str]) -> JsonValue:
    """Give each nested cell that a column's name leads to a key of its own."""
    if not isinstance(item.value, dict):
        return item
    present = set(map(column_key, item.value))
    nested = {path: _cell_at(item.value, path) for path in paths if path not in present}
    return item._replace(
        value=item.value | {path: cell for path, cell in nested.items() if cell is not _ABSENT}
    )


def json_table(name: str, values: Iterator[JsonValue], columns: Columns, format: str, min_rows: int) -> Table:
    """Make a table whose header holds the keys of at least the first `min_rows` objects."""
    values, tool, annotated = flattened(values, columns)
    if paths := [key for key in named_keys(columns) if "." in key]:
        values = (_with_paths(item, paths) for item in values)
    if columns.labelled:  # An export may start with many rows that have no annotation.
        min_rows = limits.KEY_SEARCH_ROWS
    header: dict[str, str] = {}
    head, chars = [], 0
    for item in islice(values, limits.KEY_SEARCH_ROWS):
        head.append(_row(item, columns))
        if isinstance(item.value, dict):
            header = {column_key(column): column for column in item.value if column} | header
        chars += item.chars
        if chars > limits.KEY_SEARCH_CHARS or (len(head) >= min_rows and not lacking(columns, header)):
            break
    if not head:
        header = {key: key for key in sorted(named_keys(columns))}  # No rows, so none lacks a column.
    elif not header and head[0].problem:
        raise InputError(
            f"{name} {head[0].place}: {head[0].problem.detail} "
            "Write one JSON object per line, or an array of them."
        )
    rows = chain(head, (_row(item, columns) for item in values))
    return Table(name, list(header.values()), rows, format, tool, annotated)


def _row(item: JsonValue, columns: Columns) -> TableRow:
    place, value, _, problem = item
    if not isinstance(value, dict):
        holds_rows = isinstance(value, list) and any(isinstance(each, dict) for each in value)
        problem = problem or Problem("unreadable", "The row is not a JSON object.", fails_run=holds_rows)
        return TableRow(place, problem=problem)
    keys = [column_key(column) for column in value]
    cells = dict(zip(keys, value.values(), strict=True))
    if not any(key in cells for key in text_keys(columns)):
        problem = problem or Problem("unreadable", f'The object has no "{columns.text}".')
    elif len(cells) < len(keys):
        used = named_keys(columns) | {column_key(columns.id or "id")}
        if twice := sorted(key for key in used if keys.count(key) > 1):
            problem = problem or Problem("unreadable", f'The object has more than one "{twice[0]}".')
    return TableRow(place, cells, problem, written=value)


_READ_CHARS = 1 << 16
_SPACE = re.compile(r"[\s\ufeff]*")
_LONGEST_CUT_TOKEN = 16
"""An error this near the end of what has been read may only be a word or an escape that is cut short."""


def line_values(
    stream: BinaryIO, name: str, encoding: str | None, first_line: int = 1
) -> Iterator[JsonValue]:
    for number, line in enumerate(read_lines(stream, name, encoding, first_line), start=first_line):
        if line.isspace():
            continue
        value, problem = None, undecoded(line, number, encoding)
        try:
            _check_values(line, "The line")
            value = json.loads(line.removeprefix("\ufeff"))  # Joined files keep their byte-order marks.
        except InputError as error:
            problem = error.problem
        except (ValueError, RecursionError) as error:
            fault = f"The line is not JSON ({getattr(error, 'msg', error)})."
            # Two objects on one line, as where files were joined, are two rows with one decision.
            problem = problem or Problem("unreadable", fault, fails_run="Extra data" in fault)
        yield JsonValue(f"line {number}", value, len(line), problem)


def array_values(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[JsonValue]:
    """Yield the items of an array. Arrays may follow each other, and so may objects that stand in none."""
    with open_text(stream, name, encoding) as text:
        cursor, number = _Cursor(text, name), 0
        while cursor.peek():
            inside = cursor.skip("[")
            while not (inside and cursor.skip("]")):
                number, line = number + 1, cursor.line
                value, source = cursor.value()
                problem = undecoded(source, line, encoding)
                yield JsonValue(f"item {number} (line {line})", value, len(source), problem)
                if not inside:
                    break
                if not cursor.skip(",") and cursor.peek() != "]":
                    raise cursor.fault("Expecting ',' or ']'", 0)


def is_cut_short(error: json.JSONDecodeError) -> bool:
    """Say whether the error may be only that the text ends too soon."""
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - _LONGEST_CUT_TOKEN


def _check_values(text: str, subject: str) -> None:
    if len(text) > limits.MAX_ROW_VALUES:
        check_limit(sum(map(text.count, ",[{")), limits.MAX_ROW_VALUES, "commas and brackets", subject)


class _Cursor:
    """A place in a text that is read only as far as it is needed."""

    def __init__(self, text: TextIO, name: str) -> None:
        self._text, self._name = text, name
        self._buffer, self._at, self.line = "", 0, 1
        self._decode = json.JSONDecoder().raw_decode

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read():
                return self._buffer[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        if self.peek() != character:
            return False
        self._at += 1
        self.peek()
        return True

    def value(self) -> tuple[object, str]:
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                below = error.doc.count("\n", self._at, error.pos)
                if not is_cut_short(error) or not self._read():
                    raise self.fault(error.msg, below) from error
            else:
                if end < len(self._buffer) or not self._read():
                    source = self._buffer[self._at : end]
                    self._advance(end)
                    return value, source

    def fault(self, cause: str, lines_below: int) -> InputError:
        return InputError(f"{self._name} line {self.line + lines_below} is not JSON ({cause}). Correct it.")

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read(self) -> bool:
        held, subject = len(self._buffer) - self._at, f"{self._name} line {self.line} starts a value that"
        check_limit(held, limits.MAX_LINE_CHARS, "characters", subject)
        if more := self._text.read(max(min(held // 2, limits.MAX_LINE_CHARS + 1 - held), _READ_CHARS)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
            _check_values(self._buffer, subject)
        return bool(more)


BATCH_ROWS = 256
BUFFER_BYTES = 1 << 20
_PAGE_ROWS = 1024
"""Writers close a page only after so many values, however long they are."""
_USUAL_COMPRESSION = 20
_LISTED_VALUE_BYTES = 200


def open_parquet(stream: BinaryIO, name: str, columns: Columns) -> Table:
    # Unbuffered, pyarrow loads a whole row group, which is often the whole file.
    file = require("pyarrow.parquet", "Parquet").ParquetFile(
        stream, buffer_size=BUFFER_BYTES, pre_buffer=False
    )
    header = file.schema_arrow.names
    used = named_keys(columns) | (MARKS if columns.labelled else {"id"})
    names = [column for column in header if column_key(column) in used]
    return Table(name, header, _parquet_rows(file, name, names), "Parquet")


def _parquet_rows(file: Any, name: str, names: list[str]) -> Iterator[TableRow]:
    classes = _class_names(file.schema_arrow.metadata or {})
    sizes = [_batch_rows(file.metadata.row_group(i), name, names) for i in range(file.num_row_groups)]
    batches = (
        batch
        for group, size in enumerate(sizes)
        for batch in file.iter_batches(size, [group], columns=names, use_threads=False)
    )
    for number, row in enumerate((row for batch in batches for row in _batch_values(batch)), start=1):
        if row is None:
            detail = f"The row has more than {limits.MAX_LINE_CHARS:,} characters."
            yield TableRow(f"row {number}", problem=Problem("oversized", detail))
            continue
        for column in classes.keys() & row.keys():
            row[column] = classes[column].get(row[column], row[column])
        yield TableRow(f"row {number}", {column_key(column): value for column, value in row.items()})


def _batch_values(batch: Any) -> Iterator[dict[str, Any] | None]:
    """Yield each row, or None if it is too long: as Python strings it may take four times its bytes."""
    if batch.nbytes < limits.HEAD_CHARS:
        yield from batch.to_pylist()
        return
    for index in range(len(batch)):
        row = batch.take([index])
        yield None if row.nbytes > 3 * limits.MAX_LINE_CHARS else row.to_pylist()[0]


def _batch_rows(group: Any, name: str, names: list[str]) -> int:
    """Return how many rows of a row group fit in memory together.

    A dictionary can repeat one value in every row, so a row may be as large as all its group's bytes.
    A page is unpacked whole, and the file does not say how large its pages are. So a group is refused if its
    rows are long on average, or if it is packed more tightly than text ever is.
    """
    chunks = [group.column(i) for i in range(group.num_columns)]
    chunks = [c for c in chunks if c.path_in_schema in names or c.path_in_schema.split(".")[0] in names]
    rows, size = max(group.num_rows, 1), sum(chunk.total_uncompressed_size for chunk in chunks)
    listed = sum(chunk.num_values - rows for chunk in chunks)
    tight = size > _USUAL_COMPRESSION * sum(chunk.total_compressed_size for chunk in chunks)
    page = size if tight else size * min(_PAGE_ROWS / rows, 1)
    if page > limits.MAX_PARQUET_PAGE_BYTES or listed / rows > limits.MAX_SENTENCE_TOKENS:
        raise InputError(
            f"{name} may have a page of more than {limits.MAX_PARQUET_PAGE_BYTES:,} bytes. "
            "Write it with a smaller row_group_size.",
            "oversized",
        )
    return min(max(limits.MAX_PARQUET_PAGE_BYTES // (size + _LISTED_VALUE_BYTES * listed + 1), 1), BATCH_ROWS)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Return the name of each integer in each ClassLabel column. -1 marks an unlabelled row."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features") or {}
    return {
        column: {-1: "", **dict(enumerate(feature["names"]))}
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
