"""Where a gate stands, for `status`, `/metrics` and the page. It reads the totals, and hardly any rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from sortgate.certify.intervals import weighted_count
from sortgate.live import lifecycle, requests, schedule, totals
from sortgate.live.accounting import least_rate
from sortgate.live.lifecycle import Basis, Deployment, State, Version
from sortgate.live.problems import Problem, find_problems
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask, stand_in_command
from sortgate.runtime.certificate import percent

SOURCES = ("gate", "teacher", "none")
_MOST_UNSEEN = -math.log(0.025)
"""With no disagreement found, an interval ends at about so many times the weight of one."""
_WITHOUT_GATE = {
    "no_gate": "There is no gate yet.",
    "alarm": "Alarm: the gate differed from the teacher too often, and has stopped.",
    "gate_stopped": "The gate was stopped.",
}


@dataclass(frozen=True)
class AccountStatus:
    answers: int
    """Those that the claim is about."""
    credit: float
    debt: float
    """With 95% confidence, at most so many of them differ from the teacher's."""

    @property
    def solvent(self) -> bool:
        return self.debt <= self.credit


@dataclass(frozen=True)
class Disagreement:
    """An estimate of how often the gate's answers differ from the teacher's. It is not the error rate."""

    audits: int
    differed: int
    rate: float | None
    """Each audit is weighted by the number of answers that it stands for."""
    low: float
    high: float
    """A 95% interval. For its upper end, an audit with no answer yet has differed."""


@dataclass(frozen=True)
class Missed:
    """An estimate of the share of a class's requests that the gate answered as another class."""

    rows: int
    rate: float
    low: float
    high: float
    limit: float


@dataclass(frozen=True)
class FieldStatus:
    """Estimates over all requests that a model saw, whether or not the gate answered them."""

    differs: float
    """The share on which this field of the guess differs from the teacher's."""
    alone: float
    """The share on which no other field does, so that the guess would agree without this one."""


@dataclass(frozen=True, kw_only=True)
class Spending:
    calls: int
    """Audits included."""
    calls_saved: int
    saved_by_gate: int
    saved_by_cache: int
    input_tokens: int
    output_tokens: int
    usd: float | None
    """None if live.yaml has no prices."""
    usd_saved: float | None
    """At the mean cost of the calls that were made."""
    usd_today: float | None
    unpriced_calls: int
    """Those that `usd` leaves out, since they have neither a price nor tokens to price."""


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


@dataclass(frozen=True, kw_only=True)
class Status:
    task: str
    teacher: str
    state: str
    """serving, shadow, no_gate, alarm or gate_stopped."""
    alarm: bool
    version: int | None
    risk_bound: float | None
    certified_by: str | None
    """teacher: the bound is on disagreement. people: it is on error."""
    basis: str | None
    """account, labels or trial."""
    label_bound: float | None
    """What people's labels certified, if that is above the budget, so that the account applies instead."""
    account: AccountStatus
    accepted_share: float | None
    """Of about the last 400 requests that a model saw."""
    audit_rate: float
    """The lowest that any request has now."""
    waiting_for: str
    problems: list[Problem]
    requests: int
    answered: dict[str, int]
    """By source."""
    unanswered_audits: int
    disagreement: Disagreement | None
    """Over all versions."""
    missed: dict[str, Missed]
    """By class, the most missed first."""
    fields: dict[str, FieldStatus]
    """For an answer with several fields, the one that costs most first."""
    missing_stand_ins: list[str]
    known_audits: int
    known_differed: int
    """Known texts that were asked again, and those to which the teacher then gave another answer."""
    spending: Spending
    reasons: dict[str, int]
    """Why inputs were not for the gate, most frequent first."""
    versions: list[VersionStatus]


def read_status(task: LiveTask) -> Status:
    with task.log.read() as connection:
        deployment, versions = lifecycle.read_deployment(connection), lifecycle.read_versions(connection)
        counts = totals.read(connection)
        spending = _spending(task, connection, counts)
        ready, owed = schedule.readiness(task, connection, deployment), requests.count_owed(connection)
        events = lifecycle.read_events(connection)
        problems = find_problems(task, connection, deployment, ready)
    gate, budget, shadow = deployment.serving, task.settings.risk_budget, task.shadow
    account, basis = deployment.account(budget), deployment.basis(task)
    certified = gate.claims.answer.bound if gate and gate.claims else None
    by_labels = bool(gate and gate.claims and not gate.claims.trial)
    return Status(
        task=task.name,
        teacher=task.settings.teacher.model,
        state=("shadow" if shadow else "serving") if gate else deployment.no_gate_reason,
        alarm=deployment.alarm,
        version=gate.number if gate else None,
        risk_bound=(budget if basis is Basis.ACCOUNT else certified) if gate else None,
        certified_by=("people" if basis is Basis.LABELS else "teacher") if gate else None,
        basis=basis if gate else None,
        label_bound=certified if by_labels and basis is Basis.ACCOUNT else None,
        account=AccountStatus(account.answers, account.credit, account.debt),
        accepted_share=(deployment.accepted_share or 0) if gate else None,
        audit_rate=least_rate(task, deployment) if gate and not shadow else 1,
        waiting_for=_waiting_for(task, deployment, versions, ready),
        problems=problems,
        requests=round(counts["requests"]),
        answered={source: round(counts[source]) for source in SOURCES},
        unanswered_audits=owed,
        disagreement=disagreement(counts) if gate or counts["checked"] else None,
        missed=missed(counts, task),
        fields=by_field(counts, task),
        missing_stand_ins=task.schema.missing_stand_ins,
        known_audits=round(counts["known_checked"]),
        known_differed=round(counts["known_differed"]),
        spending=spending,
        reasons=prefixed(counts, "reason:"),
        versions=[_history(version, events) for version in versions],
    )


