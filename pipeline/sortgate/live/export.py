"""The log as one Parquet file, and back again into an empty log on either database.

The file has a row for each request, with the columns that people read. All else rides in its metadata: the
other tables under one key, and the requests' other columns under one key for each row group.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import Connection, func, select

from sortgate.errors import SortgateError
from sortgate.inputs.records import reading
from sortgate.live import tables
from sortgate.live.accounting import digest
from sortgate.live.log import Log
from sortgate.live.tables import about, requests
from sortgate.live.task import LiveTask

_STEP_ROWS = 5000
_TABLES_KEY, _GROUP_KEY = "sortgate.tables", "sortgate.requests.{}"
_SHOWN = (
    "time", "question", "audit_rate", "audited", "trial", "version", "accepted", "confidence", "guess",
    "reasons", "call", "title", "text", "teacher", "answer", "truncated", "input_tokens", "output_tokens",
    "usd",
)  # fmt: skip
_KEYS = {column.name: column.key for column in requests.columns}
_HIDDEN = [key for name, key in _KEYS.items() if name not in _SHOWN]
"""They start with the id, by which a file whose rows were edited is noticed."""
_OTHER_TABLES = [table for table in tables.metadata.sorted_tables if table not in (requests, tables.leases)]
_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}
_SCHEMA = pa.schema(
    {"request_id": pa.int64(), "time": pa.timestamp("ms", "UTC")}
    | {name: _TYPES[requests.c[_KEYS[name]].type.python_type] for name in _SHOWN[1:]}
)

Rows = list[dict[str, Any]]
"""A table's rows, by the keys of its columns."""


def export(log: Log, path: Path) -> int:
    """Write the log as it is at one moment, while routing goes on, and return its number of requests."""
    count = 0
    with log.read() as connection, pq.ParquetWriter(path, _SCHEMA, compression="zstd") as writer:
        connection.exec_driver_sql(
            "BEGIN" if log.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        others = {table.name: _read(connection, select(table), table) for table in _OTHER_TABLES}
        for group, rows in enumerate(_steps(connection)):
            shown = {name: [row[_KEYS[name]] for row in rows] for name in _SHOWN}
            shown |= {"request_id": [row["id"] for row in rows]}
            shown["time"] = [int(seconds * 1000) for seconds in shown["time"]]
            writer.write_table(pa.table(shown, _SCHEMA))
            hidden = {key: [row[key] for row in rows] for key in _HIDDEN}
            hidden["digest"] = [row["digest"] if row["text"] is None else None for row in rows]
            writer.add_key_value_metadata({_GROUP_KEY.format(group): _packed(hidden)})
            count += len(rows)
        writer.add_key_value_metadata({_TABLES_KEY: _packed({"requests": count, "tables": others})})
    return count


def _steps(connection: Connection) -> Iterator[Rows]:
    query, after = select(requests).order_by(requests.c.id).limit(_STEP_ROWS), 0
    while rows := _read(connection, query.where(requests.c.id > after), requests):
        yield rows
        after = rows[-1]["id"]


def _read(connection: Connection, query: Any, table: Any) -> Rows:
    return [dict(zip(table.columns.keys(), row, strict=True)) for row in connection.execute(query)]


def is_export(path: Path) -> bool:
    try:
        return set(_SCHEMA.names) <= set(pq.read_schema(path).names)
    except (OSError, pa.ArrowException):
        return False


class Export:
    """A file that `export` wrote. An older release, or a program that rewrote it, left out the metadata."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(str(path)):
            self._footer = pq.read_metadata(path)
            self._metadata = self._footer.metadata or {}
            packed = self._metadata.get(_TABLES_KEY.encode())
            state = _unpacked(packed) if packed else {}
            is_whole = state.get("requests") == self._footer.num_rows
            self._tables: dict[str, Rows] = state["tables"] if is_whole else {}
            self.about: dict[str, Any] = self._tables[about.name][0] if is_whole else {}
            """The row of `tables.about`, or {} if the file has only the requests."""

    def requests(self) -> Iterator[Rows]:
        """Yield the requests a row group at a time, with the columns that people read."""
        with reading(str(self.path)), pq.ParquetFile(self.path, metadata=self._footer) as file:
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, _SCHEMA.names).cast(_SCHEMA, safe=False)
                table = table.set_column(1, "time", table["time"].cast(pa.int64()))
                rows = table.rename_columns(["id", *(_KEYS[name] for name in _SHOWN)]).to_pylist()
                yield [row | {"time": row["time"] / 1000} for row in rows]

    def restore(self, task: LiveTask) -> int | None:
        """Make an empty log of the same task a copy of the exported one, and return its requests.

        Return None, and change nothing, if the log is not empty or the file cannot make a whole copy.
        """
        if self.about.get("task") != task.name:
            return None
        with task.log.write() as connection:
            ours = connection.execute(select(about)).one()
            if ours.last_request:
                return None
            if self.about["schema_version"] != ours.schema_version:
                raise SortgateError(
                    f"{self.path} has schema version {self.about['schema_version']}, and this sortgate has "
                    f"{ours.schema_version}. Import it with the release that wrote it."
                )
            for table in _OTHER_TABLES:
                connection.execute(table.delete())
                if rows := self._tables[table.name]:
                    connection.execute(table.insert(), rows)
                if rows and not task.log.is_sqlite and (serial := table.autoincrement_column) is not None:
                    sequence = func.pg_get_serial_sequence(table.name, serial.name)
                    connection.execute(select(func.setval(sequence, func.max(serial))))
            for group, rows in enumerate(self.requests()):
                if rows:
                    connection.execute(requests.insert(), self._completed(rows, group))
        if self.about["last_request"]:
            task.last_log.note(task.log)
        return int(self._footer.num_rows)

    def _completed(self, rows: Rows, group: int) -> Rows:
        with reading(str(self.path)):
            hidden = _unpacked(self._metadata[_GROUP_KEY.format(group).encode()])
        if hidden["id"] != [row["id"] for row in rows]:
            raise SortgateError(f"The rows of {self.path} have changed since its export. Export it again.")
        for number, row in enumerate(rows):
            row |= {key: values[number] for key, values in hidden.items()}
            if row["text"] is not None:
                row["digest"] = digest(row["title"] or "", row["text"])
        return rows


def _packed(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()


def _unpacked(packed: bytes) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(packed)))
