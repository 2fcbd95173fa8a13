"""Find the header in a grid of cells, as CSV and Excel give it, where a title may stand above the header."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from statistics import median_high
from typing import NamedTuple

from sortgate.inputs import limits
from sortgate.inputs.lines import take
from sortgate.inputs.records import Columns, InputError, Problem
from sortgate.inputs.table import Table, TableRow, column_key, named_keys, text_keys


class GridRow(NamedTuple):
    """A row that is not blank, with its number in a spreadsheet. An empty cell in quotes is not blank."""

    number: int
    cells: list[str]
    problem: Problem | None = None

    @property
    def filled(self) -> bool:
        return any(map(str.strip, self.cells))


@dataclass(frozen=True)
class Header:
    """`index` counts the rows of the head. `matches` is how many of the named columns the header holds."""

    index: int
    cells: list[str]
    matches: int


def head_of(rows: Iterable[GridRow]) -> Iterator[GridRow]:
    return take(rows, limits.HEADER_SEARCH_ROWS, lambda row: len(row.cells) + sum(map(len, row.cells)))


def find_header(head: list[GridRow], columns: Columns) -> Header:
    """Of the rows with only titles above them, the one that holds the most named columns.

    Titles have a single cell, fewer cells than the header, or a blank row below them. So a data row that
    happens to say "text" is not taken for the header of a table that lacks the column. Ties go to the first
    row of the usual width.
    """
    wanted = named_keys(columns)
    widths = [sum(bool(cell.strip()) for cell in row.cells) for row in head]
    candidates = [
        Header(index, row.cells, len(wanted.intersection(column_key(cell[:1000]) for cell in row.cells)))
        for index, row in enumerate(head)
        if row.filled
        and (
            all(above <= 1 or above < widths[index] for above in widths[:index])
            or head[index - 1].number < row.number - 1
        )
    ]
    if not candidates:
        return Header(len(head), [], 0)
    usual = median_high(filter(None, widths))
    # pandas leaves its index column unnamed, so a header may be narrower than its rows by that cell.
    return max(candidates, key=lambda c: (c.matches, widths[c.index] + (not c.cells[0]) >= usual))


def grid_table(
    name: str, rows: Iterator[GridRow], columns: Columns, format: str, *, delimited: bool
) -> Table:
    """In `delimited` text, unlike a sheet, one stray separator moves cells into the wrong columns."""
    head = list(head_of(rows))
    header = find_header(head, columns)
    top = head[header.index] if header.cells else GridRow(0, [])
    if top.problem:
        raise InputError(f"{name} has a header that cannot be read. {top.problem.detail}")
    keys = [column_key(cell[:1000]) for cell in header.cells]
    text_key = next((key for key in text_keys(columns) if key in keys), None)
    body = head[header.index + 1 :]
    # Some exports end every row but the header with a separator.
    max_cells = max(len(keys), min((len(row.cells) for row in body if row.filled), default=0))

    def table_row(row: GridRow) -> TableRow:
        place, cells = f"row {row.number}", row.cells
        if not row.filled and len(keys) > 1:
            return TableRow(place, skipped="blank")
        named = dict(zip(keys, chain(cells, repeat("")), strict=False))
        too_long = len(cells) > max_cells or any(map(str.strip, cells[len(keys) :]))
        if row.problem or not delimited or (text_key in keys[: len(cells)] and not too_long):
            return TableRow(place, named, row.problem)
        detail = (
            f"The header has {len(keys)} cells and this row has {len(cells)}. "
            "Put quotes around a cell that holds the separator or a line break."
        )
        return TableRow(place, named, Problem("unreadable", detail))

    def table_rows() -> Iterator[TableRow]:
        """In a sheet of one column, a gap between two rows is a row whose cell is empty."""
        above = top.number
        for row in chain(body, rows):
            for number in range(above + 1, row.number):
                cell = len(keys) == 1 and not delimited and above > top.number
                yield TableRow(f"row {number}", {keys[0]: ""}, skipped="" if cell else "blank")
            above = row.number
            yield table_row(row)

    return Table(name, [cell[:1000].strip() for cell in header.cells], table_rows(), format)