def disagreement(counts: Mapping[str, float]) -> Disagreement:
    audits, differed = round(counts["checked"]), round(counts["disagreements"])
    if counts["checked_weight"] < 1e-6:
        return Disagreement(audits, differed, None, 0, 1)
    answers, unseen = _exposure(counts)
    low, high = weighted_count(counts["differed_weight"], counts["differed_variance"], unseen)
    rate, high = counts["differed_weight"] / counts["checked_weight"], high + counts["owed_weight"]
    return Disagreement(audits, differed, rate, min(low / answers, rate), min(max(high / answers, rate), 1))


def missed(counts: Mapping[str, float], task: LiveTask) -> dict[str, Missed]:
    answers, unseen = _exposure(counts)
    labels = task.schema.all_labels if answers else []
    found = {label: _missed(counts, label, unseen, task.missed_limit(label)) for label in labels}
    return dict(sorted(((k, v) for k, v in found.items() if v.rows), key=lambda item: -item[1].rate))


def _missed(counts: Mapping[str, float], label: str, unseen: float, limit: float) -> Missed:
    """Two counts are estimated: the class's requests that got another answer, and the reverse."""
    lost, mistaken = counts[f"missed_weight:{label}"], counts[f"mistaken_weight:{label}"]
    fewest_lost, most_lost = weighted_count(lost, counts[f"missed_variance:{label}"], unseen)
    fewest, most = weighted_count(mistaken, counts[f"mistaken_variance:{label}"], unseen)
    given = counts[f"rows:{label}"] - lost + mistaken

    def rightly(mistakes: float) -> float:
        return max(given - min(mistakes, counts[f"guessed:{label}"]), 0)

    def share(part: float, rest: float) -> float:
        return part / (part + rest) if part > 1e-6 else 0

    low, high = share(fewest_lost, rightly(fewest)), share(most_lost + counts["owed_weight"], rightly(most))
    return Missed(round(lost + rightly(mistaken)), share(lost, rightly(mistaken)), low, high, limit)


def by_field(counts: Mapping[str, float], task: LiveTask) -> dict[str, FieldStatus]:
    if (compared := counts["fields_compared"]) < 1:
        return {}
    found = {
        name: FieldStatus(
            counts[f"field_differed:{name}"] / compared, counts[f"field_alone:{name}"] / compared
        )
        for name in (field.name for field in task.schema.compared.named)
    }
    return dict(sorted(found.items(), key=lambda item: -item[1].alone))


def describe_fields(status: Status) -> str | None:
    """Say which of several fields costs most coverage."""
    name, costliest = next(iter(status.fields.items()), ("", None))
    if len(status.fields) < 2 or not costliest or not costliest.alone:
        return None
    return (
        f"{name} costs most coverage: on {costliest.alone:.1%} of requests, it alone makes the guess differ. "
        "In classes.yaml, you can merge its choices, give a score a `within`, or make it `type: text`."
    )


def prefixed(counts: Mapping[str, float], prefix: str) -> dict[str, int]:
    """Return the totals of one family, largest first."""
    found = {name.removeprefix(prefix): round(n) for name, n in counts.items() if name.startswith(prefix)}
    return {name: n for name, n in sorted(found.items(), key=lambda item: (-item[1], item[0])) if n}


def headline(status: Status) -> str:
    if status.accepted_share is None or status.risk_bound is None:
        return f"{_WITHOUT_GATE[status.state]} Everything goes to the teacher."
    verb = "is in shadow, and would accept" if status.state == "shadow" else "accepts"
    doing = f"Version {status.version} {verb} {status.accepted_share:.0%} of requests."
    bound, account = percent(status.risk_bound), status.account
    if status.basis != Basis.ACCOUNT:
        fault = "are wrong" if status.basis == Basis.LABELS else "differ from the teacher's"
        return f"{doing} With 95% confidence, at most {bound} of its answers {fault}."
    if (more := math.ceil((account.debt - account.credit) / status.risk_bound)) > 1:
        doing = f"Version {status.version} may answer once the teacher has given {more:,} more answers."
    return f"{doing} With 95% confidence, at most {bound} of all answers differ from the teacher's."


