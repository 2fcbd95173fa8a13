"""Open the log, migrate it, and read and write it in transactions.

Writers take turns, on both databases. So ids follow the order of commits, and the account, a cap or a
change of version needs no lock of its own.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, inspect, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from sortgate.errors import SortgateError, needs
from sortgate.live import tables

_WAIT_SECONDS = 60
_WRITERS_LOCK = int.from_bytes(b"sortgate")


class LogError(SortgateError):
    """Nothing is answered that the log could not record."""


class Log:
    def __init__(self, place: Path | str, task: str) -> None:
        """Open a SQLite file, or a PostgreSQL URL."""
        self.is_sqlite, self._turn = isinstance(place, Path), threading.Lock()
        if isinstance(place, Path):
            self.name, url = str(place), URL.create("sqlite", database=str(place))
            self._engine = create_engine(url, hide_parameters=True, max_overflow=-1)
            event.listen(self._engine, "connect", _set_up_sqlite)
        else:
            url = _postgresql(place)
            self.name = url.set(drivername="postgresql", query={}).render_as_string()
            with needs("postgres", "A log in PostgreSQL"):
                self._engine = create_engine(
                    url, hide_parameters=True, pool_pre_ping=True, connect_args={"connect_timeout": 10}
                )
        self._prepare(task)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._explained("read"), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._turn, self._explained("written"), self._engine.begin() as connection:
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
            )
            yield connection

    def is_empty(self) -> bool:
        """Say whether it has never held a request."""
        with self.read() as connection:
            return not connection.scalar(select(tables.about.c.last_request))

    def scrub(self) -> None:
        """Empty SQLite's write-ahead file, which keeps old pages with the texts that were just deleted."""
        if self.is_sqlite:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    def _prepare(self, task: str) -> None:
        latest = len(tables.MIGRATIONS) + 1
        with self.read() as connection:
            found = _stamp(connection)
        if found is None or found[0] < latest:
            with self.write() as connection:
                if (found := _stamp(connection)) is None:
                    tables.metadata.create_all(connection)
                    row = {"schema_version": latest, "task": task, "last_request": 0}
                    connection.execute(tables.about.insert(), row)
                    return
                for version in range(found[0], latest):
                    tables.MIGRATIONS[version - 1](connection)
                    connection.execute(tables.about.update().values(schema_version=version + 1))
        if found[0] > latest:
            raise LogError(
                f"The log {self.name} has schema version {found[0]}; this sortgate reads up to {latest}. "
                "Upgrade it."
            )
        if found[1] != task:
            raise LogError(f'The log {self.name} belongs to the task "{found[1]}". Give {task} its own.')

    @contextmanager
    def _explained(self, done: str) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise LogError(
                f"The log {self.name} cannot be {done}: {cause}. Nothing is answered until it can be. "
                f"Check {'the disk and the file' if self.is_sqlite else 'the server'}, and try again."
            ) from error


def _stamp(connection: Connection) -> tuple[int, str] | None:
    if not inspect(connection).has_table(tables.about.name):
        return None
    version, task = connection.execute(select(tables.about.c.schema_version, tables.about.c.task)).one()
    return version, task


def _postgresql(text: str) -> URL:
    try:
        url = make_url(text)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        pass
    raise LogError("Set `log` in live.yaml to postgresql://USER@HOST/DATABASE, or to null for SQLite.")


def _set_up_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # `write` begins each transaction itself.
    connection.execute(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000}")
    for tries_left in reversed(range(100)):  # SQLite does not wait for the lock that this one takes.
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                raise
            time.sleep(0.05)
    connection.execute("PRAGMA synchronous = NORMAL")  # A commit survives a kill, if not a power cut.
    connection.execute("PRAGMA secure_delete = ON")
