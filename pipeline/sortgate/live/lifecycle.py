"""What is in service, and every change to it. Each change is one transaction in the log, and one event.

A version is trained or adopted, and then waits, serves, or is found worse. One that has served is replaced,
stopped by a person, or stopped by an alarm.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from sortgate.certify.account import FIRST_DEBTS, Account
from sortgate.certify.monitor import Monitor
from sortgate.errors import SortgateError
from sortgate.live.store import BundleStore
from sortgate.live.tables import about, events, versions
from sortgate.live.task import LiveTask
from sortgate.runtime.bundle import MANIFEST, model_digest, read_certificate, read_schema, verify
from sortgate.runtime.certificate import Certificate
from sortgate.schema.specs import agreement

LOG_SOURCE = "log"
"""The name in params.yaml of the source that holds the teacher's answers."""
_KEPT_VERSIONS = 5
"""Of those that were learnt from the log and have served, so many keep their bundles for a rollback."""
_FORGOTTEN = "It learnt from a text that was then forgotten."


class State(StrEnum):
    WORSE = "worse"
    WAITING = "waiting"
    DECLINED = "declined"
    ABANDONED = "abandoned"
    SERVING = "serving"
    REPLACED = "replaced"
    STOPPED = "stopped"
    ALARM = "alarm"


SERVED = (State.SERVING, State.REPLACED, State.STOPPED, State.ALARM)


class Basis(StrEnum):
    """What bounds the answers of the version in service."""

    ACCOUNT = "account"
    LABELS = "labels"
    TRIAL = "trial"


@dataclass(frozen=True, kw_only=True)
class Version:
    number: int = 0
    state: str = State.WAITING
    fingerprint: str
    model: str
    """Its `model_digest`."""
    location: str | None = None
    """Where other machines fetch it."""
    last_request: int = 0
    last_label: int = 0
    """It trained on the log up to these two."""
    trained_rows: int = 0
    certificate: dict[str, Any] | None = None
    """None if it has no certificate to serve under."""
    tag: str | None = None

    @cached_property
    def claims(self) -> Certificate | None:
        return Certificate.from_json(self.certificate) if self.certificate else None


@dataclass(kw_only=True)
class Deployment:
    """All that the routers of a task share. `changing` reads it and writes it back in one transaction."""

    last_request: int = 0
    serving: Version | None = None
    last_served: int = 0
    stopped: bool = False
    """By a person, so that nothing goes into service until a person says so."""
    alarm: bool = False
    """From an alarm until a new version is in service."""
    alarm_at: int = 0
    alarmed_up_to: int = 0
    """The last request and the last version before the last alarm."""
    changed_at: int = 0
    """About the last request before the change that raised it."""
    known_since: int = 0
    """The teacher may no longer say what it said up to this request."""
    teachers: dict[str, int] = field(default_factory=dict)
    """By fingerprint, the last request before its first."""
    accounts: dict[str, Account] = field(default_factory=dict)
    """By budget, so that going back to an earlier budget resets nothing."""
    monitors: dict[str, Monitor] = field(default_factory=dict)
    accepted_share: float | None = None
    """Of about the last 400 requests that a model saw."""
    usual_share: float | None = None
    attempted_at: int = 0
    """The last request when `learn` last found nothing to learn."""
    wary_until: int = 0
    """Up to this request, more are audited."""
    teacher_failure: dict[str, Any] | None = None
    """The latest since a valid answer: its `kind` (a `Fault`), `message`, `time`, the teacher's
    `fingerprint`, and how many inputs `in_a_row` have had no valid answer."""
    erasures: int = 0
    """It rises whenever texts leave the log, so that each machine deletes its copies."""
    forgets: int = 0
    learnt_forgotten: list[int] = field(default_factory=list)
    """The versions that learnt from a text which was then forgotten."""

    @property
    def serves_forgotten(self) -> bool:
        return _number(self.serving) in self.learnt_forgotten

    @property
    def to_delete(self) -> set[int]:
        return {*self.learnt_forgotten} - {_number(self.serving)}

    def account(self, budget: float) -> Account:
        return self.accounts.setdefault(repr(budget), Account(budget))

    def basis(self, task: LiveTask) -> Basis:
        """A certificate counts only if it is within the budget. A trial's lasts until there is credit."""
        budget, version = task.settings.risk_budget, self.serving
        if not version or not version.claims or version.claims.answer.bound > budget:
            return Basis.ACCOUNT
        if not version.claims.trial:
            return Basis.LABELS
        has_credit = self.account(budget).credit >= min(FIRST_DEBTS)
        return Basis.ACCOUNT if has_credit or version.fingerprint != task.fingerprint else Basis.TRIAL

    def monitor_name(self, task: LiveTask) -> str:
        """Name the gate's monitor, and start it if it is new.

        The teacher may be less accurate than a gate from labels, so that one's first audits set its budget.
        """
        name, budget = f"budget {task.settings.risk_budget}", task.settings.risk_budget
        if by_labels := self.serving and self.basis(task) is Basis.LABELS:
            name = f"version {self.serving.number} of {task.fingerprint}"
        self.monitors.setdefault(
            name, Monitor(budget=None if by_labels else budget, calm_at=self.last_request)
        )
        return name

    def last_change(self, task: LiveTask) -> int:
        """Return the last request before an alarm's change, or before the teacher was edited; else 0."""
        edited_at = self.teachers.get(task.fingerprint, self.last_request) if self.teachers else 0
        return max(self.changed_at, edited_at)

    @property
    def no_gate_reason(self) -> str:
        return "alarm" if self.alarm else "gate_stopped" if self.stopped else "no_gate"


