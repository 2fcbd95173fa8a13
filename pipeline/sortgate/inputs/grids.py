"""CSV, TSV and Excel: grids of cells, in which the header has to be found below any title."""

import csv
import io
import pickle
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count, groupby, islice, repeat, zip_longest
from pathlib import Path
from statistics import median_high
from typing import Any, BinaryIO, NamedTuple

from sortgate.inputs import limits
from sortgate.inputs.files import open_zip, read_lines, take, undecoded
from sortgate.inputs.records import Columns, InputError, Problem, check_limit, require
from sortgate.inputs.table import Table, TableRow, cell_text, column_key, named_keys, text_keys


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
    """Choose the row that holds the most named columns, of those with only titles above them.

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

    def is_wide(header: Header) -> bool:
        unnamed = 0 if header.cells[0] else 1  # pandas leaves its index column unnamed.
        return widths[header.index] + unnamed >= usual

    return max(candidates, key=lambda header: (header.matches, is_wide(header)))


def grid_table(
    name: str, rows: Iterator[GridRow], columns: Columns, format: str, *, delimited: bool
) -> Table:
    """Name each row's cells by the header. In `delimited` text, a row of another width is a problem."""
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
        if _repeats(cells, top.cells):
            return TableRow(place, skipped="the header again")
        named = dict(zip(keys, chain(cells, repeat("")), strict=False))
        too_long = len(cells) > max_cells or any(map(str.strip, cells[len(keys) :]))
        if row.problem or not delimited or (text_key in keys[: len(cells)] and not too_long):
            return TableRow(place, named, row.problem, written=cells)
        detail = (
            f"The header has {len(keys)} cells and this row has {len(cells)}. "
            "Put quotes around a cell that holds the separator or a line break."
        )
        return TableRow(place, named, Problem("unreadable", detail), written=cells)

    def table_rows() -> Iterator[TableRow]:
        above = top.number
        for row in chain(body, rows):
            for number in range(above + 1, row.number):
                # In a sheet of one column, a gap between two rows is a row whose cell is empty.
                is_data = len(keys) == 1 and not delimited and above > top.number
                yield TableRow(f"row {number}", {keys[0]: ""}, skipped="" if is_data else "blank")
            above = row.number
            yield table_row(row)

    return Table(name, [cell[:1000].strip() for cell in header.cells], table_rows(), format)


SEPARATORS = ",;\t|"
_QUOTE_REMEDY = 'Put the whole cell in quotes, and double each quote inside it ("").'
_MOST_LINES_COMPARED = 1000
_SEP_LINE = re.compile(r'"?sep=([^\w"\r\n])"?\s*', re.IGNORECASE)
_NAME = re.compile(r" ?[^\W\d][\w.-]*")


def _repeats(cells: list[str], header: list[str]) -> bool:
    """Say whether a row is the header again, as where files were joined with their byte-order marks."""
    if len(header) == 1:  # Nothing else tells this row from a text, so it must be spelt the same.
        return [cell.lstrip("\ufeff") for cell in cells] == header
    pairs = zip_longest(cells, header, fillvalue="")
    return all(column_key(cell[:1000].strip('\ufeff"')) == column_key(name) for cell, name in pairs)


def open_csv(stream: BinaryIO, name: str, columns: Columns, separators: str = SEPARATORS) -> Table:
    """Read with the separator that a `sep=` line sets, or else the one that best fits the first rows."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARS))  # Process-wide: never lower it.
    lines = read_lines(stream, name, columns.encoding)
    tried = list(islice(lines, 1))
    if tried and (declared := _SEP_LINE.fullmatch(tried[0])):
        separators, tried = declared[1], ["\n"]  # A blank line in its place keeps the line numbers.

    def from_the_top() -> Iterator[str]:
        # `itertools.tee` would hold on to dozens of lines, however long, all through the file.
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
    """Return the header, if the first lines of a file are regular enough to be a table's."""
    best = max((_fit(iter(lines), s, columns) for s in SEPARATORS), key=_Fit.score)
    cells, body = best.header.cells, best.head[best.header.index + 1 :]
    regular = sum(len(row.cells) == len(cells) for row in body)
    alone = cells == [columns.text] and best.header.index == 0
    if best.header.matches and (len(cells) > 1 or alone) and regular > len(body) / 2:
        return cells
    if sum(bool(cell.strip()) for cell in cells) < 2:  # As in "Dear Sir,".
        return None
    has_rows = len(body) >= (2 if best.spaced else 1)
    if has_rows and regular == len(body) and best.header.index == 0 and all(map(_NAME.fullmatch, cells)):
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
        """Count the named columns that it finds, then the rows that have as many cells as the header."""
        return self.header.matches, sum(len(row.cells) == len(self.header.cells) > 1 for row in self.head)

    @property
    def spaced(self) -> bool:
        """Say whether a space is part of the separator, as in "id, text, label"."""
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
        row = GridRow(number, cells, problem)
        if row.filled or (len(cells) == 1 and '"' in text):
            last_blank = []
            yield row
        elif len(cells) > 1:
            last_blank = [row]


