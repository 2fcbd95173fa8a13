"""Excel workbooks, of which the one sheet that holds the text column is read."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.archives import chunks, open_zip
from sortgate.inputs.grid import GridRow, grid_table
from sortgate.inputs.records import Columns, InputError, check_limit, require
from sortgate.inputs.table import Table, cell_text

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
        return grid_table(name, _rows(sheets[title]()), columns, f'Excel, sheet "{title}"', delimited=False)

    headers = {title: replace(table(title), rows=()) for title in sheets}
    holders = [title for title, each in headers.items() if any(map(each.has, columns.names()["text"]))]
    if len(holders) > 1:
        raise InputError(
            f'{name} has a column "{columns.text}" on several sheets ({", ".join(holders)}). '
            "Keep one sheet, or save each as a file of its own."
        )
    # With no such sheet, the widest is the likeliest to be the data, and its columns go in the message.
    return table(max(holders or headers, key=lambda title: len(headers[title].header)))


def _rows(values: Iterable[Iterable[object]]) -> Iterator[GridRow]:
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
