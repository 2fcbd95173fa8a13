"""Write decisions or answers to JSON Lines, CSV or Parquet, a chunk at a time."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from sortgate.errors import SortgateError, needs
from sortgate.schema import Schema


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
