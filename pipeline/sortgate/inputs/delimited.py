"""CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from typing import BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.grid import GridRow, Header, find_header, grid_table, head_of
from sortgate.inputs.lines import read_lines, take, undecoded
from sortgate.inputs.records import Columns, InputError, Problem, check_limit
from sortgate.inputs.table import Table

SEPARATORS = ",;\t|"
_QUOTE_REMEDY = 'Put the whole cell in quotes, and double each quote inside it ("").'
_MOST_LINES_COMPARED = 1000
_NAME = re.compile(r" ?[^\W\d][\w.-]*")


def open_csv(stream: BinaryIO, name: str, columns: Columns, separators: str = SEPARATORS) -> Table:
    """Read with the separator that best explains the first rows. The earlier separator wins a tie."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARS))  # Process-wide: never lower it.
    lines, tried = read_lines(stream, name, columns.encoding), list[str]()

    def from_the_top() -> Iterator[str]:
        """`itertools.tee` would hold on to dozens of lines, however long, all through the file."""
        yield from tried
        for line in lines:
            tried.append(line)
            yield line

    best = max((_fit(from_the_top(), separator, columns) for separator in separators), key=_Fit.score)
    rows = _rows(chain(tried, lines), best.separator, name, columns.encoding, spaced=best.spaced)
    return grid_table(name, rows, columns, "TSV" if best.separator == "\t" else "CSV", delimited=True)


def open_tsv(stream: BinaryIO, name: str, columns: Columns) -> Table:
    return open_csv(stream, name, columns, separators="\t,;|")


def tabular_header(lines: list[str], columns: Columns) -> list[str] | None:
    """The header, if the first lines of a file are regular enough to be a table's."""
    best = max((_fit(iter(lines), s, columns) for s in SEPARATORS), key=_Fit.score)
    cells, body = best.header.cells, best.head[best.header.index + 1 :]
    regular = sum(len(row.cells) == len(cells) for row in body)
    alone = cells == [columns.text] and best.header.index == 0
    if best.header.matches and (len(cells) > 1 or alone) and regular > len(body) / 2:
        return cells
    if sum(bool(cell.strip()) for cell in cells) < 2:  # As in "Dear Sir,".
        return None
    if regular == len(body) > best.spaced and not best.header.index and all(map(_NAME.fullmatch, cells)):
        return cells
    # A letter's lines may all hold a comma, but with a space after it.
    prose = best.separator != "\t" and any(cell.startswith(" ") for cell in cells)
    return cells if not prose and regular >= max(0.9 * len(best.head) - 3, 2) else None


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
        return self.header.matches, sum(len(row.cells) == len(self.header.cells) > 1 for row in self.head)

    @property
    def spaced(self) -> bool:
        """In a file typed as "id, text, label", the space is part of the separator."""
        return {cell.startswith(" ") for cell in self.header.cells[1:]} == {True}


def _fit(lines: Iterator[str], separator: str, columns: Columns) -> _Fit:
    sample = (line[: limits.HEAD_CHARS] for line in take(lines, limits.HEAD_CHARS, len))
    head = []
    with suppress(_QuoteError):  # Expected of a wrong separator. The right one raises it again when read.
        for row in head_of(_rows(sample, separator)):
            head.append(row)
    return _Fit(separator, find_header(head, columns), head)


class _Source:
    """Feeds the CSV reader, and keeps the text of the row that it is reading."""

    def __init__(self, lines: Iterator[str], separator: str, name: str) -> None:
        self._lines, self._separator, self._name = lines, separator, name
        self.first_line, self._next_line = 1, 1
        self.start_row()

    def start_row(self) -> None:
        self.first_line, self._chars, self._values = self._next_line, 0, 0
        self._first, self._rest = "", io.StringIO(newline="")

    @property
    def text(self) -> str:
        return self._first + self._rest.getvalue()

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self._chars += len(line)
            self._values += line.count(self._separator)
            if self._chars > limits.MAX_LINE_CHARS or self._values > limits.MAX_ROW_VALUES:
                row = f"{self._name} line {self.first_line} has an unclosed quote, or a row that"
                check_limit(self._chars, limits.MAX_LINE_CHARS, "characters", row)
                check_limit(self._values, limits.MAX_ROW_VALUES, "separators", row)
            if self._next_line == self.first_line:
                self._first = line
            else:
                self._rest.write(line)
            self._next_line += 1
            yield line


def _rows(
    lines: Iterator[str], separator: str, name: str = "", encoding: str | None = None, spaced: bool = False
) -> Iterator[GridRow]:
    source = _Source(lines, separator, name)
    # Without `strict`, an unclosed quote swallows the rows below it in silence.
    reader = csv.reader(source, delimiter=separator, skipinitialspace=spaced, strict=True)
    last_blank: list[GridRow] = []  # Blank rows show as a gap in the numbers, unless no row follows.
    for number in count(1):
        source.start_row()
        first_line = source.first_line
        try:
            cells = next(reader)
        except StopIteration:
            yield from last_blank
            return
        except csv.Error as error:
            if separator != "\t" or reader.line_num > first_line:
                raise _QuoteError(
                    f"{name} row {number} (line {first_line}) has an unclosed or stray quote ({error}). "
                    f"{_QUOTE_REMEDY}"
                ) from error
            cells = source.text.rstrip("\r\n").split("\t")  # Much TSV is written with no quoting at all.
        text = source.text
        problem = undecoded(text, first_line, encoding)
        if reader.line_num > first_line and _swallows_rows(text, separator, len(cells)):
            detail = (
                f"A quote opens on line {first_line} and closes on line {reader.line_num}, but each line "
                f"looks like a row of its own. {_QUOTE_REMEDY} If it is one cell, save the table as .xlsx."
            )
            problem = Problem("unreadable", detail, fails_run=True)
        if (row := GridRow(number, cells, problem)).filled or (len(cells) == 1 and '"' in text):
            last_blank = []
            yield row
        elif len(cells) > 1:
            last_blank = [row]


def _swallows_rows(text: str, separator: str, width: int) -> bool:
    """Whether a cell over several lines is more likely two stray quotes, in a file that quotes nothing."""
    if width < 2 or text.count('"') != 2:
        return False
    lines = (line for line in io.StringIO(text[: limits.HEAD_CHARS], newline="") if line.strip())
    rows = [line.split(separator) for line in take(lines, _MOST_LINES_COMPARED, len)]
    whole = [cells for cells in rows if len(cells) == width and cells[0].strip()]
    if separator == "\t":
        return len(whole) > len(rows) / 2 and len(whole) > 1
    # Prose has commas too, so ask for more: ids that count up, or several lines with no space after a comma.
    ids = [int(id) for cells in rows if (id := cells[0]).isdecimal() and len(id) < 20]
    if len(ids) == len(rows) > 1 and ids == list(range(ids[0], ids[0] + len(ids))):
        return True
    return len(whole) == len(rows) > 2 and not any(c.startswith(" ") for cells in rows for c in cells[1:])