def _swallows_rows(text: str, separator: str, width: int) -> bool:
    """Say whether a cell over several lines is more likely to be rows between two stray quotes."""
    if width < 2 or text.count('"') != 2:
        return False
    lines = (line for line in io.StringIO(text[: limits.HEAD_CHARS], newline="") if line.strip())
    rows = [line.split(separator) for line in take(lines, _MOST_LINES_COMPARED, len)]
    whole = [cells for cells in rows if len(cells) == width and cells[0].strip()]
    if separator == "\t":
        return len(whole) > len(rows) / 2 and len(whole) > 1
    # Prose has commas too, so ask for more: ids that count up, or several lines with no space after a comma.
    ids = [int(first) for first, *_ in rows if first.isdecimal() and len(first) < 20]
    if len(ids) == len(rows) > 1 and ids == list(range(ids[0], ids[0] + len(ids))):
        return True
    return len(whole) == len(rows) > 2 and not any(c.startswith(" ") for cells in rows for c in cells[1:])


_SheetRow = tuple[str, int, list[object]]
"""A sheet's title, the number of a row in it, and that row's values."""
_XLSX_REMEDY = "Split it, or save it as CSV, which has no such limit."


def open_xlsx(stream: BinaryIO, name: str, columns: Columns) -> Table:
    require("python_calamine", "xlsx")
    with open_zip(stream, name) as package:
        parts = [part for part in package.infolist() if re.search("(?i)sheet|sharedStrings", part.filename)]
    if sum(part.file_size for part in parts) > limits.MAX_XLSX_UNPACKED_BYTES:
        raise InputError(
            f"{name} unpacks to more than {limits.MAX_XLSX_UNPACKED_BYTES:,} bytes. {_XLSX_REMEDY}",
            "oversized",
        )
    title = _data_sheet(_xlsx_rows(stream, name, limits.HEADER_SEARCH_ROWS), name, columns)
    return _sheet_table(title, _xlsx_rows(stream, name, sys.maxsize, title), name, columns)


def _xlsx_rows(stream: BinaryIO, name: str, most: int, *titles: str) -> Iterator[_SheetRow]:
    """Yield the first rows of the named sheets, or of every sheet, as xlsx_process.py reads them."""
    program = str(Path(__file__).with_name("xlsx_process.py"))
    command = [sys.executable, "-P", program, str(limits.MAX_XLSX_MEMORY_BYTES), str(most), *titles]
    child: Any = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    with child:
        stream.seek(0)
        with suppress(BrokenPipeError), child.stdin:  # If it has failed, its own error says why.
            shutil.copyfileobj(stream, child.stdin)
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                yield pickle.load(child.stdout)
        child.stdout.close()
        said = child.stderr.read().decode(errors="replace").strip()
    if child.returncode and re.search("MemoryError|memory allocation|Cell limit", said):
        raise InputError(
            f"{name} would take more than {limits.MAX_XLSX_MEMORY_BYTES:,} bytes of memory, counting the "
            "empty cells up to a sheet's last row and column. Clear any stray cell far from the rest. "
            f"{_XLSX_REMEDY}",
            "oversized",
        )
    if child.returncode:
        raise RuntimeError(said.splitlines()[-1] if said else f"exit status {child.returncode}")


def open_xls(stream: BinaryIO, name: str, columns: Columns) -> Table:
    """Read with xlrd, since calamine refuses the bare BIFF streams that many old programs export."""
    xlrd = require("xlrd", "xls")
    data = stream.read(limits.MAX_XLS_BYTES + 1)
    check_limit(len(data), limits.MAX_XLS_BYTES, "bytes", name)
    try:  # Its remarks would go to standard output, among the decisions.
        book = xlrd.open_workbook(file_contents=data, logfile=io.StringIO(), ragged_rows=True, on_demand=True)
    except xlrd.XLRDError as error:
        if "encrypted" not in str(error):
            raise
        raise InputError(f"{name} has a password. Save it again with none.", "encrypted") from error

    def value(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_TEXT:
            return cell.value.replace("_x000D_", "\r")  # Left over from xlsx by a converter.
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def rows(title: str) -> Iterator[_SheetRow]:
        sheet = book.sheet_by_name(title)
        if book.on_demand:
            book.unload_sheet(title)
        for number, row in enumerate(sheet.get_rows(), start=1):
            yield title, number, [value(cell) for cell in row]

    title = _data_sheet(chain.from_iterable(map(rows, book.sheet_names())), name, columns)
    return _sheet_table(title, rows(title), name, columns)


def _data_sheet(rows: Iterable[_SheetRow], name: str, columns: Columns) -> str:
    """Return the title of the one sheet that has the text column."""
    headers = {
        title: replace(_sheet_table(title, sheet, name, columns), rows=())
        for title, sheet in groupby(rows, key=lambda row: row[0])
    }
    if not headers:
        raise InputError(f"{name} is empty: it has no header row. Export it again.")
    holders = [title for title, each in headers.items() if any(map(each.has, columns.names()["text"]))]
    if len(holders) > 1:
        raise InputError(
            f'{name} has a column "{columns.text}" on several sheets ({", ".join(holders)}). '
            "Keep one sheet, or save each as a file of its own."
        )
    # With no such sheet, the widest is the likeliest to be the data, and its columns go in the message.
    return max(holders or headers, key=lambda title: len(headers[title].header))


def _sheet_table(title: str, rows: Iterable[_SheetRow], name: str, columns: Columns) -> Table:
    def grid_rows() -> Iterator[GridRow]:
        for _, number, values in rows:
            cells = [cell_text(value) for value in values]
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield GridRow(number, cells)

    return grid_table(name, grid_rows(), columns, f'Excel, sheet "{title}"', delimited=False)
