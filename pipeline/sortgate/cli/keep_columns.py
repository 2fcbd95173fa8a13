"""`--keep-columns`: write each input row's own columns, followed by those of its decision or answer.

The rows are copied to a nameless temporary file first. So every column is known, and every fault is found,
before anything is paid for, and an edit to an input during a long run shifts no answer to another row.
"""

import base64
import csv
import io
import json
import math
import pickle
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

from sortgate.cli.common import say
from sortgate.cli.output import Cells, Chunks, Fields, csv_cell, whole_file
from sortgate.errors import SortgateError, needs
from sortgate.inputs import Columns
from sortgate.inputs.files import unpacked
from sortgate.inputs.formats import is_table, open_table
from sortgate.inputs.records import reading
from sortgate.inputs.table import Table, TableRow, check_header, column_key
from sortgate.runtime.columns import Writable, flat_cells, flat_columns, table_cells

PREFIX = "sortgate_"
"""It goes before an answer's column whose name the input has already."""
_PART_ROWS = 4096
_NUMBER = re.compile(r"\s*[+-][\d.,]+([eE][+-]?\d+)?%?\s*")
_JSON_TYPES: list[tuple[set[type], str]] = [({bool}, "bool"), ({int}, "int64"), ({float, int}, "float64")]

Part = Any
"""Some rows: a list of their cells by column, or a pyarrow RecordBatch from a Parquet file."""


@contextmanager
def own_rows(files: Iterable[Path], columns: Columns) -> Iterator["OwnRows"]:
    """Copy the rows of these tables. There is one for each record that the same files give."""
    with tempfile.TemporaryFile() as copy:
        rows = OwnRows(copy)
        for file in files:
            if file.name == "-" or file.is_fifo():
                raise SortgateError("--keep-columns does not read from a pipe. Save the table as a file.")
            if not file.exists():
                raise SortgateError(f"{file} does not exist. Check the path.")
            if not is_table(file, columns):
                raise SortgateError(
                    f"{file} is a document, and has no columns to keep. Leave out --keep-columns: "
                    "a document's id is its path."
                )
            rows.add(file, columns)
        yield rows


