"""Write decisions or answers to JSON Lines, CSV or Parquet, a chunk at a time.

Decisions or answers as a table on a terminal. The columns are fixed, so that each chunk lines up.
"""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from sortgate.cli.common import printable
from sortgate.errors import SortgateError, needs
from sortgate.runtime.decision import UNKNOWN, Decision
from sortgate.schema import Schema
from sortgate.text import Span


class Writable(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


Chunks = Iterable[Sequence[Writable]]
Fields = Sequence[str]

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_ROW_GROUP_ROWS = 4096
_CSV_COLUMNS = {"guess": ["guess_label", "guess_sublabel", "guess_sublabel_confidence"], "read": []}


def decision_fields(schema: Schema) -> Fields:
    return ["id", "route", "confidence", *schema.decision_columns, "reasons", "detail"]


def answer_fields(schema: Schema) -> Fields:
    return ["id", "source", *schema.columns, "version", "reasons", "request_id", "detail"]


def write_jsonl(stream: BinaryIO, chunks: Chunks, fields: Fields) -> None:
    for chunk in chunks:
        stream.write("".join(f"{json.dumps(decision.to_dict())}\n" for decision in chunk).encode())
        stream.flush()


def write_csv(stream: BinaryIO, chunks: Chunks, fields: Fields) -> None:
    header = [column for field in fields for column in _CSV_COLUMNS.get(field, [field])]
    with io.TextIOWrapper(stream, "utf-8", newline="") as text:
        writer = csv.DictWriter(text, header, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(_flat(decision) for chunk in chunks for decision in chunk)


def _flat(decision: Writable) -> dict[str, Any]:
    cells = decision.to_dict()
    cells |= {f"guess_{name}": value for name, value in cells.get("guess", {}).items()}
    cells["spans"] = json.dumps(cells.get("spans", []), ensure_ascii=False)
    cells["reasons"] = " ".join(cells["reasons"])
    return {k: f"'{v}" if isinstance(v, str) and _FORMULA.match(v) else v for k, v in cells.items()}


def write_parquet(stream: BinaryIO, chunks: Chunks, fields: Fields) -> None:
    with needs("files", "Writing Parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq

        from sortgate.runtime.arrow import SCHEMA

    types = {field.name: field.type for field in SCHEMA} | {"version": pa.int64(), "request_id": pa.int64()}
    schema = pa.schema({field: types.get(field, pa.string()) for field in fields})
    with pq.ParquetWriter(stream, schema) as writer:
        rows: list[dict[str, Any]] = []
        for chunk in chunks:
            rows += (decision.to_dict() for decision in chunk)
            if len(rows) >= _ROW_GROUP_ROWS:
                writer.write_table(pa.Table.from_pylist(rows, schema))
                rows = []
        if rows:
            writer.write_table(pa.Table.from_pylist(rows, schema))


_WRITERS: dict[str, Callable[[BinaryIO, Chunks, Fields], None]] = {
    ".jsonl": write_jsonl,
    ".csv": write_csv,
    ".parquet": write_parquet,
}


def write_file(path: Path, chunks: Chunks, fields: Fields) -> None:
    """A fault in its name shows before any chunk is asked for."""
    if (writer := _WRITERS.get(path.suffix.lower())) is None:
        raise SortgateError(f"--output {path} must end in one of {', '.join(_WRITERS)}.")
    with whole_file(path) as partial, partial.open("wb") as stream:
        writer(stream, chunks, fields)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` if nothing fails."""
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


if TYPE_CHECKING:
    from sortgate.live.answer import Answer

_SOURCE_COLOURS = {"gate": "green", "teacher": "blue", "none": "yellow"}


def show_decisions(chunks: Iterable[list[Decision]], schema: Schema) -> None:
    console = Console()
    for number, chunk in enumerate(chunks):
        table = _table(console, "route", schema, "confidence", first=number == 0)
        for decision in chunk:
            table.add_row(
                Text(printable(decision.id)),
                Text(decision.route, "green" if decision.route == "accept" else "yellow"),
                _answer(decision),
                f"{decision.confidence:.3f}" if decision.confidence else "",
                Text(_reasons(decision)),
            )
        console.print(table)


def show_answers(chunks: Iterable[list["Answer"]], schema: Schema) -> None:
    console = Console()
    for number, chunk in enumerate(chunks):
        table = _table(console, "source", schema, "request", first=number == 0)
        for answer in chunk:
            names = " / ".join(name for name in (answer.label, answer.sublabel) if name != UNKNOWN)
            table.add_row(
                Text(printable(answer.id)),
                Text(answer.source, _SOURCE_COLOURS[answer.source]),
                Text(printable(names)) if answer.spans is None else _spans(answer.spans),
                str(answer.request_id),
                Text(_reasons(answer)),
            )
        console.print(table)


def _table(console: Console, who: str, schema: Schema, figure: str, first: bool) -> Table:
    return Table(
        Column("id", ratio=3, overflow="fold"),
        Column(who, width=8),
        Column(schema.decision_columns[0], ratio=5, overflow="fold"),
        Column(figure, width=10, justify="right"),
        Column("reasons", ratio=5, overflow="fold"),
        box=None,
        pad_edge=False,
        show_header=first,
        width=min(console.width, 130),
    )


def _spans(spans: Iterable[Span]) -> Text:
    return Text("\n".join(printable(f"{span.label}: {span.text}") for span in spans))


def _answer(decision: Decision) -> Text:
    """A guess that no gate accepted is dimmed, with a question mark."""
    if decision.spans is not None:
        return _spans(decision.spans)
    if (guess := decision.guess) is None:
        return Text()
    levels = ((decision.label, guess.label), (decision.sublabel, guess.sublabel))
    return Text(" / ").join(
        Text(printable(f"{name}?"), "dim") if accepted == UNKNOWN else Text(printable(name))
        for accepted, name in levels
        if name
    )


def _reasons(decision: "Decision | Answer") -> str:
    reasons = ", ".join(decision.reasons)
    said_already = decision.reasons == ("bundle_unavailable",)
    return f"{reasons}: {printable(decision.detail)}" if decision.detail and not said_already else reasons
