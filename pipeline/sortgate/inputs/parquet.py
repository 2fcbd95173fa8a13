"""Parquet, with the label names of a Hugging Face data set."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.exports import MARKS
from sortgate.inputs.records import Columns, InputError, Problem, require
from sortgate.inputs.table import Table, TableRow, column_key, named_keys

BATCH_ROWS = 256
BUFFER_BYTES = 1 << 20
_PAGE_ROWS = 1024
"""Writers close a page only after so many values, however long they are."""
_USUAL_COMPRESSION = 20
_LISTED_VALUE_BYTES = 200


def open_parquet(stream: BinaryIO, name: str, columns: Columns) -> Table:
    # Unbuffered, pyarrow loads a whole row group, which is often the whole file.
    file = require("pyarrow.parquet", "Parquet").ParquetFile(
        stream, buffer_size=BUFFER_BYTES, pre_buffer=False
    )
    header = file.schema_arrow.names
    used = named_keys(columns) | (MARKS if columns.labelled else {"id"})
    names = [column for column in header if column_key(column) in used]
    return Table(name, header, _rows(file, name, names), "Parquet")


def _rows(file: Any, name: str, names: list[str]) -> Iterator[TableRow]:
    classes = _class_names(file.schema_arrow.metadata or {})
    sizes = [_batch_rows(file.metadata.row_group(i), name, names) for i in range(file.num_row_groups)]
    batches = (
        batch
        for group, size in enumerate(sizes)
        for batch in file.iter_batches(size, [group], columns=names, use_threads=False)
    )
    for number, row in enumerate((row for batch in batches for row in _values(batch)), start=1):
        if row is None:
            detail = f"The row has more than {limits.MAX_LINE_CHARS:,} characters."
            yield TableRow(f"row {number}", problem=Problem("oversized", detail))
            continue
        for column in classes.keys() & row.keys():
            row[column] = classes[column].get(row[column], row[column])
        yield TableRow(f"row {number}", {column_key(column): value for column, value in row.items()})


def _values(batch: Any) -> Iterator[dict[str, Any] | None]:
    """None for a row that is too long to become Python strings, which may take four times its bytes."""
    if batch.nbytes < limits.HEAD_CHARS:
        yield from batch.to_pylist()
        return
    for index in range(len(batch)):
        row = batch.take([index])
        yield None if row.nbytes > 3 * limits.MAX_LINE_CHARS else row.to_pylist()[0]


def _batch_rows(group: Any, name: str, names: list[str]) -> int:
    """A dictionary can repeat one value in every row, so a row may be as large as all its group's bytes.

    A page is unpacked whole, and the file does not say how large its pages are. So a group is refused if its
    rows are long on average, or if it is packed more tightly than text ever is.
    """
    chunks = [group.column(i) for i in range(group.num_columns)]
    chunks = [c for c in chunks if c.path_in_schema in names or c.path_in_schema.split(".")[0] in names]
    rows, size = max(group.num_rows, 1), sum(chunk.total_uncompressed_size for chunk in chunks)
    listed = sum(chunk.num_values - rows for chunk in chunks)
    tight = size > _USUAL_COMPRESSION * sum(chunk.total_compressed_size for chunk in chunks)
    page = size if tight else size * min(_PAGE_ROWS / rows, 1)
    if page > limits.MAX_PARQUET_PAGE_BYTES or listed / rows > limits.MAX_SENTENCE_TOKENS:
        raise InputError(
            f"{name} may have a page of more than {limits.MAX_PARQUET_PAGE_BYTES:,} bytes. "
            "Write it with a smaller row_group_size.",
            "oversized",
        )
    return min(max(limits.MAX_PARQUET_PAGE_BYTES // (size + _LISTED_VALUE_BYTES * listed + 1), 1), BATCH_ROWS)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """For each ClassLabel column, the name of each integer. -1 marks an unlabelled row."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features") or {}
    return {
        column: {-1: "", **dict(enumerate(feature["names"]))}
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