def describe_account(status: Status) -> str:
    account = status.account
    said = (
        f"The account has {account.answers:,} answers: a credit of {account.credit:,.0f} against a debt of "
        f"{account.debt:,.0f}."
    )
    if status.label_bound is None:
        return said
    return (
        f"{said} People's labels certified this version at {percent(status.label_bound)}, which is above the "
        "budget. To serve under that certificate, raise risk_budget in live.yaml."
    )


def describe_spending(status: Status) -> str:
    cost = status.spending
    made = f"Calls to the teacher, audits included: {cost.calls:,}"
    if tokens := cost.input_tokens + cost.output_tokens:
        made += f", of {tokens:,} tokens"
    saved = f"The gate saved {cost.saved_by_gate:,}, and known texts {cost.saved_by_cache:,}"
    if cost.usd is None or cost.usd_saved is None:
        return f"{made}. {saved}. Set teacher.prices in live.yaml to count money."
    if cost.unpriced_calls and cost.unpriced_calls == cost.calls:
        return f"{made}. {saved}. The cost is unknown, since no tokens were reported: set prices.per_call."
    unknown = f", and {cost.unpriced_calls:,} of them at an unknown cost" if cost.unpriced_calls else ""
    return f"{made}, for {dollars(cost.usd)}{unknown}. {saved}: about {dollars(cost.usd_saved)}."


def describe_audits(status: Status) -> str:
    said = f"At least {percent(status.audit_rate)} of requests are audited."
    if status.known_differed:
        said += (
            f" Asked again, the teacher changed {status.known_differed:,} of {status.known_audits:,} answers."
        )
    if not (found := status.disagreement) or found.rate is None:
        return f"{said} No audit has checked the gate yet."
    return (
        f"{said} By {found.audits:,} audits, weighted by their rates, {found.rate:.1%} of the gate's own "
        f"answers differ from the teacher's ({found.low:.1%} to {found.high:.1%}). "
        "That is agreement, not accuracy."
    )


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.4f}"


def _exposure(counts: Mapping[str, float]) -> tuple[float, float]:
    """Return the number of the gate's answers, and the weight of a disagreement that audits did not find.

    That is the heaviest weight of any audit, unless too few answers were given at so low a rate to hide it.
    """
    family = {name.removeprefix("exposure:"): n for name, n in counts.items() if name.startswith("exposure:")}
    answers = unseen = 0.0
    for weight in sorted(family, key=float, reverse=True):
        answers += family[weight]
        unseen = max(unseen, min(float(weight), answers / _MOST_UNSEEN))
    return answers, unseen


def _spending(task: LiveTask, connection: Connection, counts: Mapping[str, float]) -> Spending:
    calls, by_gate = round(counts["calls"]), round(counts["gate"])
    by_cache = round(counts[f"call:{Call.CACHED}"] + counts[f"call:{Call.CORRECTED}"])
    prices = task.settings.teacher.prices
    usd, unpriced = totals.spent(connection, prices)
    priced = prices.known or bool(usd)
    return Spending(
        calls=calls,
        calls_saved=by_gate + by_cache,
        saved_by_gate=by_gate,
        saved_by_cache=by_cache,
        input_tokens=round(counts["input_tokens"]),
        output_tokens=round(counts["output_tokens"]),
        usd=usd if priced else None,
        usd_saved=(by_gate + by_cache) * usd / max(calls - unpriced, 1) if priced else None,
        usd_today=totals.spent(connection, prices, totals.today())[0] if priced else None,
        unpriced_calls=unpriced,
    )


def _waiting_for(
    task: LiveTask, deployment: Deployment, versions: list[Version], ready: schedule.Readiness
) -> str:
    if deployment.serving and task.schema.missing_stand_ins:
        return f"The gate answers once it has a stand-in: `{stand_in_command(task.schema, task.name)}`."
    if waiting := lifecycle.latest(versions, State.WAITING):
        return f"Version {waiting.number} waits for `sortgate approve`, or `sortgate decline`."
    if deployment.stopped and not deployment.alarm and lifecycle.previous(deployment, versions):
        return "The gate stays stopped until `sortgate rollback`, or until you approve a new version."
    return ready.why_not or "There is enough to train on. Run `sortgate learn`."


def _history(version: Version, events: list[dict[str, Any]]) -> VersionStatus:
    own = [e for e in events if e["version"] == version.number]
    history = [Event(e["time"], e["request"], e["state"], e["note"]) for e in own]
    return VersionStatus(version.number, version.state, version.tag or None, history)
