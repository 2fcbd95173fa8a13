"""Find the header in a grid of cells, as CSV and xlsx give it, where a title may stand above the header."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median_high

from sortgate.inputs import limits
from sortgate.inputs.records import Columns, Problem
from sortgate.inputs.table import Row, Table, column_key, named_keys

GridRow = tuple[int, list[str]]
"""The row's number in a spreadsheet, and its cells."""


@dataclass(frozen=True)
class Header:
    """`index` counts non-blank rows. `matches` is how many of the named columns the header holds."""

    index: int
    names: list[str]
    matches: int


def non_blank(rows: Iterator[GridRow]) -> Iterator[GridRow]:
    return (row for row in rows if any(map(str.strip, row[1])))


def find_header(head: list[list[str]], columns: Columns) -> Header:
    """Of the rows with only titles above them, the one that holds the most named columns.

    A title has a single cell, or fewer than the header. So a data row that happens to say "text" is not
    taken for the header of a table that lacks the column. Ties go to the first row of the usual width.
    """
    if not head:
        return Header(0, [], 0)
    wanted = named_keys(columns)
    widths = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    usual = median_high(widths)
    candidates = [
        Header(index, [cell.strip() for cell in cells], len(wanted & set(map(column_key, cells))))
        for index, cells in enumerate(head)
        if all(above == 1 or above < widths[index] for above in widths[:index])
    ]
    # pandas leaves its index column unnamed, so a header may be narrower than its rows by that cell.
    return max(candidates, key=lambda c: (c.matches, widths[c.index] + (not c.names[0]) >= usual))


def grid_table(name: str, rows: Iterator[GridRow], columns: Columns) -> Table:
    rows = non_blank(rows)
    head = list(islice(rows, limits.HEADER_SEARCH_ROWS))
    header = find_header([cells for _, cells in head], columns)
    keys = [column_key(column) for column in header.names]
    return Table(name, header.names, (_row(*row, keys) for row in chain(head[header.index + 1 :], rows)))


def _row(number: int, cells: list[str], keys: list[str]) -> Row:
    problem = None
    if any(map(str.strip, cells[len(keys) :])):
        problem = Problem(
            "unreadable",
            f"The row has {len(cells)} cells and the header has {len(keys)}. "
            "Name every column, and put quotes around a cell that holds the separator.",
        )
    return Row(f"row {number}", dict(zip(keys, cells, strict=False)), problem)
