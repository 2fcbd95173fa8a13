"""List Parquet and JSON Lines files on any fsspec storage, cut them into pieces, and read one piece."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import pyarrow.parquet as pq

from sortgate.errors import SortgateError
from sortgate.inputs import limits
from sortgate.inputs.objects import (
    BATCH_ROWS,
    BUFFER_BYTES,
    json_table,
    line_values,
    open_jsonl,
    open_parquet,
)
from sortgate.inputs.reader import COLUMN_REMEDY, DATASET_CARDS
from sortgate.inputs.records import (
    Columns,
    InputError,
    MissingColumnError,
    Record,
    Tell,
    codec,
    reading,
    some,
)
from sortgate.inputs.table import Table, TableRow, check_header, column_key, named_keys, records
from sortgate.storage import reach, without_login

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_SUFFIXES = (".parquet", *(name + end for name in (".jsonl", ".ndjson") for end in ("", *_COMPRESSIONS)))
_BUFFER_BYTES = 1 << 16


@dataclass(frozen=True)
class InputFile:
    filesystem: Any
    path: str
    size: int
    name: str
    """The path as the user would write it."""
    id_prefix: str

    @property
    def is_parquet(self) -> bool:
        return self.path.lower().endswith(".parquet")

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.path).suffix.lower())

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        with reading(self.name), self.filesystem.open(self.path, "rb", compression=self.compression) as raw:
            yield io.BufferedReader(raw, _BUFFER_BYTES)  # fsspec's own `readline` takes no limit.


def list_files(locations: Sequence[str], tell: Tell) -> list[InputFile]:
    """List the files in the order of plain `predict`, with the prefixes that it gives their ids."""
    files: dict[str, InputFile] = {}
    for location in locations:
        for file in _files_at(location, len(locations) > 1, tell):
            if not file.path.lower().endswith(_SUFFIXES):
                raise SortgateError(
                    f"{file.name} is not a .parquet or .jsonl file, and --engine ray reads no others. "
                    "Convert it, or leave it out."
                )
            if files.setdefault(file.name, file) is not file:
                raise SortgateError(f"{file.name} is among the inputs twice. Name it once.")
    return list(files.values())


def _files_at(location: str, one_of_several: bool, tell: Tell) -> list[InputFile]:
    name = without_login(location).rstrip("/") if "://" in location else Path(location).as_posix()
    with reach(location, "cannot be read") as (filesystem, root):
        if not filesystem.exists(root):
            raise SortgateError(f"{name} does not exist. Check the path.")
        if (root.lower().endswith(_SUFFIXES) and filesystem.isfile(root)) or not filesystem.isdir(root):
            prefix = f"{name}:" if one_of_several else ""
            return [InputFile(filesystem, root, filesystem.size(root) or 0, name, prefix)]
        skipped: list[str] = []
        prefix = f"{name}/" if one_of_several else ""
        files = [
            InputFile(filesystem, f"{root}/{below}", size, f"{name}/{below}", f"{prefix}{below}:")
            for below, size in _walk(filesystem, root, "", skipped)
        ]
    if skipped:
        tell(f"Skipped in {name} (hidden, or no data): {some(skipped)}.")
    if not files:
        raise SortgateError(f"{name} has no .parquet or .jsonl files. Check the path.")
    return files


def _walk(filesystem: Any, root: str, folder: str, skipped: list[str]) -> Iterator[tuple[str, int]]:
    """Yield each file's path below the root, and its size. fsspec's `find` hides what it cannot list."""
    here = f"{root}/{folder}".rstrip("/")
    entries = {entry["name"].rstrip("/"): entry for entry in filesystem.ls(here, detail=True)}
    entries.pop(here, None)  # An object store may list a folder within itself.
    for path, entry in sorted(entries.items()):
        name = path.rpartition("/")[2]
        entry = filesystem.info(path) if entry.get("islink") else entry
        is_mark = name.startswith("_") and not name.lower().endswith(_SUFFIXES)  # Such as Spark's _temporary.
        if name.startswith(".") or name in DATASET_CARDS or is_mark:
            skipped.append(folder + name)
        elif entry["type"] == "directory":
            yield from _walk(filesystem, root, f"{folder}{name}/", skipped)
        else:
            yield folder + name, entry["size"] or 0


_MOST_ROWS = 1_000_000
"""The most rows in a piece of Parquet, where a few bytes can stand for many rows."""


@dataclass(frozen=True)
class Piece:
    file: InputFile
    header: list[str]
    """The whole file's header, since the first rows of a piece of JSON Lines may lack a key."""
    rows: int | None = None
    """None for a file that cannot be cut, and is read whole."""
    rows_before: int = 0
    lines_before: int = 0
    start: int = 0
    end: int = 0
    """`start` and `end` are bytes of JSON Lines."""


