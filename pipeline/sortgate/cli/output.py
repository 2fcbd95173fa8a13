"""Write decisions or answers a chunk at a time, as JSON Lines, CSV, Parquet or a terminal's table."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from sortgate.errors import SortgateError, needs, printable
from sortgate.runtime.columns import ResultFields, Writable, flat_cells, flat_columns, table_cells
from sortgate.schema import UNKNOWN, Schema

Chunks = Iterable[Sequence[Writable]]
Fields = ResultFields
Cells = dict[str, Any]

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_ROW_GROUP_ROWS = 4096
_COLOURS = {"accept": "green", "gate": "green", "teacher": "blue"}


def write_jsonl(stream: BinaryIO, chunks: Chunks, fields: Fields) -> None:
    for chunk in chunks:
        stream.write("".join(f"{json.dumps(decision.to_dict())}\n" for decision in chunk).encode())
        stream.flush()


def write_csv(stream: BinaryIO, chunks: Chunks, fields: Fields, encoding: str = "utf-8") -> None:
    header = flat_columns(fields)
    with io.TextIOWrapper(stream, encoding, newline="") as text:
        writer = csv.DictWriter(text, header, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(_flat(decision) for chunk in chunks for decision in chunk)


def _flat(decision: Writable) -> Cells:
    return {name: csv_cell(value) for name, value in flat_cells(decision).items()}


def csv_cell(value: Any) -> Any:
    """Write a list as JSON, and put an apostrophe before what a spreadsheet would take for a formula."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_parquet(stream: BinaryIO, chunks: Chunks, fields: Fields) -> None:
    with needs("files", "Writing Parquet"):
        import pyarrow.parquet as pq

        from sortgate.runtime.arrow import table_schema, to_table

    schema = table_schema(fields)
    with pq.ParquetWriter(stream, schema) as writer:
        rows: list[dict[str, Any]] = []
        for chunk in chunks:
            rows += map(table_cells, chunk)
            if len(rows) >= _ROW_GROUP_ROWS:
                writer.write_table(to_table(rows, schema, fields))
                rows = []
        if rows:
            writer.write_table(to_table(rows, schema, fields))


_WRITERS: dict[str, Callable[[BinaryIO, Chunks, Fields], None]] = {
    ".jsonl": write_jsonl,
    ".csv": write_csv,
    ".parquet": write_parquet,
}


def write_file(path: Path, chunks: Chunks, fields: Fields) -> None:
    """Write the format that the suffix names. A bad name is refused before any chunk is computed."""
    check_suffix(path)
    with whole_file(path) as partial, partial.open("wb") as stream:
        _WRITERS[path.suffix.lower()](stream, chunks, fields)


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise SortgateError(f"--output {path} must end in one of {', '.join(_WRITERS)}.")


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` if nothing fails."""
    if path.is_dir():
        raise SortgateError(f"--output {path} is a folder. Name a file.")
    partial = path.with_name(f".{path.name}.{os.getpid()}")  # Hidden, so a folder's reader passes it by.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch()
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SortgateError(f"{path} cannot be written ({error.strerror}). Choose another place.") from error


def show_decisions(chunks: Chunks, schema: Schema) -> None:
    def confidence(cells: Cells) -> str:
        return f"{cells['confidence']:.3f}" if cells["confidence"] else ""

    _show_table(chunks, schema, "route", "confidence", confidence)


def show_answers(chunks: Chunks, schema: Schema) -> None:
    _show_table(chunks, schema, "source", "request", lambda cells: str(cells["request_id"]))


def _show_table(
    chunks: Chunks, schema: Schema, status: str, figure_name: str, figure: Callable[[Cells], str]
) -> None:
    """Print a table on a terminal. The widths are fixed, so that each chunk lines up with the last."""
    from rich.console import Console  # Imported late, since a piped run has no use for it.
    from rich.table import Column, Table
    from rich.text import Text

    console = Console()
    for number, chunk in enumerate(chunks):
        table = Table(
            Column("id", ratio=3, overflow="fold"),
            Column(status, width=8),
            Column("fields" if schema.named else schema.columns[0], ratio=5, overflow="fold"),
            Column(figure_name, width=10, justify="right"),
            Column("reasons", ratio=5, overflow="fold"),
            box=None,
            pad_edge=False,
            show_header=number == 0,
            width=min(console.width, 130),
        )
        for cells in (item.to_dict() for item in chunk):
            table.add_row(
                Text(printable(cells["id"])),
                Text(cells[status], _COLOURS.get(cells[status], "yellow")),
                Text(" / ").join(Text(*part) for part in _answer_parts(cells, schema)),
                figure(cells),
                Text(_reasons(cells)),
            )
        console.print(table)


def _answer_parts(cells: Cells, schema: Schema) -> Iterator[tuple[str, str]]:
    """Yield the words and style of each column that has a value. A guess that no gate accepted is dimmed."""
    if schema.named:
        given, guessed = cells.get("fields"), cells.get("guess", {}).get("fields")
        if given or guessed:
            yield (
                (printable(schema.show(given, "")), "")
                if given
                else (printable(f"{schema.show(guessed, '')}?"), "dim")
            )
        return
    for column in schema.columns:
        value, guess = cells.get(column), cells.get("guess", {}).get(column)
        if isinstance(value, list):
            yield "\n".join(printable(f"{item['label']}: {item['text']}") for item in value), ""
        elif value and value != UNKNOWN:
            yield printable(value), ""
        elif guess:
            yield printable(f"{guess}?"), "dim"


def _reasons(cells: Cells) -> str:
    reasons = ", ".join(cells["reasons"])
    if not cells.get("detail") or reasons == "bundle_unavailable":  # That detail has been printed once.
        return reasons
    return f"{reasons}: {printable(cells['detail'])}"
