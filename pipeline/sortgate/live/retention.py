"""Take rows out of the log, by age or by request, and then every copy of them that sortgate made.

Each command finds the copies anew, so running it again finishes what was left.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from sqlalchemy import select

from sortgate.errors import SortgateError
from sortgate.live import copies, lifecycle, schedule
from sortgate.live.lifecycle import State
from sortgate.live.requests import find, read_request, update
from sortgate.live.scrub import scrub
from sortgate.live.store import BundleStore
from sortgate.live.tables import OPEN, Call, labels, plans, requests
from sortgate.live.task import LiveTask
from sortgate.live.totals import DAY_SECONDS

_STEP_ROWS = 5000

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Erased:
    rows: int
    remaining: list[str]
    """Each place that may still hold their texts, with what to do about it."""


def prune(task: LiveTask, days: float, tell: Tell) -> Erased:
    """Delete the older rows, and their copies. The account and the models stay as they are."""
    rows = delete_old_rows(task, days)
    return Erased(rows, [*_erase_files(task, tell), *scrub(task.log)])


def forget(task: LiveTask, request_ids: Iterable[int], tell: Tell) -> Erased:
    """Erase these requests' texts and their copies, and replace the versions that learnt them."""
    rows = blank_rows(task, request_ids)
    remaining = [*_erase_files(task, tell), *scrub(task.log), *_unlearn(task, tell)]
    return Erased(rows, [*remaining, *copies.pipeline_model(task)])


def delete_old_rows(task: LiveTask, days: float) -> int:
    """Delete a few at a time, so that routing goes on."""
    cutoff, deleted, after = time.time() - days * DAY_SECONDS, 0, 0
    while True:
        with lifecycle.changing(task) as (connection, deployment):
            step = select(requests.c.id, requests.c.time).where(requests.c.id > after)
            rows = connection.execute(step.order_by(requests.c.id).limit(_STEP_ROWS)).all()
            if not (old := [row for row in rows if row.time < cutoff]):
                connection.execute(plans.delete().where(plans.c.time < cutoff))
                return deleted
            ids, after = [row.id for row in old], rows[-1].id
            connection.execute(labels.delete().where(labels.c.request.in_(ids)))
            deleted += connection.execute(requests.delete().where(requests.c.id.in_(ids))).rowcount
            deployment.erasures += 1


def blank_rows(task: LiveTask, request_ids: Iterable[int]) -> int:
    """Erase all that these rows, and others of the same text, say of it. Their counts stay."""
    with lifecycle.changing(task) as (connection, deployment):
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
        if with_text := [row.id for row in rows.values() if row.text is not None]:
            lifecycle.note_forgotten(task, connection, deployment, min(with_text))
    return len(rows)


def _erase_files(task: LiveTask, tell: Tell) -> list[str]:
    if schedule.is_training(task):
        tell("Waiting for the training that is under way, which has a copy of the texts.")
    with schedule.lock(task).acquire(timeout=-1):
        return [*copies.erase_working_files(task), *copies.erase_pinned(task, tell)]


def _unlearn(task: LiveTask, tell: Tell) -> list[str]:
    """Train again if the version in service has learnt a forgotten text, and delete all others that have."""
    with task.log.read() as connection:
        deployment = lifecycle.read_deployment(connection)
        is_replaced_soon = lifecycle.latest(lifecycle.read_versions(connection), State.WAITING)
    if deployment.serves_forgotten and not is_replaced_soon:
        tell("The version in service has learnt from it. Training one that has not.")
        try:
            from sortgate.live.learn import learn

            tell(learn(task, force=True))
        except SortgateError as error:
            tell(f"The training failed. {error}")

    with schedule.lock(task).acquire(timeout=-1):  # A router may have started that training first.
        with task.log.read() as connection:
            deployment, known = lifecycle.read_deployment(connection), lifecycle.read_versions(connection)
        store, remaining = BundleStore(task), []
        kept = [version for version in known if version.number not in deployment.to_delete]
        for version in (version for version in known if version.number in deployment.to_delete):
            is_shared = version.location in [other.location for other in kept]
            try:
                store.erase(version.number, version.model, None if is_shared else version.location)
            except SortgateError as error:
                remaining.append(f"Version {version.number}, which learnt from it: {error}")
    if deployment.serving and deployment.serves_forgotten:
        remaining.append(
            f"Version {deployment.serving.number}, which learnt from it and is in service. Replace it with "
            "`sortgate learn --force` and `sortgate approve`, or run `sortgate stop`."
        )
    return remaining
