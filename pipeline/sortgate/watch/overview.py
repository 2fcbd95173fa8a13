"""What the overview shows. It reads the totals and the labels, so a long log does not slow it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from sortgate.errors import SortgateError
from sortgate.live import controls, wording
from sortgate.live.home import Home
from sortgate.live.log import totals, versions
from sortgate.live.log.database import Log
from sortgate.live.log.schema import Call
from sortgate.live.log.versions import Service, State, Version
from sortgate.live.status import Status, disagreement, prefixed, read_status
from sortgate.watch import accuracy, charts, labels
from sortgate.watch.labels import Queue
from sortgate.watch.sample import Sampler
from sortgate.watch.timeline import read_timeline

_FAILURES = {
    f"call:{Call.CAPPED}": "went unanswered at the daily cap. Raise it in live.yaml",
    f"call:{Call.FAILED}": "went unanswered because the teacher failed. Check its server and key",
    "reason:bundle_unavailable": "went to the teacher because the gate's bundle did not open",
}


def read_overview(home: Home, log: Log, sampler: Sampler) -> dict[str, Any]:
    status = read_status(home, log)
    with log.read() as connection:
        service = versions.read_service(connection, home.question)
        judged = service.gate or (service.last_alarm if status.alarm else None)
        counts = totals.read(connection, version=judged.number if judged else None)
        today, timeline = totals.read(connection, day=totals.today()), read_timeline(connection)
        checks = labels.standing(connection, Queue.CHECK)
        found = accuracy.measure(sampler.pool(connection, checks), checks) if checks else None
    events = [(version.number, event) for version in status.versions for event in version.history]
    return {
        "status": status,
        "headline": wording.headline(status),
        "first_rows": home.settings.learn.first_rows,
        "disagreement": judged and disagreement(round(counts["checked"]), round(counts["disagreements"])),
        "attention": list(_attention(status, service, today)),
        "charts": charts.draw(timeline),
        "accuracy": found,
        "judged": judged,
        "budget": judged and judged.watch(home.question).budget,
        "reasons": prefixed(counts, "reason:"),
        "escalated": prefixed(counts, "escalated:"),
        "disagreed": prefixed(counts, "disagreed:"),
        "events": sorted(events, key=lambda pair: pair[1].time, reverse=True),
        "serving": service.find(State.SERVING),
        "waiting": _waiting(service),
        "earlier": _earlier(service),
    }


def _attention(status: Status, service: Service, today: Mapping[str, float]) -> Iterator[str]:
    if status.alarm and (alarm := service.last_alarm):
        seen = alarm.watch(alarm.question)
        yield (
            f"Version {alarm.number} differed from the teacher on {seen.disagreements:,} of {seen.audits:,} "
            "audits. The traffic or the teacher may have changed. `sortgate learn` makes a new version."
        )
    elif status.state in ("gate_stopped", "teacher_changed"):
        yield "Every request costs a call until a version is in service."
    if waiting := _waiting(service):
        yield f"Version {waiting.number} has passed its trial, and waits for your approval."
    if service.gate and service.gate.watch(service.question).wary_audits:
        yield "The accepted share has shifted, so more requests are audited for a while."
    for name, what in _FAILURES.items():
        if today[name]:
            yield f"Today, {today[name]:,.0f} of the requests {what}."


def _waiting(service: Service) -> Version | None:
    version = service.find(State.WAITING)
    return version if version and version.question == service.question else None


def _earlier(service: Service) -> Version | None:
    """The version to which a rollback may return."""
    with suppress(SortgateError):
        if version := controls.previous(service):
            controls.check_return(service, version)
            return version
    return None
