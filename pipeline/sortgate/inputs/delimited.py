"""CSV and TSV."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice, tee
from typing import BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.grid import GridRow, Header, find_header, grid_table, non_blank
from sortgate.inputs.records import Columns, InputError
from sortgate.inputs.table import Table, read_lines


def open_csv(stream: BinaryIO, name: str, columns: Columns, separators: str = ",;\t|") -> Table:
    """Read with the separator that best explains the first rows. The earlier separator wins a tie."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARS))  # Process-wide: never lower it.
    lines, *trials = tee(read_lines(stream, name), 1 + len(separators))
    best = max((_fit(trial, s, columns) for s, trial in zip(separators, trials, strict=True)), key=_Fit.score)
    return grid_table(name, _rows(lines, best.separator, name, spaced=best.spaced), columns, delimited=True)


def open_tsv(stream: BinaryIO, name: str, columns: Columns) -> Table:
    return open_csv(stream, name, columns, separators="\t,;|")


class _QuoteError(InputError):
    pass


@dataclass(frozen=True)
class _Fit:
    """What one separator makes of the first rows."""

    separator: str
    header: Header
    head: list[GridRow]

    def score(self) -> tuple[int, int]:
        """How many named columns it finds, then how many rows it splits as it splits the header."""
        return self.header.matches, sum(len(cells) == len(self.header.cells) > 1 for _, cells in self.head)

    @property
    def spaced(self) -> bool:
        """In a file typed as "id, text, label", the space is part of the separator."""
        return {cell.startswith(" ") for cell in self.header.cells[1:]} == {True}


def _fit(lines: Iterator[str], separator: str, columns: Columns) -> _Fit:
    head = []
    with suppress(_QuoteError):  # Expected of a wrong separator. The right one raises it again when read.
        for row in islice(non_blank(_rows(lines, separator)), limits.HEADER_SEARCH_ROWS):
            head.append(row)
    return _Fit(separator, find_header(head, columns), head)


def _rows(lines: Iterator[str], separator: str, name: str = "", spaced: bool = False) -> Iterator[GridRow]:
    line = ""
    # Without `strict`, an unclosed quote swallows the rows below it in silence.
    reader = csv.reader(
        ((line := each) for each in lines), delimiter=separator, skipinitialspace=spaced, strict=True
    )
    for number in count(1):
        first_line = reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if separator != "\t" or reader.line_num > first_line:
                raise _QuoteError(
                    f"{name} row {number} (line {first_line}) has an unclosed or stray quote ({error}). "
                    'Put the whole cell in quotes, and double each quote inside it ("").'
                ) from error
            yield number, line.rstrip("\r\n").split("\t")  # Much TSV is written with no quoting at all.