def cut(file: InputFile, columns: Columns, piece_bytes: int) -> list[Piece]:
    """Cut a file into pieces. A missing column raises here, before any row is decided."""
    with file.open() as stream:
        if stream.peek(1).lstrip(b"\xef\xbb\xbf \r\n").startswith(b"["):
            raise InputError(f"{file.name} is a JSON array. For --engine ray, write one object per line.")
        table = (open_parquet if file.is_parquet else open_jsonl)(stream, file.name, columns)
        first = list(islice(table.rows, 1))
        try:
            check_header(table, columns)
        except MissingColumnError as error:
            raise InputError(f"{error} {COLUMN_REMEDY}") from error
    whole = Piece(file, table.header)
    with file.open() as stream:
        if file.is_parquet:
            rows = pq.read_metadata(stream).num_rows
            size = min(math.ceil(rows / math.ceil(max(file.size, 1) / piece_bytes)), _MOST_ROWS) or 1
            return [
                replace(whole, rows=min(size, rows - n), rows_before=n) for n in range(0, rows, size) or [0]
            ]
        if file.compression or codec(columns.encoding or "utf-8", stream.peek(3)) != "utf-8-sig":
            return [whole]
        # Every piece is read after the first row, so that must be an object.
        if not first or not first[0].cells:
            return [whole]
        return _cut_lines(stream, whole, piece_bytes) or [whole]


def _cut_lines(stream: BinaryIO, whole: Piece, piece_bytes: int) -> list[Piece]:
    """Cut JSON Lines, counting the lines, since a row without an id is given its number in the file."""
    pieces, start, lines_before, rows_before = [], 0, 0, 0
    while block := stream.read(piece_bytes) + stream.readline(limits.MAX_LINE_CHARS):
        if not block.endswith(b"\n") and stream.read(1):  # The reader of the whole file will judge this line.
            return []
        lines, rows = _count(block, at_start=not start)
        end = start + len(block)
        pieces.append(Piece(whole.file, whole.header, rows, rows_before, lines_before, start, end))
        start, lines_before, rows_before = end, lines_before + lines, rows_before + rows
    return pieces


def _count(block: bytes, at_start: bool) -> tuple[int, int]:
    """Count a block's lines, and those that are not blank."""
    text = io.TextIOWrapper(io.BytesIO(block), "utf-8-sig" if at_start else "utf-8", "replace", newline="")
    blank = list(map(str.isspace, text))
    return len(blank), blank.count(False)


def read_piece(piece: Piece, columns: Columns) -> Iterator[Record]:
    """Yield the records that plain `predict` gives for these rows. A fault that may reach others raises."""
    file, count = piece.file, 0
    with file.open() as stream:
        rows = (_parquet_rows if file.is_parquet else _json_rows)(stream, piece, columns)
        for record in records(
            Table(file.name, piece.header, rows), columns, lambda _: None, piece.rows_before
        ):
            if record.problem and record.problem.fails_run:
                raise InputError(record.fault)
            count += 1
            yield replace(record, id=file.id_prefix + record.id)
    if piece.rows not in (None, count):
        raise InputError(f"{file.name} changed while it was being read. Run the command again.")


def _parquet_rows(stream: BinaryIO, piece: Piece, columns: Columns) -> Iterator[TableRow]:
    """Yield a piece's rows. It may start inside a row group, since one group may be the whole file."""
    file = pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
    used = named_keys(columns) | {"id"}
    keys = {name: column_key(name) for name in piece.header if column_key(name) in used}
    first, last, at = piece.rows_before, piece.rows_before + (piece.rows or 0), 0
    for group in range(file.num_row_groups):
        size = file.metadata.row_group(group).num_rows
        if at + size <= first:
            at += size
            continue
        for batch in file.iter_batches(BATCH_ROWS, [group], columns=list(keys), use_threads=False):
            if at >= last:
                return
            if at + len(batch) > first:
                skip = max(first - at, 0)
                for number, row in enumerate(batch[skip : last - at].to_pylist(), start=at + skip + 1):
                    yield TableRow(f"row {number}", {keys[name]: cell for name, cell in row.items()})
            at += len(batch)


def _json_rows(stream: BinaryIO, piece: Piece, columns: Columns) -> Iterator[TableRow]:
    name = piece.file.name
    if piece.rows is None:
        yield from open_jsonl(stream, name, columns).rows
        return
    stream.seek(piece.start)
    block = stream.read(piece.end - piece.start)
    if piece.start == 0:
        yield from open_jsonl(io.BytesIO(block), name, columns).rows
        return
    # A labelling tool's export is known by the file's first row, so each piece is read after that row.
    stream.seek(0)
    first = list(islice(line_values(stream, name, columns.encoding), 1))
    # After a blank line, the piece's first bytes are not taken for the start of a file.
    values = line_values(io.BytesIO(b"\n" + block), name, columns.encoding, first_line=piece.lines_before)
    yield from islice(json_table(name, chain(first, values), columns, "JSON Lines", 1).rows, 1, None)
