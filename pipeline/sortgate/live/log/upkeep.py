"""Take rows out of the log: by age, by request, or as a copy in Parquet."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sqlalchemy import func, select

from sortgate.errors import needs
from sortgate.live.log import versions
from sortgate.live.log.database import Log
from sortgate.live.log.requests import change, find, read_request
from sortgate.live.log.schema import OPEN, Call, labels, requests
from sortgate.live.log.totals import DAY_SECONDS

_STEP_ROWS = 5000


def prune(log: Log, days: float) -> int:
    """Delete the older rows, a few at a time so that routing goes on. An open trial keeps its own."""
    cutoff, deleted, after = time.time() - days * DAY_SECONDS, 0, 0
    while True:
        with log.write() as connection:
            step = select(requests.c.id, requests.c.time, requests.c.trial).where(requests.c.id > after)
            rows = connection.execute(step.order_by(requests.c.id).limit(_STEP_ROWS)).all()
            if not (old := [row for row in rows if row.time < cutoff]):
                break
            candidate = versions.read_service(connection, "").find(versions.State.ON_TRIAL)
            trial = candidate.trial_plan.trial.number if candidate else 0
            ids, after = [row.id for row in old if row.trial != trial], rows[-1].id
            connection.execute(labels.delete().where(labels.c.request.in_(ids)))
            deleted += connection.execute(requests.delete().where(requests.c.id.in_(ids))).rowcount
    if deleted:
        log.scrub()
    return deleted


def forget(log: Log, request_ids: Iterable[int]) -> int:
    """Erase all that these rows, and others of the same text, say of it. Their counts stay."""
    with log.write() as connection:
        rows = {row.id: row for row in (read_request(connection, each) for each in request_ids)}
        for digest in {row.digest for row in rows.values() if row.digest}:
            rows |= {row.id: row for row in find(connection, requests.c.digest == digest)}
        blank = dict.fromkeys(("key", "digest", "title", "text", "guess", "answer", "retry_at"))
        for row in rows.values():
            if row.call in OPEN:
                change(connection, row, replace(row, call=Call.FORGOTTEN))
            erased = blank | ({"call": Call.FORGOTTEN} if row.call else {})
            connection.execute(requests.update().where(requests.c.id == row.id), erased)
            connection.execute(labels.delete().where(labels.c.request == row.id))
    log.scrub()
    return len(rows)


def export(log: Log, path: Path) -> int:
    with needs("files", "Writing Parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq

    types = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}
    kept = [
        column
        for column in requests.columns
        if column.name not in ("key", "digest", "retry_at", "rejections")
    ]
    schema = pa.schema({column.name: types[column.type.python_type] for column in kept})
    schema = schema.set(0, pa.field("request_id", pa.int64())).set(
        1, pa.field("time", pa.timestamp("ms", "UTC"))
    )

    def steps() -> Iterator[list[tuple]]:
        with log.read() as connection:
            last, after = connection.scalar(select(func.max(requests.c.id))) or 0, 0
            query = select(*kept).where(requests.c.id <= last).order_by(requests.c.id).limit(_STEP_ROWS)
            while rows := connection.execute(query.where(requests.c.id > after)).all():
                yield [(row.id, int(row.time * 1000), *row[2:]) for row in rows]
                after = rows[-1].id

    count = 0
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for rows in steps():
            writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=schema))
            count += len(rows)
    return count
