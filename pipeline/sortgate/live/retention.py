"""Take rows out of the log: by age, or by request."""

import time
from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import select

from sortgate.live.requests import find, read_request, update
from sortgate.live.tables import OPEN, Call, labels, plans, requests
from sortgate.live.task import LiveTask
from sortgate.live.totals import DAY_SECONDS

_STEP_ROWS = 5000


def prune(task: LiveTask, days: float) -> int:
    """Delete the older rows, a few at a time so that routing goes on. The account stays as it is."""
    cutoff, deleted, after = time.time() - days * DAY_SECONDS, 0, 0
    while True:
        with task.log.write() as connection:
            step = select(requests.c.id, requests.c.time).where(requests.c.id > after)
            rows = connection.execute(step.order_by(requests.c.id).limit(_STEP_ROWS)).all()
            if not (old := [row for row in rows if row.time < cutoff]):
                break
            ids, after = [row.id for row in old], rows[-1].id
            connection.execute(labels.delete().where(labels.c.request.in_(ids)))
            deleted += connection.execute(requests.delete().where(requests.c.id.in_(ids))).rowcount
    with task.log.write() as connection:
        connection.execute(plans.delete().where(plans.c.time < cutoff))
    if deleted:
        _erase_copies(task)
    return deleted


def forget(task: LiveTask, request_ids: Iterable[int]) -> int:
    """Erase all that these rows, and others of the same text, say of it. Their counts stay."""
    with task.log.write() as connection:
        rows = {row.id: row for row in (read_request(connection, each) for each in request_ids)}
        for digest in {row.digest for row in rows.values() if row.digest}:
            rows |= {row.id: row for row in find(connection, requests.c.digest == digest)}
        blank = dict.fromkeys(("key", "digest", "title", "text", "guess", "rivals", "answer", "retry_at"))
        for row in rows.values():
            if row.call in OPEN:
                update(connection, task.schema, [(row, replace(row, call=Call.FORGOTTEN))])
            erased = blank | ({"call": Call.FORGOTTEN} if row.call else {})
            connection.execute(requests.update().where(requests.c.id == row.id), erased)
            connection.execute(labels.delete().where(labels.c.request == row.id))
    _erase_copies(task)
    return len(rows)


def _erase_copies(task: LiveTask) -> None:
    task.embeddings_file.unlink(missing_ok=True)
    task.log.scrub()
