"""What needs a person, and what to do. `status`, `/ready`, `/metrics` and the page all show this list."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import ColumnElement, Connection, func, select

from sortgate.errors import SortgateError, plural
from sortgate.live import leases, schedule, totals
from sortgate.live.faults import Fault
from sortgate.live.leases import Lease
from sortgate.live.lifecycle import Basis, Deployment
from sortgate.live.requests import LEASE_SECONDS
from sortgate.live.settings import NO_TEACHER
from sortgate.live.store import BundleStore
from sortgate.live.tables import OPEN, Call, requests
from sortgate.live.task import SETTINGS, LiveTask, open_task

_FAILURES_IN_A_ROW = 5
"""So many inputs in a row with no valid answer are no longer bad luck."""
_RECENT_REQUESTS = 100_000
_OVERDUE_SECONDS, _OVERDUE_ANSWERS = 3600, 5
"""A training is overdue once traffic has gone on for so long, or brought so many times what it needs."""


class Kind(StrEnum):
    ALARM = "alarm"
    BUNDLE_UNAVAILABLE = "bundle_unavailable"
    TEACHER_SETUP = "teacher_setup"
    TEACHER_FAILING = "teacher_failing"
    ANSWERS_INVALID = "answers_invalid"
    CAP_REACHED = "cap_reached"
    ANSWERS_OWED = "answers_owed"
    TRAINING_FAILED = "training_failed"
    TRAINING_OVERDUE = "training_overdue"
    FORGOTTEN_TEXT_SERVED = "forgotten_text_served"
    NOT_PUBLISHED = "not_published"
    SETTINGS_OUTDATED = "settings_outdated"


@dataclass(frozen=True)
class Problem:
    kind: Kind
    urgent: bool
    """Whether it is costing money or answers now."""
    detail: str
    advice: str
    """It names no path, machine or message of the teacher's, so anyone may read it."""

    def __str__(self) -> str:
        return f"{self.detail} {self.advice}"


def find_problems(
    task: LiveTask, connection: Connection, deployment: Deployment, ready: schedule.Readiness
) -> list[Problem]:
    """Return the problems, the urgent ones first. The time taken does not grow with the log."""
    every = leases.read(connection)
    held = [lease for lease in every if lease.is_held]
    found = [
        *_service(task, deployment, held),
        *_teacher(task, deployment),
        *_cap(task, connection, deployment),
        *_owed(task, connection, deployment, held),
        *_training(task, connection, deployment, ready, every),
        *_settings(task, held),
    ]
    return sorted(found, key=lambda problem: not problem.urgent)


def _service(task: LiveTask, deployment: Deployment, held: list[Lease]) -> Iterator[Problem]:
    if deployment.alarm:
        yield Problem(
            Kind.ALARM,
            True,
            "The gate differed from the teacher too often, so everything goes to the teacher.",
            "Check what changed in the inputs or the teacher. Service resumes once `sortgate learn` has "
            "trained on new answers.",
        )
    if not (version := deployment.serving):
        return
    store = BundleStore(task)
    failing = [lease.process for lease in held if lease.facts.get("bundle") == [version.number, False]]
    if failing or not (version.location or store.local(version.number, version.model)):
        where = ", ".join(failing) or task.folder / "versions" / str(version.number)
        yield Problem(
            Kind.BUNDLE_UNAVAILABLE,
            True,
            f"Version {version.number} is missing or damaged ({where}), so its requests go to the teacher.",
            "Copy it from where it was trained, or run `sortgate learn --force` for a new one. "
            f"learn.store in {SETTINGS} shares versions between machines.",
        )
    if not store.is_published(version.location):
        yield Problem(
            Kind.NOT_PUBLISHED,
            False,
            f"Version {version.number} is not in learn.store, so other machines may not have it.",
            "Run `sortgate learn` on a machine that has it.",
        )
    if deployment.serves_forgotten:
        yield Problem(
            Kind.FORGOTTEN_TEXT_SERVED,
            False,
            f"Version {version.number} has learnt from a text that was forgotten.",
            "Replace it, and run `sortgate log forget` again to delete it.",
        )


def _teacher(task: LiveTask, deployment: Deployment) -> Iterator[Problem]:
    if not (failure := deployment.teacher_failure) or failure["fingerprint"] != task.fingerprint:
        return
    when = f"{datetime.fromtimestamp(failure['time'], UTC):%Y-%m-%d %H:%M} UTC"
    last = f"the last {plural(failure['in_a_row'], 'input')}, up to {when}: {failure['message']}"
    if failure["kind"] == Fault.SETUP:
        advice = "Check the key, the provider's bill and the model's name, and route again."
        yield Problem(Kind.TEACHER_SETUP, True, f"The teacher turned away {last}", advice)
    elif failure["in_a_row"] < _FAILURES_IN_A_ROW:
        return
    elif failure["kind"] in (Fault.OUTAGE, Fault.REJECTED):
        advice = "Check the teacher's server or function, and route again."
        yield Problem(Kind.TEACHER_FAILING, True, f"The teacher failed on {last}", advice)
    else:
        advice = "Check the prompt, the classes and the model."
        yield Problem(Kind.ANSWERS_INVALID, True, f"The teacher gave no valid answer to {last}", advice)


