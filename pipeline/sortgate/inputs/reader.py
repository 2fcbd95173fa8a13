"""The entry points: a path or standard input in, records out."""

import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Literal

from sortgate.inputs.delimited import open_csv
from sortgate.inputs.documents import read_document, read_text_stream
from sortgate.inputs.folders import input_files, read_folder
from sortgate.inputs.formats import is_table, open_table
from sortgate.inputs.jsonl import open_jsonl
from sortgate.inputs.records import Columns, InputError, MissingColumnError, Record, reading
from sortgate.inputs.table import Table, TableRow, read_lines, records
from sortgate.runtime.bundle import read_form, training_columns

STDIN = "standard input"
COLUMN_REMEDY = "Rename the column, or name yours with an option such as --text-column."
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


def bundle_columns(
    bundle: Path, given: Mapping[str, str | None], required: Collection[str] = ("text",)
) -> Columns:
    """Each field in `given` comes from the user's column, else training's, else one of the field's name.

    A title or a group that training did not have is not looked for.
    """
    trained = training_columns(bundle)
    guessed = {f for f, name in given.items() if not name and (f in trained or f not in ("title", "group"))}
    names = {f: name or trained.get(f, f) for f, name in given.items() if name or f in guessed}
    if given.get("title") and "title" not in trained:
        print("warning: --title-column has no effect: the model was trained without titles.", file=sys.stderr)
    return Columns(**names, guessed=frozenset(guessed), optional=frozenset(guessed - set(required)))


def labelled_records(
    bundle: Path, data: Path, given: Mapping[str, str | None] | None = None
) -> Iterator[Record]:
    """With the fields that the bundle's kind of task is labelled by. `given` holds the column options."""
    truth = read_form(bundle).labelled_by
    names = {field: (given or {}).get(field) for field in ("text", "title", "group", *truth)}
    try:
        yield from read(data, bundle_columns(bundle, names, required=("text", truth[0])))
    except MissingColumnError as error:
        raise InputError(f"{error} {COLUMN_REMEDY if given else 'Rename the column.'}") from error
