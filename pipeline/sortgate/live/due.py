"""Whether there is enough to learn from. It reads only the log, so a server without torch can ask."""

import math
from dataclasses import dataclass

from filelock import FileLock, Timeout
from sqlalchemy import ColumnElement, Connection, func, select

from sortgate.live.home import Home
from sortgate.live.log import versions
from sortgate.live.log.database import Log
from sortgate.live.log.schema import Call, labels, requests
from sortgate.live.log.versions import SERVED, Service, State, Version

FIX = "fix"
"""The queue whose labels train."""
_FIXES_WORTH_TRAINING = 50


@dataclass(frozen=True)
class Readiness:
    new: int
    """Answers that no version has trained on."""
    needed: int
    obstacle: str | None = None

    @property
    def why_not(self) -> str | None:
        if self.obstacle or self.new >= self.needed:
            return self.obstacle
        return f"The log has {self.new:,} new answers, and the next training needs {self.needed:,}."


def answered(question: str) -> tuple[ColumnElement[bool], ...]:
    return requests.c.call == Call.ANSWERED, requests.c.question == question


def readiness(connection: Connection, home: Home, service: Service) -> Readiness:
    """After an alarm, only the answers since the change count, so learning starts small again."""
    settings, since = home.settings.learn, service.changed_at
    last = trained[-1] if (trained := service.trained_since_alarm) else None
    grown = math.ceil(settings.growth * last.trained_rows) if last else settings.first_rows
    needed = max(grown, settings.first_rows // 2)
    fresh = select(requests.c.id).where(*answered(service.question))
    fresh = fresh.where(requests.c.id > max(last.last_request if last else 0, since)).limit(needed)
    new = connection.scalar(select(func.count()).select_from(fresh.subquery())) or 0
    if last and _fixes(connection, last) >= _FIXES_WORTH_TRAINING:
        needed = new
    return Readiness(new, needed, _obstacle(service))


def unrecorded(service: Service) -> Version | None:
    """The version in service, if it passed a trial and has no tag yet."""
    gate = service.gate
    return gate if gate and gate.state in SERVED and not gate.by_people and gate.tag is None else None


def has_work(home: Home, log: Log) -> bool:
    """Whether `learn` would do anything."""
    with log.read() as connection:
        service = versions.read_service(connection, home.question)
        if not unrecorded(service) and readiness(connection, home, service).why_not:
            return False
    try:
        with lock(home):
            return True
    except Timeout:
        return False


def lock(home: Home) -> FileLock:
    """One for the workspace, since its tasks share params.yaml and DVC."""
    return FileLock(home.folder.parent / "learn.lock", timeout=1)


def _fixes(connection: Connection, last: Version) -> int:
    given = (
        labels.c.queue == FIX,
        labels.c.answer.is_not(None),
        ~labels.c.withdrawn,
        labels.c.id > last.last_label,
    )
    return connection.scalar(select(func.count()).where(*given)) or 0


def _obstacle(service: Service) -> str | None:
    if candidate := service.candidate:
        have, need = candidate.trial_audits, candidate.trial_plan.rows
        return f"Version {candidate.number} is on trial, with {have:,} of its {need:,} audits."
    if (waiting := service.find(State.WAITING)) and waiting.question == service.question:
        return f"Version {waiting.number} has passed its trial, and waits for `sortgate approve`."
    return None
