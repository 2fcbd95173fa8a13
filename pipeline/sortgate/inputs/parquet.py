"""Parquet, with the label names of a Hugging Face data set."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from sortgate.inputs.records import Columns, require
from sortgate.inputs.table import Table, TableRow, column_key, named_keys

BATCH_ROWS = 256
BUFFER_BYTES = 1 << 20


def open_parquet(stream: BinaryIO, name: str, columns: Columns) -> Table:
    # Unbuffered, pyarrow loads a whole row group, which is often the whole file.
    file = require("pyarrow.parquet", "Parquet").ParquetFile(
        stream, buffer_size=BUFFER_BYTES, pre_buffer=False
    )
    header = file.schema_arrow.names
    used = named_keys(columns) | {"id"}
    return Table(name, header, _rows(file, [column for column in header if column_key(column) in used]))


def _rows(file: Any, names: list[str]) -> Iterator[TableRow]:
    classes = _class_names(file.schema_arrow.metadata or {})
    batches = file.iter_batches(BATCH_ROWS, columns=names, use_threads=False)
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
        for name in classes.keys() & row.keys():
            row[name] = classes[name].get(row[name], row[name])
        yield TableRow(f"row {number}", {column_key(name): value for name, value in row.items()})


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """For each ClassLabel column, the name of each integer. -1 marks an unlabelled row."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features") or {}
    return {
        column: {-1: "", **dict(enumerate(feature["names"]))}
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