_SHARED = select(about.c.last_request, about.c.deployment)
_SERVING = select(versions).where(versions.c.state == State.SERVING)


def read_deployment(connection: Connection) -> Deployment:
    last_request, stored = connection.execute(_SHARED).one()
    serving = connection.execute(_SERVING).first()
    deployment = Deployment(**stored or {}, last_request=last_request)
    deployment.serving = _version(serving) if serving else None
    deployment.accounts = {name: Account(**each) for name, each in (stored or {}).get("accounts", {}).items()}
    deployment.monitors = {name: Monitor(**each) for name, each in (stored or {}).get("monitors", {}).items()}
    return deployment


@contextmanager
def changing(task: LiveTask, routine: bool = False) -> Iterator[tuple[Connection, Deployment]]:
    with task.log.write(routine) as connection:
        deployment = read_deployment(connection)
        task.log.require_latest(deployment.last_request)
        yield connection, deployment
        stored = {name: value for name, value in vars(deployment).items() if name != "serving"}
        for name in ("accounts", "monitors"):
            stored[name] = {key: vars(value) for key, value in stored[name].items()}
        connection.execute(about.update(), {"last_request": stored.pop("last_request"), "deployment": stored})
    if deployment.last_request:
        task.log.last_request = max(task.log.last_request, deployment.last_request)
        task.last_log.note(task.log)


def read_versions(connection: Connection) -> list[Version]:
    return [*map(_version, connection.execute(select(versions).order_by(versions.c.number)))]


def read_events(connection: Connection) -> list[dict[str, Any]]:
    return [dict(row) for row in connection.execute(select(events).order_by(events.c.id)).mappings()]


def latest(known: list[Version], *states: str) -> Version | None:
    return next((version for version in reversed(known) if version.state in states), None)


def add_learnt(
    task: LiveTask, version: Version, bundle: Path, before: Deployment, note: str
) -> Version | None:
    """Enter a version that was trained under `before`. Return None if an alarm has outdated it since."""
    store = BundleStore(task)
    if version.state != State.WORSE:
        version = replace(version, location=store.publish(bundle))
    with changing(task) as (connection, deployment):
        if deployment.alarm_at != before.alarm_at:
            return None
        if deployment.forgets != before.forgets:
            version = _create(connection, deployment, replace(version, state=State.ABANDONED), _FORGOTTEN)
            deployment.learnt_forgotten.append(version.number)
            return version
        version = _create(connection, deployment, version, note)
        if version.state != State.WORSE:
            store.add(version.number, bundle)
            by_labels = deployment.basis(task) is Basis.LABELS
            if not (deployment.stopped or task.settings.learn.approve or by_labels):
                why = "Held-out answers show it to be no worse." if deployment.serving else "No other served."
                version = _serve(connection, deployment, version, why)
        known = read_versions(connection)
    learnt = [each.number for each in known if each.state in SERVED and not each.certificate]
    useless = [each.number for each in known if each.state in (State.DECLINED, State.ABANDONED)]
    store.delete({*learnt[:-_KEPT_VERSIONS], *useless} - {version.number, _number(deployment.serving)})
    return version


