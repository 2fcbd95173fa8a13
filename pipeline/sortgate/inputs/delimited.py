"""CSV and TSV."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice, tee
from typing import BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.failures import InputError
from sortgate.inputs.grid import GridRow, find_header, grid_table, non_blank
from sortgate.inputs.lines import read_lines
from sortgate.inputs.records import Columns
from sortgate.inputs.table import Table


def open_csv(stream: BinaryIO, name: str, columns: Columns, separators: str = ",;\t|") -> Table:
    """Read with the separator that best explains the first rows. The earlier separator wins a tie."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARS))  # Process-wide: never lower it.
    lines, *trials = tee(read_lines(stream, name), 1 + len(separators))
    fits = {s: _fit(_rows(trial, s, name), columns) for s, trial in zip(separators, trials, strict=True)}
    return grid_table(name, _rows(lines, max(separators, key=fits.__getitem__), name), columns)


def open_tsv(stream: BinaryIO, name: str, columns: Columns) -> Table:
    return open_csv(stream, name, columns, separators="\t,;|")


class _QuoteError(InputError):
    pass


def _fit(rows: Iterator[GridRow], columns: Columns) -> tuple[int, int]:
    """How many named columns a separator finds, then how many rows it splits as it splits the header."""
    head = []
    with suppress(_QuoteError):  # Expected of a wrong separator. The right one raises it again when read.
        for _, cells in islice(non_blank(rows), limits.HEADER_SEARCH_ROWS):
            head.append(cells)
    header = find_header(head, columns)
    return header.matches, sum(len(cells) == len(header.names) > 1 for cells in head)


def _rows(lines: Iterator[str], separator: str, name: str) -> Iterator[GridRow]:
    line = ""
    # Without `strict`, an unclosed quote swallows the rows below it in silence.
    reader = csv.reader(((line := each) for each in lines), delimiter=separator, strict=True)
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
