"""Where a gate stands, for `status`, `/metrics` and the page. It reads the totals, and hardly any rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sortgate.certify.intervals import ANYTIME
from sortgate.live import due
from sortgate.live.dispatch import audit_rate
from sortgate.live.home import Home
from sortgate.live.log import requests, totals, versions
from sortgate.live.log.database import Log
from sortgate.live.log.schema import Call
from sortgate.live.log.versions import Service, Version

SOURCES = ("gate", "teacher", "none")
_EACH_SIDE = replace(ANYTIME, alpha=0.025)


@dataclass(frozen=True)
class Disagreement:
    """Among the audits that the version in service would have answered. It is not the error rate."""

    audits: int
    differed: int
    rate: float | None
    low: float
    high: float
    """The 95% interval holds however often one looks."""


@dataclass(frozen=True)
class Spending:
    calls: int
    """Audits included."""
    calls_saved: int
    """Answers from the gate or the cache."""
    input_tokens: int
    output_tokens: int
    usd: float | None
    """None if live.yaml has no prices."""
    usd_saved: float | None
    """At the mean cost of the calls that were made."""
    usd_today: float | None


@dataclass(frozen=True)
class Event:
    time: float
    request: int
    """The last before it."""
    state: str
    note: str


@dataclass(frozen=True)
class VersionStatus:
    number: int
    state: str
    tag: str | None
    history: list[Event]


@dataclass(frozen=True)
class TrialStatus:
    version: int
    audits: int
    needed: int


@dataclass(frozen=True, kw_only=True)
class Status:
    task: str
    teacher: str
    state: str
    """serving, shadow, no_gate, alarm, gate_stopped or teacher_changed."""
    alarm: bool
    version: int | None
    risk_bound: float | None
    certified_by: str | None
    """teacher: the bound is on disagreement. people: it is on error."""
    accepted_share: float | None
    """Of about the last 400 requests."""
    audit_rate: float
    waiting_for: str
    requests: int
    answered: dict[str, int]
    """By source."""
    unanswered_audits: int
    disagreement: Disagreement | None
    spending: Spending
    trial: TrialStatus | None
    reasons: dict[str, int]
    """Why inputs were not for the gate, most frequent first."""
    versions: list[VersionStatus]


def read_status(home: Home, log: Log) -> Status:
    with log.read() as connection:
        service = versions.read_service(connection, home.question)
        gate, candidate = service.gate, service.candidate
        counts, events = totals.read(connection), versions.read_events(connection)
        own = totals.read(connection, version=gate.number) if gate else None
        today = totals.read(connection, day=totals.today())
        ready, owed = due.readiness(connection, home, service), requests.count_owed(connection, home.question)
    state = ("shadow" if home.settings.shadow else "serving") if gate else service.no_gate_reason
    return Status(
        task=home.task,
        teacher=home.settings.teacher.model,
        state=state,
        alarm=state == "alarm",
        version=gate.number if gate else None,
        risk_bound=gate.claims.answer.bound if gate else None,
        certified_by=("people" if gate.by_people else "teacher") if gate else None,
        accepted_share=gate.watch(home.question).share if gate else None,
        audit_rate=audit_rate(service, home.settings),
        waiting_for=_waiting_for(service, ready, owed),
        requests=round(counts["requests"]),
        answered={source: round(counts[source]) for source in SOURCES},
        unanswered_audits=owed,
        disagreement=None
        if own is None
        else disagreement(round(own["checked"]), round(own["disagreements"])),
        spending=_spending(counts, today, priced=home.settings.teacher.prices.known),
        trial=TrialStatus(candidate.number, candidate.trial_audits, candidate.trial_plan.rows)
        if candidate
        else None,
        reasons=prefixed(counts, "reason:"),
        versions=[_history(version, events) for version in service.versions],
    )


def disagreement(audits: int, differed: int) -> Disagreement:
    low, high = _EACH_SIDE.lower_bound(audits, differed), _EACH_SIDE.upper_bound(audits, differed)
    return Disagreement(audits, differed, differed / audits if audits else None, low, high)


def prefixed(counts: Mapping[str, float], prefix: str) -> dict[str, int]:
    """The totals of one family, largest first."""
    found = {
        name.removeprefix(prefix): round(n) for name, n in counts.items() if name.startswith(prefix) and n
    }
    return dict(sorted(found.items(), key=lambda item: (-item[1], item[0])))


def _spending(counts: dict[str, float], today: dict[str, float], priced: bool) -> Spending:
    calls, saved = round(counts["calls"]), round(counts["gate"] + counts[f"call:{Call.CACHED}"])
    tokens = round(counts["input_tokens"]), round(counts["output_tokens"])
    if not priced and not counts["usd"]:
        return Spending(calls, saved, *tokens, None, None, None)
    return Spending(calls, saved, *tokens, counts["usd"], saved * counts["usd"] / max(calls, 1), today["usd"])


def _waiting_for(service: Service, ready: due.Readiness, owed: int) -> str:
    if (candidate := service.candidate) and not service.enrolling:
        if owed:
            return (
                f"The trial of version {candidate.number} ends when the teacher has answered all its audits."
            )
        return f"Version {candidate.number} has all its audits. The next `route` or `learn` ends its trial."
    return ready.why_not or "There is enough to train on. Run `sortgate learn`."


def _history(version: Version, events: list[dict[str, Any]]) -> VersionStatus:
    own = [
        Event(e["time"], e["request"], e["state"], e["note"])
        for e in events
        if e["version"] == version.number
    ]
    return VersionStatus(version.number, version.state, version.tag or None, own)
