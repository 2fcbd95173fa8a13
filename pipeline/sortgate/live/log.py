"""Open the log, migrate it, and read and write it in transactions.

Writers take turns, on both databases. So ids follow the order of commits, and the account, a cap or a
change of version needs no lock of its own.
"""

import os
import re
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from sortgate.errors import SortgateError, needs
from sortgate.live import forks, tables

WAIT_SECONDS = 60
STALLED_SECONDS, _LONG_STALLED_SECONDS = 5.0, 120
"""PostgreSQL disconnects a writer that is silent for so long: in a routine write, and in any other."""
LOCK_NOT_AVAILABLE = "55P03"
_WRITERS_LOCK = int.from_bytes(b"sortgate")
_DURABLE = "sortgate.durable"
_TAKE_TURN = f"""
    SELECT set_config('idle_in_transaction_session_timeout', %(silence)s, true),
        set_config('lock_timeout', %(patience)s, true), pg_advisory_xact_lock({_WRITERS_LOCK}),
        set_config('lock_timeout', '{WAIT_SECONDS}s', true)
"""
# A client that stops in the middle of a batch of statements is not idle, so no timeout applies to it.
_END_STALLED_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = {_WRITERS_LOCK}
        AND datname = current_database() AND state = 'active' AND wait_event_type = 'Client'
        AND state_change < clock_timestamp() - %(silence)s::interval
"""
_FLUSH = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)
_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 4}
_SET_LOG = "Set `log` in live.yaml to postgresql://USER@HOST/DATABASE, or to null for SQLite."
_LOGIN = re.compile(r"([\w+]+://[^:/]*:)(.*?)(@[^@?]*(\?\w+=.*)?)", re.DOTALL)


class LogError(SortgateError):
    """Nothing is answered that the log could not record."""


class Log:
    def __init__(self, place: Path | str, task: str) -> None:
        """Open a SQLite file, or a PostgreSQL URL."""
        self.is_sqlite, self._turn = isinstance(place, Path), threading.Lock()
        self.last_request = 0
        """The latest that this process has committed. A log that lacks it has been replaced."""
        self._file: tuple[int, int] | None = None
        self._encoding = "UTF8"
        if isinstance(place, Path):
            self.name, self._engine = str(place), _open_sqlite(place)
            self._file = _identity(self.name)
        else:
            url = _postgresql(place)
            self.name = url.set(drivername="postgresql", query={}).render_as_string()
            self._engine = _open_postgresql(url)
        forks.call_before(self._disconnect)
        try:
            self._prepare(task)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._usable("read"), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, routine: bool = False) -> Iterator[Connection]:
        """Commit the body's changes, so that they survive a power cut.

        A `routine` write is one of routing's. It is brief, and waits for the disk only after `make_durable`.
        """
        with self._usable("written"), self._turn, self._engine.connect() as connection:
            self._require_utf8()
            self._begin(connection, STALLED_SECONDS if routine else _LONG_STALLED_SECONDS)
            connection.info[_DURABLE] = not routine
            yield connection
            is_durable = connection.info[_DURABLE]
            if is_durable and not self.is_sqlite:
                connection.exec_driver_sql(_FLUSH)
            connection.commit()
            if is_durable and self.is_sqlite:
                self._flush_sqlite()

    def is_empty(self) -> bool:
        """Say whether it has never held a request."""
        with self.read() as connection:
            return not connection.scalar(select(tables.about.c.last_request))

    def check(self) -> None:
        """Raise an error if it is no longer the log that this process has written to."""
        written = self.last_request  # Taken first, since another thread may be committing.
        with self.read() as connection:
            if (found := connection.execute(select(tables.about.c.last_request)).scalar_one()) < written:
                self.require_latest(found)

    def require_latest(self, last_request: int) -> None:
        """Do as `check` inside a write, which has read the log's last request."""
        if last_request < self.last_request:
            raise self._replaced(f"ends at request {last_request:,}, though it held {self.last_request:,}")

    def close(self) -> None:
        """Close it. Using it again is like opening it anew."""
        self.last_request = 0
        self._disconnect()

    def _disconnect(self) -> None:
        self._engine.dispose()

    def _begin(self, connection: Connection, silence_seconds: float) -> None:
        if self.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return
        deadline = time.monotonic() + WAIT_SECONDS
        limits = {"silence": _interval(silence_seconds), "patience": _interval(STALLED_SECONDS / 5)}
        while True:
            try:
                connection.exec_driver_sql(_TAKE_TURN, limits)
                return
            except DBAPIError as error:
                if sqlstate(error) != LOCK_NOT_AVAILABLE or time.monotonic() > deadline:
                    raise
            connection.rollback()
            connection.exec_driver_sql(_END_STALLED_WRITER, {"silence": _interval(STALLED_SECONDS)})
            connection.rollback()

    def _flush_sqlite(self) -> None:
        """Do what `synchronous = FULL` adds to a commit. That cannot be set once a transaction has begun."""
        try:
            with Path(f"{self.name}-wal").open("r+b") as file:  # SQLite holds no lock on this file.
                os.fsync(file.fileno())
        except OSError as error:
            raise self._failed("written", error.strerror or "its disk failed") from error

    def _prepare(self, task: str) -> None:
        latest = len(tables.MIGRATIONS) + 1
        with self.read() as connection:
            found = _stamp(connection)
            encoding = (
                "UTF8" if self.is_sqlite else connection.exec_driver_sql("SHOW server_encoding").scalar()
            )
        if found is None:  # One that exists already is still migrated and read, so that it can be moved.
            self._encoding = str(encoding)
        if found is None or found[0] < latest:
            with self.write() as connection:
                if (found := _stamp(connection)) is None:
                    tables.create(connection, task)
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
        self._encoding = str(encoding)

    def _require_utf8(self) -> None:
        if self._encoding not in ("UTF8", "SQL_ASCII"):  # The second stores whatever bytes it is given.
            raise LogError(
                f"The database {self.name} has the encoding {self._encoding}, which cannot hold every text. "
                "Make one with `createdb --encoding UTF8 --template template0`, and set `log` to it. "
                "`sortgate log export` and `sortgate log import` move a log."
            )

    @contextmanager
    def _usable(self, done: str) -> Iterator[None]:
        if not forks.was_clean():
            raise LogError(f"This process was forked inside a transaction, so it cannot use {self.name}.")
        if self.is_sqlite and _identity(self.name) != self._file:
            raise self._replaced("was deleted or replaced while it was open")
        try:
            with forks.postponed():
                yield
        except DBAPIError as error:
            raise self._failed(done, _cause(error)) from error
        except PoolTimeoutError as error:
            raise self._failed(done, "all connections to it are waiting") from error

    def _failed(self, done: str, cause: str) -> LogError:
        return LogError(
            f"The log {self.name} cannot be {done}: {cause}. Nothing is answered until it can be. "
            f"Check {'the disk and the file' if self.is_sqlite else 'the server'}, and try again."
        )

    def _replaced(self, sign: str) -> LogError:
        return LogError(
            f"The log {self.name} {sign}. Nothing is answered, since request ids would repeat. Stop this "
            "process, restore the log or run `sortgate log start`, and start it again."
        )