class OwnRows:
    def __init__(self, copy: IO[bytes]) -> None:
        self._copy, self._parts = copy, 0
        self._header: dict[str, str] = {}
        """Each column's name as its file spells it, by a name that no other column has."""
        self._schemas: list[Any] = []
        """Those of the Parquet files."""
        self._kinds: dict[str, set[type]] = defaultdict(set)
        """The types of the values that each column holds in the other files."""

    def add(self, file: Path, columns: Columns) -> None:
        with open_table(file, columns) as table, reading(str(file)):
            check_header(table, columns)
            is_parquet = table.format == "Parquet"
            for part in self._batches(file) if is_parquet else self._lists(table):
                pickle.dump(part, self._copy)
                self._parts += 1

    def write(self, output: Path | None, chunks: Chunks, fields: Fields) -> None:
        """Write the format that the suffix names, or JSON Lines to standard output."""
        if output is None:
            self._write_jsonl(sys.stdout.buffer, chunks, fields)
            return
        writers = {".jsonl": self._write_jsonl, ".csv": self._write_csv, ".parquet": self._write_parquet}
        with whole_file(output) as partial, partial.open("wb") as stream:
            writers[output.suffix.lower()](stream, chunks, fields)

    def _batches(self, file: Path) -> Iterator[Part]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with unpacked(file) as (stream, _):
            parquet = pq.ParquetFile(stream)
            schema, names = parquet.schema_arrow, self._enter(parquet.schema_arrow.names)
            self._schemas.append(pa.schema(map(pa.Field.with_name, schema, names), schema.metadata))
            for batch in parquet.iter_batches(_PART_ROWS):
                yield batch.rename_columns(names)

    def _lists(self, table: Table) -> Iterator[Part]:
        names = self._enter(table.header)
        rows = (self._cells(row, table.header, names) for row in table.rows if not row.skipped)
        while part := list(islice(rows, _PART_ROWS)):
            for name, value in chain.from_iterable(cells.items() for cells in part):
                is_huge = type(value) is int and abs(value) >= 2**63
                self._kinds[name].add(str if is_huge else type(value))
            yield part

    def _cells(self, row: TableRow, header: list[str], names: list[str]) -> Cells:
        if isinstance(row.written, Mapping):
            self._header |= {name: name for name in row.written if name not in self._header}
            return dict(row.written)
        if row.written is None:
            return {name: row.cells.get(column_key(spelt)) for name, spelt in zip(names, header, strict=True)}
        if any(cell.strip() for cell in row.written[len(header) :]):  # It is wider than the header.
            names = self._enter(header + [""] * (len(row.written) - len(header)))
        return dict(zip(names, row.written, strict=False))

    def _enter(self, header: Sequence[str]) -> list[str]:
        """Add a file's columns to the header. One with no name, or another's, is known by its position."""
        names: list[str] = []
        for position, spelt in enumerate(header, start=1):
            numbered = (f"{spelt or 'column'}_{number}" for number in count(position))
            is_distinct = spelt and spelt not in names
            names.append(spelt if is_distinct else next(n for n in numbered if n not in (*header, *names)))
            self._header.setdefault(names[-1], spelt)
        return names

    def _answer_names(self, columns: Iterable[str]) -> dict[str, str]:
        taken, names = {column_key(name) for name in self._header}, {}
        for column in columns:
            names[column] = column
            while names[column] in taken:
                names[column] = PREFIX + names[column]
        if renamed := [f'"{column}" is in "{name}"' for column, name in names.items() if name != column]:
            say(f"Your columns keep their names, so the result's {', and its '.join(renamed)}.")
        return names

    def _paired(self, chunks: Chunks) -> Iterator[tuple[Part, list[Writable]]]:
        results, changed = chain.from_iterable(chunks), "An input changed while it was read. Run it again."
        self._copy.seek(0)
        for _ in range(self._parts):
            part = pickle.load(self._copy)
            items = list(islice(results, len(part)))
            if len(items) < len(part):
                raise SortgateError(changed)
            yield part, items
        if next(results, None):
            raise SortgateError(changed)

    def _rows(self, chunks: Chunks) -> Iterator[tuple[Cells, Writable]]:
        for part, items in self._paired(chunks):
            yield from zip(part if isinstance(part, list) else _plain_rows(part), items, strict=True)

    def _write_jsonl(self, stream: IO[bytes], chunks: Chunks, fields: Fields) -> None:
        keys = ["fields" if field else name for name, field in fields.items()]
        names = self._answer_names(dict.fromkeys([*keys, "guess"]))
        for own, item in self._rows(chunks):
            answer = {names.get(name, name): value for name, value in item.to_dict().items()}
            stream.write(f"{json.dumps(own | answer, default=_spelt)}\n".encode())

    def _write_csv(self, stream: IO[bytes], chunks: Chunks, fields: Fields) -> None:
        names = self._answer_names(flat_columns(fields))
        with io.TextIOWrapper(stream, "utf-8", errors="replace", newline="") as text:
            writer = csv.writer(text)
            writer.writerow([*map(_own_csv_cell, self._header.values()), *names.values()])
            for own, item in self._rows(chunks):
                cells = flat_cells(item)
                answer = [csv_cell(cells.get(name)) for name in names]
                writer.writerow([*(_own_csv_cell(own.get(name)) for name in self._header), *answer])

    def _write_parquet(self, stream: IO[bytes], chunks: Chunks, fields: Fields) -> None:
        with needs("files", "Writing Parquet"):
            import pyarrow as pa
            import pyarrow.parquet as pq

            from sortgate.runtime.arrow import table_schema, to_table

        own, names = [*map(self._field, self._header)], self._answer_names(fields)
        added = table_schema(fields)
        metadata = self._schemas[0].metadata if self._is_one_parquet else None  # It has pandas's index.
        schema = pa.schema([*own, *(field.with_name(names[field.name]) for field in added)], metadata)
        with pq.ParquetWriter(stream, schema) as writer:
            for part, items in self._paired(chunks):
                answers = to_table([*map(table_cells, items)], added, fields)
                arrays = [_array(part, field) for field in own]
                writer.write_table(pa.table([*arrays, *answers.columns], schema=schema))

    @property
    def _is_one_parquet(self) -> bool:
        return len(self._schemas) == 1 and not self._kinds

    def _field(self, name: str) -> Any:
        """Return a column's field as its Parquet files have it, or with a type that holds all its values."""
        import pyarrow as pa

        fields = [schema.field(name) for schema in self._schemas if name in schema.names]
        if self._is_one_parquet:
            return fields[0]
        types = {field.type for field in fields} - {pa.null()}
        if kinds := self._kinds.get(name, set()) - {type(None)}:
            types.add(pa.type_for_alias(_alias(kinds)))
        if types == {pa.string(), pa.large_string()}:
            return pa.field(name, pa.large_string())
        if len(types) > 1:
            raise SortgateError(
                f'The column "{name}" is {" in one input and ".join(sorted(map(str, types)))} in another. '
                "Write .csv or .jsonl, or give one input at a time."
            )
        return pa.field(name, types.pop() if types else pa.string())


def _alias(kinds: Collection[type]) -> str:
    return next((alias for held, alias in _JSON_TYPES if held.issuperset(kinds)), "string")


def _array(part: Part, field: Any) -> Any:
    import pyarrow as pa

    if not isinstance(part, list):
        has_column = field.name in part.schema.names
        return part.column(field.name).cast(field.type) if has_column else pa.nulls(len(part), field.type)
    values = [cells.get(field.name) for cells in part]
    if field.type in (pa.string(), pa.large_string()):
        values = [None if value is None else _text(value).encode(errors="replace") for value in values]
    elif field.type == pa.float64():
        values = [None if value is None else float(value) for value in values]
    return pa.array(values, field.type)


def _plain_rows(batch: Any) -> list[Cells]:
    """Return a batch's rows as JSON can hold them. Arrow spells the times, since Python drops nanoseconds."""
    import pyarrow as pa

    def is_spelt(type: Any) -> bool:
        return bool(pa.types.is_temporal(type) or pa.types.is_decimal(type))

    columns = [column.cast(pa.string()) if is_spelt(column.type) else column for column in batch.columns]
    rows = pa.record_batch(columns, batch.schema.names).to_pylist()
    return [{name: None if _is_nan(value) else value for name, value in row.items()} for row in rows]


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _spelt(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _text(value: object) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=_spelt)
    return _spelt(value)


def _own_csv_cell(value: object) -> str:
    """A signed number is no formula, and stays a number."""
    text = "" if value is None else _text(value)
    return text if _NUMBER.fullmatch(text) else csv_cell(text)
