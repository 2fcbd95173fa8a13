"""The entry points: a path or standard input in, records out."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from sortgate.inputs.delimited import open_csv
from sortgate.inputs.documents import read_document, read_text_stream
from sortgate.inputs.failures import InputError, reading
from sortgate.inputs.folders import input_files, read_folder
from sortgate.inputs.formats import is_table, open_table
from sortgate.inputs.jsonl import open_jsonl
from sortgate.inputs.lines import read_lines
from sortgate.inputs.records import Columns, Record
from sortgate.inputs.table import Table, TableRow, records

STDIN = "standard input"
StdinFormat = Literal["lines", "text", "jsonl", "csv"]


def read(path: Path, columns: Columns) -> Iterator[Record]:
    """One record per row of a table, per document, or per input below a folder.

    A missing path raises at once. A fault in a table raises when the iteration reaches it.
    """
    _check_exists(path)
    if path.is_dir():
        return read_folder(path, columns)
    if is_table(path):
        return _read_table(path, columns)
    return iter([read_document(path, str(path))])


def read_stdin(stream: BinaryIO, columns: Columns, format: StdinFormat) -> Iterator[Record]:
    """`lines` gives one record per non-blank line, with the line number as its id; `text` gives just one."""
    with reading(STDIN):
        if format == "text":
            yield read_text_stream(stream, STDIN)
        elif format == "lines":
            lines = enumerate(read_lines(stream, STDIN), start=1)
            rows = (TableRow(f"line {n}", {"id": n, "text": s.rstrip("\r\n")}) for n, s in lines if s.strip())
            yield from records(Table(STDIN, ["id", "text"], rows), Columns())
        elif format == "jsonl":  # The writer may be waiting for the answer to its first line.
            yield from records(open_jsonl(stream, STDIN, columns, min_header_rows=1), columns)
        else:
            yield from records(open_csv(stream, STDIN, columns), columns)


def column_names(path: Path) -> list[str] | None:
    """A table's header, or that of the first table in a folder of mostly tables. None for documents."""
    _check_exists(path)
    files = list(input_files(path)) if path.is_dir() else [path]
    tables = [file for file in files if is_table(file)]
    if not tables or len(tables) < len(files) / 2:
        return None
    with open_table(tables[0], Columns()) as table:
        return [name for name in table.header if name]


def _read_table(path: Path, columns: Columns) -> Iterator[Record]:
    with open_table(path, columns) as table:
        yield from records(table, columns)


def _check_exists(path: Path) -> None:
    with reading(str(path)):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