def note_attempt(task: LiveTask) -> None:
    """Record that the answers so far could not be learnt from, so that `learn` waits for more."""
    with changing(task) as (_, deployment):
        deployment.attempted_at = deployment.last_request


def note_forgotten(task: LiveTask, connection: Connection, deployment: Deployment, request: int) -> None:
    """Mark the versions that may have learnt from this request, inside the caller's `changing`."""
    deployment.erasures, deployment.forgets = deployment.erasures + 1, deployment.forgets + 1
    for version in read_versions(connection):
        if version.trained_rows:
            has_learnt = version.last_request >= request
        else:  # The pipeline trained it.
            has_learnt = LOG_SOURCE in BundleStore(task).sources(version.number)
        if has_learnt and version.number not in deployment.learnt_forgotten:
            deployment.learnt_forgotten.append(version.number)
            if version.state == State.WAITING:
                _move(connection, deployment, version, State.ABANDONED, _FORGOTTEN)


def publish_serving(task: LiveTask) -> None:
    """Copy the version in service to a `learn.store` that was set after it, if this machine has it."""
    if not task.settings.learn.store:
        return
    with task.log.read() as connection:
        store, version = BundleStore(task), read_deployment(connection).serving
    if not version or store.is_published(version.location):
        return
    if folder := store.local(version.number, version.model):
        change = versions.update().values(location=store.publish(folder))
        with task.log.write() as connection:
            connection.execute(change.where(versions.c.number == version.number))


def adopt(task: LiveTask, *, promoted: bool = False) -> Version | None:
    """Put the pipeline's bundle into service, unless it is there already.

    One that was not promoted must be the task's first version, and certified on people's labels alone.
    """
    bundle, store = task.pipeline_bundle, BundleStore(task)
    with task.log.read() as connection:
        if not (bundle / MANIFEST).is_file() or (read_versions(connection) and not promoted):
            return None
    sources, claims = verify(bundle)["provenance"].get("sources", {}), read_certificate(bundle)
    if not promoted and (claims.trial or claims.answer.failure or LOG_SOURCE in sources):
        return None
    if read_schema(bundle).kind != task.schema.kind:
        raise SortgateError(f"{bundle} is not for a {task.schema.kind} task, as classes.yaml is.")
    if agreement(read_schema(bundle)) != agreement(task.schema):
        raise SortgateError(
            f"{bundle} has other fields, or another `within`, than classes.yaml. Make the two agree."
        )
    certificate = None if claims.trial or claims.answer.failure else asdict(claims)
    version = Version(fingerprint=task.fingerprint, model=model_digest(bundle), certificate=certificate)
    version = replace(version, location=store.publish(bundle))
    with changing(task) as (connection, deployment):
        old = deployment.serving
        if old and (old.model, old.claims) == (version.model, version.claims):
            return None
        if not promoted and (deployment.stopped or read_versions(connection)):
            return None
        note = "People's labels certified it." if certificate else "The pipeline trained it."
        version = _create(connection, deployment, version, note)
        store.add(version.number, bundle)
        return _serve(connection, deployment, version, "Promoted." if promoted else "It is the first.")


def approve(task: LiveTask, number: int | None = None) -> Version:
    with changing(task) as (connection, deployment):
        return _serve(connection, deployment, _waiting(connection, number), "Approved.")


def decline(task: LiveTask, number: int | None = None) -> Version:
    with changing(task) as (connection, deployment):
        return _move(connection, deployment, _waiting(connection, number), State.DECLINED, "By a person.")


def stop(task: LiveTask, number: int | None = None) -> Version | None:
    """Send everything to the teacher until a person says otherwise. Return the version that was serving."""
    with changing(task) as (connection, deployment):
        version = deployment.serving
        if number not in (None, _number(version)):
            raise SortgateError(f"Version {number} is no longer in service, so nothing was stopped.")
        if deployment.stopped:
            raise SortgateError("The gate is stopped already, so everything goes to the teacher.")
        deployment.stopped, deployment.serving = True, None
        return version and _move(connection, deployment, version, State.STOPPED, "Stopped by a person.")


