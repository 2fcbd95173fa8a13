"""JSON Lines and JSON arrays. There is no header, so the columns are the keys that the first rows use."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.exports import flattened
from sortgate.inputs.json_values import JsonValue, array_values, line_values
from sortgate.inputs.records import Columns, InputError, Problem
from sortgate.inputs.table import Table, TableRow, column_key, lacking, named_keys, text_keys


def open_jsonl(
    stream: BinaryIO, name: str, columns: Columns, min_header_rows: int = limits.HEADER_SEARCH_ROWS
) -> Table:
    return _table(name, line_values(stream, name, columns.encoding), columns, "JSON Lines", min_header_rows)


def open_json(stream: BinaryIO, name: str, columns: Columns) -> Table:
    values = array_values(stream, name, columns.encoding)
    rows = (row for value in values for row in _unwrapped(value, columns))
    return _table(name, rows, columns, "JSON", limits.HEADER_SEARCH_ROWS)


def _unwrapped(item: JsonValue, columns: Columns) -> Iterator[JsonValue]:
    """A string is a text. An object that is no row may hold the rows, as an API or pandas wraps them."""
    rows: list[object] | None = None
    match item.value:
        case str():
            item = item._replace(value={columns.text: item.value})
        case _ if not item.place.startswith("item 1 "):
            pass
        case {"columns": list() as names, "data": [list(), *_] as data}:
            rows = [dict(zip(map(str, names), row, strict=False)) for row in data]
        case dict() as value:
            cells = {column_key(key): cell for key, cell in value.items()}
            text = next((cells[key] for key in text_keys(columns) if key in cells), None)
            lists = [c for c in value.values() if isinstance(c, list) and c and isinstance(c[0], dict)]
            if isinstance(text, dict) and all(isinstance(cell, dict) for cell in value.values()):
                rows = [{key: cell.get(index) for key, cell in value.items()} for index in text]
            elif isinstance(text, list):
                fields = {key: c for key, c in value.items() if isinstance(c, list) and len(c) == len(text)}
                rows = [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
            elif text is None and len(lists) == 1 and _has_text(lists[0][0], columns):
                rows = lists[0]
    if rows is None or item.problem:
        yield item
    else:
        yield from (JsonValue(f"item {number}", row, 0) for number, row in enumerate(rows, start=1))


def _has_text(value: dict[str, object], columns: Columns) -> bool:
    """As a span does, an annotation may quote its text."""
    return "start" not in value and any(column_key(key) in text_keys(columns) for key in value)


def _table(name: str, values: Iterator[JsonValue], columns: Columns, format: str, min_rows: int) -> Table:
    values, tool, annotated = flattened(values, columns)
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
        many = isinstance(value, list) and any(isinstance(each, dict) for each in value)
        return TableRow(
            place, problem=problem or Problem("unreadable", "The row is not a JSON object.", many)
        )
    keys = [column_key(column) for column in value]
    cells = dict(zip(keys, value.values(), strict=True))
    if not any(key in cells for key in text_keys(columns)):
        problem = problem or Problem("unreadable", f'The object has no "{columns.text}".')
    elif len(cells) < len(keys):
        used = named_keys(columns) | {column_key(columns.id or "id")}
        if twice := sorted(key for key in used if keys.count(key) > 1):
            problem = problem or Problem("unreadable", f'The object has more than one "{twice[0]}".')
    return TableRow(place, cells, problem)