def _cap(task: LiveTask, connection: Connection, deployment: Deployment) -> Iterator[Problem]:
    settings = task.settings.teacher
    if (settings.daily_usd, settings.daily_calls) == (None, None):
        return
    today = totals.read(connection, day=totals.today())
    capped = round(today[f"call:{Call.CAPPED}"])
    is_used_up = settings.daily_calls is not None and today["calls"] >= settings.daily_calls
    if settings.daily_usd is not None:
        usd = totals.spent(connection, settings.prices, totals.today())[0] + today["held_usd"]
        is_used_up |= usd >= settings.daily_usd * (0.9 if capped else 1) - 1e-9
    # What is left may be too little for one call, or the cap may be higher now.
    if capped and not is_used_up:
        latest = select(func.coalesce(func.max(requests.c.id), 0)).where(_recent(deployment))
        last = [
            connection.scalar(latest.where(requests.c.call == c)) or 0 for c in (Call.CAPPED, Call.ANSWERED)
        ]
        is_used_up = last[0] > last[1]
    if is_used_up:
        yield Problem(
            Kind.CAP_REACHED,
            True,
            f"Today's cap is used up, and {plural(capped, 'request')} went unanswered.",
            f"Raise teacher.daily_usd or daily_calls in {SETTINGS}, or wait for midnight, UTC.",
        )


def _owed(
    task: LiveTask, connection: Connection, deployment: Deployment, held: list[Lease]
) -> Iterator[Problem]:
    def count(*where: ColumnElement[bool]) -> int:
        return (
            connection.scalar(select(func.count()).where(requests.c.fingerprint == task.fingerprint, *where))
            or 0
        )

    now, hands_back = time.time(), task.settings.teacher.model == NO_TEACHER
    failed = requests.c.call.in_([Call.FAILED, Call.CAPPED])
    late = (requests.c.call == Call.PENDING) & (requests.c.time < now - LEASE_SECONDS)
    hand_back = "Hand back every answer that is asked for, or None if your LLM gave none."
    if audits := count(requests.c.retry_at.is_not(None), failed | late):
        account = deployment.account(task.settings.risk_budget)
        yield Problem(
            Kind.ANSWERS_OWED,
            bool(deployment.serving)
            and deployment.basis(task) is Basis.ACCOUNT
            and account.debt > account.credit,
            f"The teacher owes the answers to {plural(audits, 'audit')}, which count against the gate.",
            hand_back if hands_back else "A running router asks for them again once the teacher works.",
        )
    others = _recent(deployment), requests.c.call.in_(OPEN), requests.c.retry_at.is_(None)
    if hands_back and (asked := count(*others, late)):
        yield Problem(Kind.ANSWERS_OWED, False, f"Your LLM owes {plural(asked, 'answer')}.", hand_back)
    last_day = *others, requests.c.time > now - totals.DAY_SECONDS
    is_routing_files = any(lease.kind == leases.FILES for lease in held)
    unfinished = failed if hands_back else requests.c.call.in_(OPEN)
    if not is_routing_files and (rows := count(*last_day, unfinished, requests.c.key.is_not(None))):
        detail = f"In the last day, `sortgate route` left {plural(rows, 'row')} of its files unanswered."
        yield Problem(Kind.ANSWERS_OWED, True, detail, "Run it again on the same files.")
    if lost := count(*last_day, requests.c.call == Call.FAILED, requests.c.key.is_(None)):
        detail = f"In the last day, {plural(lost, 'request')} went unanswered because the teacher failed."
        yield Problem(Kind.ANSWERS_OWED, False, detail, "Their callers may send them again.")


def _training(
    task: LiveTask,
    connection: Connection,
    deployment: Deployment,
    ready: schedule.Readiness,
    every: list[Lease],
) -> Iterator[Problem]:
    training = next((lease for lease in every if lease.kind == leases.TRAINING), None)
    if ready.why_not or (training and training.is_held):
        return
    if training:
        detail = f"The last training failed or was killed ({training.process})."
        yield Problem(Kind.TRAINING_FAILED, True, detail, "Run `sortgate learn` to see why.")
        return
    if any(lease.is_held and lease.facts.get("learns") for lease in every):
        return
    answers = select(requests.c.time).where(*schedule.new_answers(ready.since)).order_by(requests.c.id)
    due_at = connection.scalar(answers.offset(max(ready.needed - 1, 0)).limit(1))
    last_at = connection.scalar(select(requests.c.time).where(requests.c.id == deployment.last_request))
    has_gone_on = bool(due_at and last_at and last_at - due_at > _OVERDUE_SECONDS)
    if has_gone_on or connection.scalar(answers.offset(_OVERDUE_ANSWERS * ready.needed).limit(1)):
        yield Problem(
            Kind.TRAINING_OVERDUE,
            has_gone_on and not (deployment.serving or deployment.stopped),
            "There has long been enough to train on, and nothing is training.",
            "Run `sortgate learn`, now and from cron, or give --learn to `route` or `serve`.",
        )


def _settings(task: LiveTask, held: list[Lease]) -> Iterator[Problem]:
    if not (routers := [lease for lease in held if lease.kind == leases.ROUTER]):
        return
    try:
        current = open_task(task.workspace, task.name).settings_digest
    except SortgateError as error:
        advice = "Correct the task's files, or the next start will fail."
        yield Problem(
            Kind.SETTINGS_OUTDATED, False, f"A router is running, but its files do not open. {error}", advice
        )
        return
    if outdated := [lease.process for lease in routers if lease.facts["settings"] != current]:
        yield Problem(
            Kind.SETTINGS_OUTDATED,
            False,
            f"A router has other settings than the files ({', '.join(outdated)}).",
            "Restart it with the current files.",
        )


def _recent(deployment: Deployment) -> ColumnElement[bool]:
    return requests.c.id > deployment.last_request - _RECENT_REQUESTS
