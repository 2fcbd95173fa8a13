"""JSON Lines. There is no header, so the columns are the keys that the first rows use."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.records import Columns, InputError, Problem
from sortgate.inputs.table import Table, TableRow, column_key, lacking, named_keys, read_lines, text_keys


def open_jsonl(
    stream: BinaryIO, name: str, columns: Columns, min_header_rows: int = limits.HEADER_SEARCH_ROWS
) -> Table:
    rows = _rows(read_lines(stream, name), columns)
    header: dict[str, str] = {}
    head = []
    for row, names in islice(rows, limits.KEY_SEARCH_ROWS):
        head.append(row)
        header = {column_key(column): column for column in names} | header
        if len(head) >= min_header_rows and not lacking(columns, header):
            break
    if not head:
        header = {key: key for key in sorted(named_keys(columns))}  # No rows, so none lacks a column.
    elif not header and head[0].problem:
        raise InputError(f"{name} {head[0].place}: {head[0].problem.detail} Write one JSON object per line.")
    return Table(name, list(header.values()), chain(head, (row for row, _ in rows)))


def _rows(lines: Iterator[str], columns: Columns) -> Iterator[tuple[TableRow, list[str]]]:
    """Each row, and its keys as it spells them."""
    texts, used = set(text_keys(columns)), named_keys(columns) | {column_key(columns.id or "id")}
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        place = f"line {number}"
        try:
            value = json.loads(line.removeprefix("\ufeff"))  # Joined files keep their byte-order marks.
        except (ValueError, RecursionError) as error:
            value, fault = None, f"The line is not JSON ({getattr(error, 'msg', error)})."
        else:
            fault = "The line is not a JSON object."
        if not isinstance(value, dict):
            yield TableRow(place, problem=Problem("unreadable", fault)), []
            continue
        keys = [column_key(column) for column in value]
        problem = None
        if texts.isdisjoint(keys):
            problem = Problem("unreadable", f'The object has no "{columns.text}".')
        elif twice := sorted(key for key in used if keys.count(key) > 1):
            problem = Problem("unreadable", f'The object has more than one "{twice[0]}".')
        yield TableRow(place, dict(zip(keys, value.values(), strict=True)), problem), list(value)
