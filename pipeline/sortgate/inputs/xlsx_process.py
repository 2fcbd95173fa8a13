"""The program in which calamine reads an xlsx workbook, under a limit on memory.

calamine loads a sheet whole: every cell of the rectangle that it spans, with a copy of each shared string. So
a small file can ask for gigabytes, and a failed allocation ends the process. Only Linux enforces the limit.

    python xlsx_process.py MAX_BYTES MAX_ROWS [SHEET] < WORKBOOK

For each row that is not blank, it writes a pickle of the sheet's title, the row's number and its values.
"""

import io
import pickle
import re
import sys
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

_LONG_INTEGER = re.compile(rb'<c((?: [rs]="\w+")*)(?: t="n")?((?: [rs]="\w+")*)>(?=<v>-?\d{16,}</v>)')


def with_exact_integers(workbook: io.BytesIO) -> io.BytesIO:
    """Mark long integers, such as ids, as text. calamine would round them to floats."""
    with zipfile.ZipFile(workbook) as source:
        sheets = [name for name in source.namelist() if "sheet" in name.lower()]
        if any(_LONG_INTEGER.search(block) for name in sheets for block in blocks(source, name)):
            workbook = io.BytesIO()
            with zipfile.ZipFile(workbook, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
                for name in source.namelist():
                    with copy.open(name, "w") as part:
                        for block in blocks(source, name):
                            part.write(_LONG_INTEGER.sub(rb'<c\1\2 t="str">', block))
    workbook.seek(0)
    return workbook


def blocks(source: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Yield a part's bytes in blocks that do not cut a cell in two."""
    rest = b""
    with source.open(name) as part:
        while chunk := part.read(1 << 20):
            block, end, rest = (rest + chunk).rpartition(b"</c>")
            if not end:  # There is no cell here, as in the shared strings.
                block, rest = rest[:-1000], rest[-1000:]
            yield block + end
    yield rest


def sheet_rows(book: Any, title: str) -> Iterator[tuple[str, int, list[Any]]]:
    sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    if sheet.start is None:
        return
    margin = [""] * sheet.start[1]  # calamine leaves out the empty columns on the left.
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True), start=1):
        if any(not isinstance(cell, str) or cell.strip() for cell in row):
            yield (
                title,
                number,
                margin + [cell.value if isinstance(cell, CellError) else cell for cell in row],
            )


def main(max_bytes: int, max_rows: int, titles: list[str]) -> None:
    if sys.platform == "linux":
        import resource

        inherited = resource.getrlimit(resource.RLIMIT_DATA)[0]
        if inherited == resource.RLIM_INFINITY or inherited > max_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    book = CalamineWorkbook.from_filelike(with_exact_integers(io.BytesIO(sys.stdin.buffer.read())))
    worksheets = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    for title in titles or worksheets:
        for row in islice(sheet_rows(book, title), max_rows):
            pickle.dump(row, sys.stdout.buffer)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
