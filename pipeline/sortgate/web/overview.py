"""What the overview and the list of tasks show. They read few rows, so a long log does not slow them."""

import math
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from sortgate.errors import SortgateError
from sortgate.live import labels, lifecycle, schedule, spot_check, tables, totals
from sortgate.live.labels import Queue
from sortgate.live.lifecycle import SERVED, Basis, Deployment, State, Version
from sortgate.live.problems import Kind
from sortgate.live.spot_check import Sampler
from sortgate.live.status import Status, headline, prefixed, read_status
from sortgate.live.task import CLASSES, LiveTask
from sortgate.web.alarm import read_alarm
from sortgate.web.tasks import WatchedTasks
from sortgate.web.timeline import draw, read_timeline

_PACE_REQUESTS, _LEAST_PACE_ANSWERS = 1000, 20


@dataclass(frozen=True)
class ListedTask:
    name: str
    status: Status | None
    """None if its files or its log do not open."""
    problems: list[str]

    @property
    def needs_attention(self) -> bool:
        return not self.status or self.status.alarm or bool(self.problems)


@dataclass(frozen=True)
class Outlook:
    """What has to happen before the gate answers: the teacher must give so many more answers."""

    to_train: int | None
    """None if a version is in service already."""
    to_credit: int
    progress: float
    seconds: float | None
    """How long both take at the recent pace, if that is known."""

    @property
    def answers(self) -> int:
        return max(self.to_train or 0, self.to_credit)


def read_task_list(tasks: WatchedTasks) -> list[ListedTask]:
    """List the tasks by name, but first those that need a person."""
    listed = []
    for name in tasks.names():
        try:
            watched = tasks.get(name)
            if not watched.sampler:
                raise SortgateError(watched.fault)
            status = read_status(watched.task)
            listed.append(ListedTask(name, status, _problems(watched.task, status, watched.fault)))
        except SortgateError as error:
            listed.append(ListedTask(name, None, [str(error)]))
    return sorted(listed, key=lambda each: not each.needs_attention)


def read_overview(task: LiveTask, sampler: Sampler, fault: str | None) -> dict[str, Any]:
    """`fault` says why the task's files do not open now, if they don't."""
    status = read_status(task)
    with task.log.read() as connection:
        deployment, known = lifecycle.read_deployment(connection), lifecycle.read_versions(connection)
        counts, timeline = totals.read(connection), read_timeline(connection, task.settings.teacher.prices)
        checks = labels.standing(connection, Queue.CHECK)
        found = spot_check.measure(task.schema, sampler.pool(connection, checks), checks) if checks else None
        alarm = read_alarm(connection, task.schema, deployment) if deployment.alarm else None
        outlook = _outlook(task, connection, deployment, known)
    title, _, claim = headline(status).partition(". ")
    return {
        "status": status,
        "settings": task.settings,
        "title": f"{title}.",
        "claim": claim,
        "problems": _problems(task, status, fault),
        "alarm": alarm,
        "outlook": outlook,
        "charts": draw(timeline),
        "accuracy": found,
        "escalated": prefixed(counts, "escalated:"),
        "disagreed": prefixed(counts, "disagreed:"),
        "waiting": lifecycle.latest(known, State.WAITING),
        **_ways_back(deployment, known),
    }


def _problems(task: LiveTask, status: Status, fault: str | None) -> list[str]:
    """List what needs a person, each with what to do. An alarm has its own place on both pages."""
    problems = [f"{fault} Until then, this page uses the files as they last opened."] if fault else []
    problems += [str(problem) for problem in status.problems if problem.kind != Kind.ALARM]
    with task.log.read() as connection:
        outdated = labels.outdated(connection, task.schema)
    if outdated:
        problems.append(
            f"{len(outdated):,} of your fixes name a class that is no longer in {CLASSES}. "
            "Label them again under Fix."
        )
    if status.label_bound is not None:
        problems.append(
            f"People's labels certified this version at {status.label_bound:.1%}, which is above the budget, "
            "so the account applies. To serve under that certificate, raise risk_budget in live.yaml."
        )
    return problems


def _ways_back(deployment: Deployment, known: list[Version]) -> dict[str, Version | None]:
    """Find the version that a person stopped, and the one before it that nobody has rejected."""
    since_alarm = [version for version in known if version.number > deployment.alarmed_up_to]
    stopped = lifecycle.latest(since_alarm, State.STOPPED) if deployment.stopped else None
    current = deployment.serving or stopped or lifecycle.latest(since_alarm, *SERVED)
    before = [version for version in since_alarm if current and version.number < current.number]
    return {"stopped": stopped, "earlier": lifecycle.latest(before, State.REPLACED)}


def _outlook(
    task: LiveTask, connection: Connection, deployment: Deployment, known: list[Version]
) -> Outlook | None:
    """Return None if the gate is answering, or if only a person can start it."""
    needs_approval = not deployment.serving and lifecycle.latest(known, State.WAITING)
    if deployment.stopped or needs_approval or deployment.basis(task) is not Basis.ACCOUNT:
        return None
    account = deployment.account(task.settings.risk_budget)
    to_credit = max(math.ceil((account.debt - account.credit) / account.budget), 0)
    to_train, progress = None, min(account.credit / account.debt, 1)
    if not deployment.serving:
        ready = schedule.readiness(task, connection, deployment)
        to_train = max(ready.needed - ready.new, 0)
        progress = min(progress, ready.new / max(ready.needed, 1))
    elif to_credit <= 1:
        return None
    pace = _seconds_per_answer(connection, deployment.last_request)
    return Outlook(to_train, to_credit, progress, pace * max(to_train or 0, to_credit) if pace else None)


def _seconds_per_answer(connection: Connection, last_request: int) -> float | None:
    """Return how often a new text has come lately. Known texts neither train nor earn credit."""
    column = tables.requests.c
    recent = select(column.time).where(column.id > last_request - _PACE_REQUESTS, column.budget.is_not(None))
    times = connection.scalars(recent).all()
    return (max(times) - min(times)) / (len(times) - 1) if len(times) >= _LEAST_PACE_ANSWERS else None
