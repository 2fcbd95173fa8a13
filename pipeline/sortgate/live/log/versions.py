"""The gate's versions and their history. Every change of state is one transaction, and one event."""

import time
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, bindparam, select

from sortgate.certify.monitor import Monitor
from sortgate.certify.trial import TrialPlan
from sortgate.errors import SortgateError
from sortgate.live.log.schema import about, events, versions
from sortgate.runtime.certificate import Certificate, Trial


class State(StrEnum):
    UNTRIED = "untried"
    """Validation gave it too little hope to spend a trial on."""
    ON_TRIAL = "on_trial"
    FAILED = "failed"
    NO_BETTER = "no_better"
    ABANDONED = "abandoned"
    WAITING = "waiting"
    SERVING = "serving"
    REPLACED = "replaced"
    STOPPED = "stopped"
    ALARM = "alarm"


SERVED = (State.SERVING, State.REPLACED, State.STOPPED, State.ALARM)


@dataclass(frozen=True, kw_only=True)
class Version:
    number: int
    state: str
    question: str
    """That of its trial; or, if people certified it, that of its monitor's audits."""
    model: str
    """Its `model_digest`."""
    location: str | None = None
    last_request: int = 0
    last_label: int = 0
    trained_rows: int = 0
    plan: dict[str, Any] | None = None
    trial_audits: int = 0
    certificate: dict[str, Any] | None = None
    monitor: dict[str, Any] | None = None
    tag: str | None = None

    @property
    def by_people(self) -> bool:
        return self.plan is None and self.certificate is not None

    @cached_property
    def trial_plan(self) -> TrialPlan:
        assert self.plan
        return replace(TrialPlan(**self.plan), trial=Trial(**self.plan["trial"]))

    @cached_property
    def claims(self) -> Certificate:
        assert self.certificate
        return Certificate.from_json(self.certificate)

    def watch(self, question: str) -> Monitor:
        """Its monitor. Against another teacher, a people's gate starts afresh."""
        if self.monitor and self.question == question:
            return Monitor(**self.monitor)
        claim = self.claims.answer
        share = claim.accepted / claim.rows
        return Monitor(budget=None if self.by_people else claim.risk_budget, usual_share=share, share=share)


@dataclass(frozen=True)
class Service:
    """Where things stand for one question."""

    question: str
    versions: list[Version]

    def find(self, *states: str) -> Version | None:
        """The latest in one of these states, whatever its question."""
        return next((version for version in reversed(self.versions) if version.state in states), None)

    @property
    def gate(self) -> Version | None:
        serving = self.find(State.SERVING)
        return serving if serving and (serving.by_people or serving.question == self.question) else None

    @property
    def candidate(self) -> Version | None:
        on_trial = self.find(State.ON_TRIAL)
        return on_trial if on_trial and on_trial.question == self.question else None

    @property
    def enrolling(self) -> bool:
        return bool(self.candidate and self.candidate.trial_audits < self.candidate.trial_plan.rows)

    @property
    def trials(self) -> int:
        return max((version.trial_plan.trial.number for version in self.versions if version.plan), default=0)

    @property
    def next_number(self) -> int:
        return max((version.number for version in self.versions), default=0) + 1

    @property
    def last_alarm(self) -> Version | None:
        return self.find(State.ALARM)

    @property
    def trained_since_alarm(self) -> list[Version]:
        """On answers to this question. With no alarm, all of them."""
        alarm = self.last_alarm.number if self.last_alarm else 0
        asked = (v for v in self.versions if v.question == self.question)
        return [version for version in asked if version.trained_rows and version.number > alarm]

    @property
    def changed_at(self) -> int:
        """About the last request before the change that raised the last alarm."""
        return self.last_alarm.monitor["calm_at"] if self.last_alarm and self.last_alarm.monitor else 0

    @property
    def no_gate_reason(self) -> str:
        if self.find(State.SERVING):
            return "teacher_changed"
        last = self.find(State.STOPPED, State.ALARM)
        return "no_gate" if not last else "alarm" if last.state == State.ALARM else "gate_stopped"

    def version(self, number: int) -> Version:
        for version in self.versions:
            if version.number == number:
                return version
        raise SortgateError(f"There is no version {number}. `sortgate status` lists them.")


_ALL = select(versions).order_by(versions.c.number)
_UPDATE = versions.update().where(versions.c.number == bindparam("which"))


def read_service(connection: Connection, question: str) -> Service:
    return Service(question, [Version(**row) for row in connection.execute(_ALL).mappings()])


def last_request(connection: Connection) -> int:
    return connection.execute(select(about.c.last_request)).scalar_one()


def create(connection: Connection, version: Version, note: str) -> None:
    connection.execute(versions.insert(), asdict(version))
    _record(connection, version.number, version.state, note)


def update(connection: Connection, number: int, **fields: Any) -> None:
    connection.execute(_UPDATE, fields | {"which": number})


def move(connection: Connection, version: Version, state: State, note: str, **fields: Any) -> None:
    update(connection, version.number, state=state, **fields)
    _record(connection, version.number, state, note)


def put_in_service(connection: Connection, service: Service, version: Version, note: str) -> None:
    if (old := service.find(State.SERVING)) and old.number != version.number:
        move(connection, old, State.REPLACED, f"By version {version.number}.")
    monitor = asdict(version.watch(version.question))
    monitor["calm_at"] = last_request(connection)
    move(connection, version, State.SERVING, note, monitor=monitor)


def raise_alarm(connection: Connection, service: Service, gate: Version, monitor: Monitor) -> None:
    note = f"The monitor saw too many disagreements: {monitor.disagreements:,} in {monitor.audits:,} audits."
    move(connection, gate, State.ALARM, note)
    for version in service.versions:
        if version.state in (State.ON_TRIAL, State.WAITING):
            move(connection, version, State.ABANDONED, "Its trial began before the alarm.")


def read_events(connection: Connection) -> list[dict[str, Any]]:
    return [dict(row) for row in connection.execute(select(events).order_by(events.c.id)).mappings()]


def _record(connection: Connection, number: int, state: str, note: str) -> None:
    when = {"time": time.time(), "request": last_request(connection)}
    connection.execute(events.insert(), when | {"version": number, "state": state, "note": note})