def previous(deployment: Deployment, known: list[Version]) -> Version | None:
    """Return the version that served before the one in service or, if none is, the last that served."""
    if deployment.serving:
        return latest(known[: deployment.serving.number - 1], *SERVED)
    return latest(known[: deployment.last_served], *SERVED)


def roll_back(task: LiveTask, number: int | None = None) -> Version:
    with changing(task) as (connection, deployment):
        known = read_versions(connection)
        if number is not None and number not in map(_number, known):
            raise SortgateError(f"There is no version {number}. `sortgate status` lists them.")
        if not (version := previous(deployment, known) if number is None else known[number - 1]):
            raise SortgateError("No earlier version has served. `sortgate stop` sends all to the teacher.")
        if version.state == State.SERVING:
            raise SortgateError(f"Version {version.number} is in service already.")
        if version.state not in SERVED:
            raise SortgateError(
                f"Version {version.number} has never been in service, so it cannot return to it."
            )
        if version.number in deployment.learnt_forgotten:
            raise SortgateError(
                f"Version {version.number} learnt from a text that was then forgotten. "
                "Run `sortgate learn --force` for a new one."
            )
        if version.number <= deployment.alarmed_up_to:
            raise SortgateError(
                f"Version {version.number} was trained before the last alarm, on other traffic. "
                "Run `sortgate learn` for a new one."
            )
        BundleStore(task).folder(version.number, version.model, version.location)
        return _serve(connection, deployment, version, "Rolled back to.")


def raise_alarm(connection: Connection, deployment: Deployment, name: str) -> None:
    """Take the gate out of service on the evidence of this monitor, inside the caller's `changing`."""
    monitor, known = deployment.monitors.pop(name), read_versions(connection)
    if not (version := deployment.serving or previous(deployment, known)):  # A late audit of a stopped gate.
        return
    note = f"Since about request {monitor.calm_at:,}, it has differed from the teacher too often."
    _move(connection, deployment, version, State.ALARM, note)
    if waiting := latest(known, State.WAITING):
        _move(connection, deployment, waiting, State.ABANDONED, "It was trained before the alarm.")
    deployment.serving, deployment.alarm, deployment.alarmed_up_to = None, True, len(known)
    deployment.alarm_at = deployment.known_since = deployment.last_request
    deployment.changed_at = monitor.calm_at


def _waiting(connection: Connection, number: int | None) -> Version:
    version = latest(read_versions(connection), State.WAITING)
    if not version or number not in (None, version.number):
        raise SortgateError(
            "No such version is waiting for approval. `sortgate status` says what is. To ship a DVC run, use "
            "`sortgate promote`."
        )
    return version


def _create(connection: Connection, deployment: Deployment, version: Version, note: str) -> Version:
    known = read_versions(connection)
    version = replace(version, number=len(known) + 1)
    if version.state == State.WAITING and (waiting := latest(known, State.WAITING)):
        _move(connection, deployment, waiting, State.ABANDONED, f"Version {version.number} is newer.")
    connection.execute(versions.insert(), asdict(version))
    return _move(connection, deployment, version, version.state, note)


def _serve(connection: Connection, deployment: Deployment, version: Version, note: str) -> Version:
    if old := deployment.serving:
        _move(connection, deployment, old, State.REPLACED, f"By version {version.number}.")
    deployment.serving = _move(connection, deployment, version, State.SERVING, note)
    deployment.last_served, deployment.stopped, deployment.alarm = version.number, False, False
    claim = version.claims and version.claims.answer
    deployment.usual_share = claim.accepted / claim.rows if claim else None
    deployment.accepted_share = deployment.usual_share or deployment.accepted_share
    return deployment.serving


def _move(connection: Connection, deployment: Deployment, version: Version, state: str, note: str) -> Version:
    connection.execute(versions.update().where(versions.c.number == version.number).values(state=state))
    event = {"version": version.number, "state": state, "note": note}
    connection.execute(events.insert(), event | {"time": time.time(), "request": deployment.last_request})
    return replace(version, state=state)


def _version(row: Any) -> Version:
    return Version(**dict(zip(versions.columns.keys(), row, strict=True)))


def _number(version: Version | None) -> int:
    return version.number if version else 0
