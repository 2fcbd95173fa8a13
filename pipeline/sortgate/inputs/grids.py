"""Find the header in a grid of cells, as CSV and Excel give it, where a title may stand above the header.

CSV and TSV.

Excel workbooks, of which the one sheet that holds the text column is read.
"""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, repeat
from statistics import median_high
from typing import Any, BinaryIO, NamedTuple

from sortgate.inputs import limits
from sortgate.inputs.files import chunks, open_zip, read_lines, take, undecoded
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


_Sheets = Mapping[str, Callable[[], Iterable[Iterable[object]]]]
_REMEDY = "Split it, or save it as CSV, which has no such limit."
_UNREAD_PART = re.compile(
    r"xl/(calcChain|comments|(media|pivot\w+|drawings|charts|embeddings|externalLinks|model)/)|.*\.bin$"
)
_ITEM = re.compile(rb"<(?:\w+:)?(?:row|si)[ >/][^<]{0,1000}")
_STYLED_ROW = re.compile(rb" (?:ht|s|custom\w+|hidden|outlineLevel|collapsed|thick\w+)=")
# The bytes that openpyxl keeps for each: a row or shared string, a row's own style, and any other element.
_ITEM_BYTES, _STYLE_BYTES, _ELEMENT_BYTES = 160, 120, 1200


def open_xlsx(stream: BinaryIO, name: str, columns: Columns) -> Table:
    openpyxl = require("openpyxl", "xlsx")
    with open_zip(stream, name) as package:
        _check_size(package, name)
    with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)

    def values(sheet: Any) -> Iterable[Iterable[object]]:
        sheet.reset_dimensions()  # Some writers declare too small a sheet, and openpyxl would stop there.
        return sheet.iter_rows(values_only=True)

    return _data_sheet({sheet.title: partial(values, sheet) for sheet in book.worksheets}, name, columns)


def open_xls(stream: BinaryIO, name: str, columns: Columns) -> Table:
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
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def values(title: str) -> Iterable[Iterable[object]]:
        sheet = book.sheet_by_name(title)
        if book.on_demand:
            book.unload_sheet(title)
        return (map(value, row) for row in sheet.get_rows())

    return _data_sheet({title: partial(values, title) for title in book.sheet_names()}, name, columns)


def _data_sheet(sheets: _Sheets, name: str, columns: Columns) -> Table:
    def table(title: str) -> Table:
        return grid_table(name, _cells(sheets[title]()), columns, f'Excel, sheet "{title}"', delimited=False)

    headers = {title: replace(table(title), rows=()) for title in sheets}
    holders = [title for title, each in headers.items() if any(map(each.has, columns.names()["text"]))]
    if len(holders) > 1:
        raise InputError(
            f'{name} has a column "{columns.text}" on several sheets ({", ".join(holders)}). '
            "Keep one sheet, or save each as a file of its own."
        )
    # With no such sheet, the widest is the likeliest to be the data, and its columns go in the message.
    return table(max(holders or headers, key=lambda title: len(headers[title].header)))


def _cells(values: Iterable[Iterable[object]]) -> Iterator[GridRow]:
    for number, row in enumerate(values, start=1):
        cells = [cell_text(value).replace("_x000D_", "\r") for value in row]  # Excel's escape.
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield GridRow(number, cells)


def _check_size(package: zipfile.ZipFile, name: str) -> None:
    """openpyxl streams a sheet's cells, and keeps all else. Counting tags is far quicker than parsing."""
    parts = [part for part in package.infolist() if not _UNREAD_PART.match(part.filename)]
    if sum(part.file_size for part in parts) > limits.MAX_XLSX_UNPACKED_BYTES:
        raise InputError(
            f"{name} unpacks to more than {limits.MAX_XLSX_UNPACKED_BYTES:,} bytes. {_REMEDY}", "oversized"
        )
    held = 0
    for part in parts:
        strings = "sharedstrings" in part.filename.lower()
        loose = most_loose = 0  # Since the last row or string began: it is all held at once.
        with package.open(part) as stream:
            for chunk in chunks(stream):
                items = _ITEM.findall(chunk)
                held += _ITEM_BYTES * len(items) + _STYLE_BYTES * len(_STYLED_ROW.findall(b"".join(items)))
                # One emoji makes Python store every character of its string in four bytes.
                held += strings * len(chunk) * (1 if chunk.isascii() and b"&#" not in chunk else 4)
                tail = chunk.rpartition(items[-1])[2] if items else chunk
                loose = (0 if items else loose) + 12 * len(tail) + _ELEMENT_BYTES * tail.count(b"<")
                most_loose = max(most_loose, loose)
                if held + most_loose > limits.MAX_XLSX_HELD_BYTES:
                    raise InputError(
                        f"{name} has so many rows, strings or styles that it would take more than "
                        f"{limits.MAX_XLSX_HELD_BYTES:,} bytes of memory. {_REMEDY}",
                        "oversized",
                    )
        held += loose
