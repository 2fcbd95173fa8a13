"""Make the database's own files give up what was deleted from its tables, or say where it remains."""

import time
from collections.abc import Callable, Iterator

from sqlalchemy import Connection, Table

from sortgate.live import tables
from sortgate.live.log import LOCK_NOT_AVAILABLE, WAIT_SECONDS, Log, LogError, sqlstate

READERS_SECONDS = 5.0
"""How long it waits for a reader that still sees the deleted rows."""

# A transaction in any database, and a snapshot in this one or on a standby, keeps dead rows from going.
_OLDER_READERS = """
    SELECT 'process ' || pid FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND backend_type IS DISTINCT FROM 'autovacuum worker' AND (
        age(backend_xid) >= age(%(xid)s::xid8::xid)
        OR (age(backend_xmin) >= age(%(xid)s::xid8::xid) AND coalesce(datname = current_database(), true))
    )
    UNION SELECT 'the slot ' || slot_name FROM pg_replication_slots WHERE age(xmin) >= age(%(xid)s::xid8::xid)
    UNION SELECT 'the prepared transaction ' || gid FROM pg_prepared_xacts
    WHERE age(transaction) >= age(%(xid)s::xid8::xid)
"""
_OWNS_DATABASE = "SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()"
_SAMPLED = "SELECT tablename::text, attname::text FROM pg_stats WHERE schemaname = current_schema()"
_SEGMENTS = "SELECT name FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$' ORDER BY name"
_HAS_COPIES = """
    SELECT current_setting('archive_mode') <> 'off' OR EXISTS (SELECT FROM pg_stat_replication)
        OR EXISTS (SELECT FROM pg_replication_slots)
"""


def scrub(log: Log) -> list[str]:
    """Rewrite the log's files, and return each place that may still hold deleted texts, with what to do."""
    try:
        return [*(_scrub_sqlite(log) if log.is_sqlite else _scrub_postgresql(log))]
    except LogError as error:
        return [f"The log's own files, which were not rewritten. {error}"]


def empty_write_ahead_file(log: Log) -> bool:
    """Move SQLite's write-ahead file into the database, and say whether no reader was in the way."""
    with log.read() as connection:
        connection.exec_driver_sql("PRAGMA busy_timeout = 100")  # Every writer waits while this does.
        try:
            is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")
    return not is_busy


def _scrub_sqlite(log: Log) -> Iterator[str]:
    with log.read() as connection:
        connection.exec_driver_sql("VACUUM")  # A page keeps stale copies of rows that were moved off it.
    if not _soon(lambda: empty_write_ahead_file(log)):
        yield f"{log.name} and its -wal file, since another program is reading them. Close that program."


def _scrub_postgresql(log: Log) -> Iterator[str]:
    with log.write() as connection:
        owns_database = bool(connection.exec_driver_sql(_OWNS_DATABASE).scalar())
        sampled = {*map(tuple, connection.exec_driver_sql(_SAMPLED))}
    if columns := [column for column in tables.PRIVATE if (column.table.name, column.name) in sampled]:
        if not owns_database:
            yield f"The statistics of {log.name}. Only the database's owner can erase them."
        for column in columns if owns_database else ():  # Setting a column's type drops its statistics.
            _exclusively(log, f"ALTER TABLE {column.table.name} ALTER {column.name} TYPE text")
    with log.write() as connection:
        connection.exec_driver_sql(f"ANALYZE {tables.requests.name}")  # It had sampled digests too.
        erased_by = {"xid": connection.exec_driver_sql("SELECT pg_current_xact_id()::text").scalar()}

    def older_readers() -> list[str]:
        with log.read() as connection:
            return [*connection.exec_driver_sql(_OLDER_READERS, erased_by).scalars()]

    if not _soon(lambda: not older_readers()):
        yield (
            f"The table files of {log.name}, since a transaction from before is open "
            f"({', '.join(older_readers())}). Let it end."
        )
        return
    for table in (tables.requests, tables.labels, tables.plans):
        _rewrite(log, table)
    with log.read() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        if owns_database:
            connection.exec_driver_sql("VACUUM FULL pg_statistic")
        yield from _overwrite_write_ahead_log(connection, log.name)


def _rewrite(log: Log, table: Table) -> None:
    """Give a table, its long values and its indexes new files. CLUSTER does so inside a transaction."""
    _exclusively(log, f"CLUSTER {table.name} USING {table.name}_pkey")


def _exclusively(log: Log, statement: str) -> None:
    """Run what locks a table. All requests queue behind it, so it does not wait long for its own turn."""
    try:
        with log.write() as connection:
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = {round(READERS_SECONDS * 1000)}")
            connection.exec_driver_sql(statement)
    except LogError as error:
        if sqlstate(error.__cause__) == LOCK_NOT_AVAILABLE:
            raise LogError(f"Another program has a transaction open on {log.name}. Let it end.") from error
        raise


def _overwrite_write_ahead_log(connection: Connection, name: str) -> Iterator[str]:
    """PostgreSQL renames old segments for reuse, with all that they hold. Ending one fills it with zeros."""
    run = connection.exec_driver_sql

    def end_segment() -> str:
        run("SELECT pg_logical_emit_message(false, 'sortgate', '')")  # An empty segment cannot be ended.
        return run("SELECT pg_walfile_name(pg_switch_wal())").scalar_one()

    if run(_HAS_COPIES).scalar():
        yield f"The archived or replicated write-ahead log of {name}. Ask when that expires."
    if run("SHOW is_superuser").scalar() != "on":
        yield (
            f"The write-ahead log of {name}, in pg_wal, until later writes replace it. Only a superuser can "
            "overwrite it sooner: to do so, set `log` to log in as one."
        )
        return
    last_old = end_segment()
    run("CHECKPOINT")
    segments = [*run(_SEGMENTS).scalars()]
    while end_segment() < segments[-1]:
        pass
    if segments[0] <= last_old:
        yield f"Old segments in pg_wal of {name}, which wal_keep_size, a slot or the archiver holds back."


def _soon(is_done: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + READERS_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
