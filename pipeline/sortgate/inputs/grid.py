"""Find the header in a grid of cells, as CSV and xlsx give it, where a title may stand above the header."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat, starmap
from statistics import median_high

from sortgate.inputs import limits
from sortgate.inputs.records import Columns, Problem
from sortgate.inputs.table import Table, TableRow, column_key, named_keys, text_keys

GridRow = tuple[int, list[str]]
"""The row's number in a spreadsheet, and its cells."""


@dataclass(frozen=True)
class Header:
    """`index` counts non-blank rows. `matches` is how many of the named columns the header holds."""

    index: int
    cells: list[str]
    matches: int


def non_blank(rows: Iterator[GridRow]) -> Iterator[GridRow]:
    return (row for row in rows if any(map(str.strip, row[1])))


def find_header(head: list[GridRow], columns: Columns) -> Header:
    """Of the rows with only titles above them, the one that holds the most named columns.

    Titles have a single cell, fewer cells than the header, or a blank row below them. So a data row that
    happens to say "text" is not taken for the header of a table that lacks the column. Ties go to the first
    row of the usual width.
    """
    if not head:
        return Header(0, [], 0)
    wanted = named_keys(columns)
    widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
    usual = median_high(widths)
    candidates = [
        Header(index, cells, len(wanted & set(map(column_key, cells))))
        for index, (number, cells) in enumerate(head)
        if all(above == 1 or above < widths[index] for above in widths[:index])
        or head[index - 1][0] < number - 1
    ]
    # pandas leaves its index column unnamed, so a header may be narrower than its rows by that cell.
    return max(candidates, key=lambda c: (c.matches, widths[c.index] + (not c.cells[0]) >= usual))


def grid_table(name: str, rows: Iterator[GridRow], columns: Columns, *, delimited: bool) -> Table:
    """In `delimited` text, unlike a sheet, one stray separator moves cells into the wrong columns."""
    rows = non_blank(rows)
    head = list(islice(rows, limits.HEADER_SEARCH_ROWS))
    header = find_header(head, columns)
    keys = [column_key(cell) for cell in header.cells]
    text_key = next((key for key in text_keys(columns) if key in keys), None)
    body = head[header.index + 1 :]
    # Some exports end every row but the header with a separator.
    max_cells = max(len(keys), min((len(cells) for _, cells in body), default=0))

    def row(number: int, cells: list[str]) -> TableRow:
        named = dict(zip(keys, chain(cells, repeat("")), strict=False))
        too_long = len(cells) > max_cells or any(map(str.strip, cells[len(keys) :]))
        if not delimited or (text_key in keys[: len(cells)] and not too_long):
            return TableRow(f"row {number}", named)
        detail = (
            f"The header has {len(keys)} cells and this row has {len(cells)}. "
            "Put quotes around a cell that holds the separator or a line break."
        )
        return TableRow(f"row {number}", named, Problem("unreadable", detail))

    return Table(name, [cell.strip() for cell in header.cells], starmap(row, chain(body, rows)))