def check_server_url(text: str) -> None:
    """Refuse a URL that `create_database` could not use, or that would put a password into a file."""
    url = _postgresql(text, "Give --log a URL such as postgresql://USER@HOST/DATABASE.")
    if url.password or "password" in url.query:
        raise LogError("The URL of --log is written to live.yaml, so put its password in PGPASSWORD instead.")
    _open_postgresql(url).dispose()


def create_database(server_url: str, task: str) -> str:
    """Create an empty database for a task, on the server of that one, and return its URL."""
    url = _postgresql(server_url)
    # A task that was deleted may have had the same name.
    name = f"sortgate_{re.sub('[^a-z0-9]', '_', task.lower())[:40]}_{secrets.token_hex(3)}"
    engine = _open_postgresql(url)
    try:
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
    except DBAPIError as error:
        raise LogError(
            f"No database could be created for {task}: {_cause(error)}. "
            "Check the server of --log, PGPASSWORD, and that the user may create databases."
        ) from error
    finally:
        engine.dispose()
    return url.set(drivername="postgresql", database=name).render_as_string()


def make_durable(connection: Connection) -> None:
    """Make a routine write survive a power cut, and with it all that came before."""
    connection.info[_DURABLE] = True


def sqlstate(error: BaseException | None) -> str | None:
    """Return PostgreSQL's code for an error."""
    return getattr(getattr(error, "orig", None), "sqlstate", None)


def _cause(error: DBAPIError) -> str:
    return str(error.orig).strip().partition("\n")[0]


def _stamp(connection: Connection) -> tuple[int, str] | None:
    if not inspect(connection).has_table(tables.about.name):
        return None
    version, task = connection.execute(select(tables.about.c.schema_version, tables.about.c.task)).one()
    return version, task


def _interval(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"


def _postgresql(text: str, advice: str = _SET_LOG) -> URL:
    if login := _LOGIN.fullmatch(text):  # SQLAlchemy would take what follows a password's "@" for the host.
        text = login[1] + login[2].replace("@", "%40") + login[3]
    with suppress(ArgumentError, ValueError):
        url = make_url(text)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
    raise LogError(advice)


def _open_postgresql(url: URL) -> Engine:
    """Nothing is kept in the session, not even a prepared statement, since a pooler may swap it."""
    options = {name: value for name, value in _TIMEOUTS.items() if name not in url.query}
    with needs("postgres", "A log in PostgreSQL"):
        return create_engine(
            url,
            hide_parameters=True,
            pool_pre_ping=True,
            isolation_level="READ COMMITTED",  # A writer must see what was committed while it waited.
            connect_args=options | {"client_encoding": "utf8", "prepare_threshold": None},
        )


def _open_sqlite(file: Path) -> Engine:
    """The file is its owner's alone. SQLite gives the same permissions to those that it adds."""
    with suppress(OSError):  # SQLite says what is wrong.
        file.touch(0o600, exist_ok=False)
    for suffix in ("", "-wal", "-shm"):
        with suppress(OSError):
            if (mode := (path := Path(f"{file}{suffix}")).stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)
    engine = create_engine(URL.create("sqlite", database=str(file)), hide_parameters=True, max_overflow=-1)
    event.listen(engine, "connect", _set_up_sqlite)
    return engine


def _identity(file: str) -> tuple[int, int] | None:
    with suppress(OSError):
        found = Path(file).stat()
        return found.st_dev, found.st_ino
    return None


def _set_up_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # `write` begins each transaction itself.
    connection.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")
    for tries_left in reversed(range(100)):  # SQLite does not wait for the lock that this one takes.
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                raise
            time.sleep(0.05)
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA secure_delete = ON")
