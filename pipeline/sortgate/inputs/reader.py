"""The entry points: a path or standard input in, records out."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

from sortgate.inputs.delimited import open_csv
from sortgate.inputs.documents import read_documents, read_text_stream
from sortgate.inputs.exports import as_exported
from sortgate.inputs.folders import input_files, read_folder
from sortgate.inputs.formats import is_table, open_table
from sortgate.inputs.json_rows import open_jsonl
from sortgate.inputs.lines import read_lines, undecoded
from sortgate.inputs.records import (
    Columns,
    InputError,
    MissingColumnError,
    Record,
    Tell,
    reading,
    some,
    tell_stderr,
)
from sortgate.inputs.table import Table, TableRow, records
from sortgate.runtime.bundle import read_schema, training_columns

STDIN = "standard input"
COLUMN_REMEDY = "Rename the column, or name yours with an option such as --text-column."
StdinFormat = Literal["lines", "text", "jsonl", "csv"]


def read(path: Path, columns: Columns, tell: Tell = tell_stderr) -> Iterator[Record]:
    """One record per row of a table, per document, or per input below a folder. `tell` hears of the rest.

    A missing path raises at once. A fault in a table raises when the iteration reaches it.
    """
    _check_exists(path)
    if path.is_dir():
        return read_folder(path, columns, tell)
    if is_table(path, columns):
        return _read_table(path, columns, tell)
    return read_documents(path, str(path), columns.encoding)


def read_stdin(
    stream: BinaryIO, columns: Columns, format: StdinFormat, tell: Tell = tell_stderr
) -> Iterator[Record]:
    """`lines` gives one record per non-blank line, with the line number as its id; `text` gives just one."""
    with reading(STDIN):
        if format == "text":
            yield read_text_stream(stream, STDIN, columns.encoding)
        elif format == "lines":
            rows = (
                TableRow(f"line {n}", {"id": n, "text": s.rstrip("\r\n")}, undecoded(s, n, columns.encoding))
                for n, s in enumerate(read_lines(stream, STDIN, columns.encoding), start=1)
                if s.strip()
            )
            yield from records(Table(STDIN, ["id", "text"], rows), Columns(), tell)
        elif format == "jsonl":  # The writer may be waiting for the answer to its first line.
            table = open_jsonl(stream, STDIN, columns, min_header_rows=1)
            yield from records(as_exported(table, columns), columns, tell)
        else:
            yield from records(as_exported(open_csv(stream, STDIN, columns), columns), columns, tell)


def column_names(path: Path) -> list[str] | None:
    """A table's header, or that of the first table in a folder of mostly tables. None for documents."""
    table = first_table(path, Columns())
    return [name for name in table.header if name] if table else None


def first_table(path: Path, columns: Columns, rows: int = 0) -> Table | None:
    """That table, with only its first rows. A file that is named alone may have any suffix and header."""
    _check_exists(path)
    files = list(input_files(path)) if path.is_dir() else [path]
    tables = [file for file in files if is_table(file, columns, any_header=file == path)]
    if not tables or len(tables) < len(files) / 2:
        return None
    with open_table(tables[0], columns) as table:
        return replace(table, rows=list(islice(table.rows, rows)))


def _read_table(path: Path, columns: Columns, tell: Tell) -> Iterator[Record]:
    with open_table(path, columns) as table:
        yield from records(table, columns, tell)


def _check_exists(path: Path) -> None:
    with reading(str(path)):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")


def bundle_columns(
    bundle: Path,
    given: Mapping[str, str | None],
    required: Collection[str] = ("text",),
    encoding: str | None = None,
) -> Columns:
    """Each field in `given` comes from the user's column, else training's, else one of the field's name.

    A title or a group that training did not have is not looked for.
    """
    trained = training_columns(bundle)
    guessed = {f for f, name in given.items() if not name and (f in trained or f not in ("title", "group"))}
    names = {f: name or trained.get(f, f) for f, name in given.items() if name or f in guessed}
    if given.get("title") and "title" not in trained:
        print("warning: --title-column has no effect: the model was trained without titles.", file=sys.stderr)
    optional = frozenset(guessed - set(required))
    return Columns(**names, guessed=frozenset(guessed), optional=optional, encoding=encoding)


def labelled_records(
    bundle: Path, data: Path, given: Mapping[str, str | None] | None = None, encoding: str | None = None
) -> Iterator[Record]:
    """With the fields that the bundle's kind of task is labelled by. `given` holds the column options."""
    truth = read_schema(bundle).columns
    names = {field: (given or {}).get(field) for field in ("text", "title", "group", *truth)}
    left_out = defaultdict(list)
    try:
        for record in read(data, bundle_columns(bundle, names, ("text", truth[0]), encoding)):
            if record.problem and record.problem.fails_run:  # A verdict on what is left could mislead.
                raise InputError(record.fault, record.problem.reason)
            if record.left_out:
                left_out[record.left_out].append(record.id)
            elif record.doubt:
                tell_stderr(f"{record.where}: {record.doubt}")
            yield record
    except MissingColumnError as error:
        raise InputError(f"{error} {COLUMN_REMEDY if given else 'Rename the column.'}") from error
    for reason, ids in left_out.items():
        tell_stderr(f"{len(ids):,} of the rows count as having no label ({reason}): {some(ids)}.")
