"""Excel workbooks, and the checks that every Office file passes before it is unpacked."""

import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.grid import GridRow, grid_table
from sortgate.inputs.records import Columns, InputError, require
from sortgate.inputs.table import Table, cell_text

# Office wraps an encrypted file in the container of its older formats, in place of a zip archive.
COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def open_xlsx(stream: BinaryIO, name: str, columns: Columns) -> Table:
    """The one sheet that holds the text column."""
    openpyxl = require("openpyxl", "xlsx")
    check_package(stream, name, limits.MAX_XLSX_UNPACKED_BYTES)
    with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False).worksheets
    tables = [grid_table(sheet.title, _rows(sheet), columns, delimited=False) for sheet in sheets]
    holders = [table for table in tables if any(map(table.has, columns.names()["text"]))]
    if len(holders) > 1:
        raise InputError(
            f'{name} has a column "{columns.text}" on several sheets ({", ".join(t.name for t in holders)}). '
            "Keep one sheet, or save each as a file of its own."
        )
    # With no such sheet, the widest is the likeliest to be the data, and its columns go in the message.
    return replace(max(holders or tables, key=lambda table: len(table.header)), name=name)


def _rows(sheet: Any) -> Iterator[GridRow]:
    sheet.reset_dimensions()  # Some writers declare too small a sheet, and openpyxl would stop there.
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        yield number, [cell_text(value).replace("_x000D_", "\r") for value in values]  # Excel's escape.


def check_package(stream: BinaryIO, name: str, max_unpacked_bytes: int) -> None:
    if stream.read(len(COMPOUND_FILE_SIGNATURE)) == COMPOUND_FILE_SIGNATURE:
        raise InputError(
            f"{name} has a password, or is a renamed .doc or .xls file. Save it again with no password.",
            "encrypted",
        )
    with zipfile.ZipFile(stream) as package:  # zipfile never unpacks more than a member declares.
        if sum(member.file_size for member in package.infolist()) > max_unpacked_bytes:
            raise InputError(
                f"{name} unpacks to more than {max_unpacked_bytes:,} bytes. Split it.", "oversized"
            )
    stream.seek(0)
