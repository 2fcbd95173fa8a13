"""Whether there is enough to learn from. It reads only the log, so a server can ask it often."""

import math
from dataclasses import dataclass

from filelock import FileLock, Timeout
from sqlalchemy import ColumnElement, Connection, func, select

from sortgate.errors import plural
from sortgate.live import leases, lifecycle
from sortgate.live.lifecycle import Deployment
from sortgate.live.requests import STANDING_FIXES
from sortgate.live.tables import Call, labels, requests
from sortgate.live.task import LiveTask

ANSWERED = requests.c.call == Call.ANSWERED
_FIXES_WORTH_TRAINING = 50


@dataclass(frozen=True)
class Readiness:
    new: int
    """The answers that no version has trained on, counted up to `needed`."""
    needed: int
    since: int
    """The last request before them."""

    @property
    def why_not(self) -> str | None:
        if self.new >= self.needed:
            return None
        return f"The log has {plural(self.new, 'new answer')}, and the next training needs {self.needed:,}."


def readiness(task: LiveTask, connection: Connection, deployment: Deployment) -> Readiness:
    """After an alarm or an edit, only the answers since then count, so learning starts small again."""
    settings = task.settings.learn
    since = max(deployment.last_change(task), deployment.alarm_at, deployment.attempted_at)
    trained = [version for version in lifecycle.read_versions(connection) if version.trained_rows]
    if not trained or trained[-1].last_request <= since:
        return Readiness(_count(connection, since, settings.first_rows), settings.first_rows, since)
    last = trained[-1]
    needed = max(math.ceil(settings.growth * last.trained_rows), settings.first_rows // 2)
    new = _count(connection, last.last_request, needed)
    fixes = connection.scalar(select(func.count()).where(*STANDING_FIXES, labels.c.id > last.last_label)) or 0
    return Readiness(new, new if fixes >= _FIXES_WORTH_TRAINING else needed, last.last_request)


def is_due(task: LiveTask) -> bool:
    """Say whether `learn` would train now."""
    with task.log.read() as connection:
        ready = readiness(task, connection, lifecycle.read_deployment(connection))
        if ready.why_not or training_elsewhere(connection):
            return False
    return not is_training(task)


def training_elsewhere(connection: Connection) -> leases.Lease | None:
    """Return the lease of a `learn` that is running on this log, on any machine."""
    return next(
        (each for each in leases.read(connection) if each.kind == leases.TRAINING and each.is_held), None
    )


def is_training(task: LiveTask) -> bool:
    """Say whether a training holds the lock of this workspace."""
    try:
        with lock(task):
            return False
    except Timeout:
        return True


def lock(task: LiveTask) -> FileLock:
    """Return the lock that one training holds. It is the workspace's, since its tasks share params.yaml."""
    return FileLock(task.folder.parent / "learn.lock", timeout=1)


def new_answers(since: int) -> tuple[ColumnElement[bool], ...]:
    """Return the conditions for an answer after this request, unless its text was known."""
    return ANSWERED, requests.c.id > since, requests.c.monitor.is_(None) | requests.c.accepted


def _count(connection: Connection, since: int, most: int) -> int:
    fresh = select(requests.c.id).where(*new_answers(since))
    return connection.scalar(select(func.count()).select_from(fresh.limit(most).subquery())) or 0
