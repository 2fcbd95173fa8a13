"""What the overview shows. It reads the totals and the labels, so a long log does not slow it.

A gate's life in steps, one for each day and version, from the running totals alone.

The axis is the count of requests, so that a backlog routed in an hour has as much shape as a year of traffic.

A timeline's two charts, as shapes in a box of 100 by 100 that the page stretches to its width.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import groupby, pairwise
from typing import Any

from sqlalchemy import Connection, select

from sortgate.live import labels, lifecycle, spot_check, tables, totals
from sortgate.live.labels import Queue
from sortgate.live.lifecycle import State
from sortgate.live.spot_check import Sampler
from sortgate.live.status import dollars, headline, prefixed, read_status
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask
from sortgate.live.totals import DAY_SECONDS

_FAILURES = {
    f"call:{Call.CAPPED}": "went unanswered at the daily cap. Raise it in live.yaml",
    f"call:{Call.FAILED}": "went unanswered because the teacher failed. Check its server and key",
    "reason:bundle_unavailable": "went to the teacher because the gate's bundle did not open",
}


def read_overview(task: LiveTask, sampler: Sampler) -> dict[str, Any]:
    status = read_status(task)
    with task.log.read() as connection:
        deployment, known = lifecycle.read_deployment(connection), lifecycle.read_versions(connection)
        counts = totals.read(connection)
        today, timeline = totals.read(connection, day=totals.today()), read_timeline(connection)
        checks = labels.standing(connection, Queue.CHECK)
        found = spot_check.measure(task.schema, sampler.pool(connection, checks), checks) if checks else None
    events = [(version.number, event) for version in status.versions for event in version.history]
    earlier = lifecycle.previous(deployment, known)
    return {
        "status": status,
        "headline": headline(status),
        "first_rows": task.settings.learn.first_rows,
        "disagreement": status.disagreement,
        "attention": [
            f"Today, {today[n]:,.0f} of the requests {what}." for n, what in _FAILURES.items() if today[n]
        ],
        "charts": draw(timeline),
        "accuracy": found,
        "judged": None,
        "budget": task.settings.risk_budget,
        "reasons": prefixed(counts, "reason:"),
        "escalated": prefixed(counts, "escalated:"),
        "disagreed": prefixed(counts, "disagreed:"),
        "events": sorted(events, key=lambda pair: pair[1].time, reverse=True),
        "serving": deployment.serving,
        "waiting": lifecycle.latest(known, State.WAITING),
        "earlier": earlier if earlier and earlier.number > deployment.alarmed_up_to else None,
    }


_PAID = [f"call:{call}" for call in (Call.ANSWERED, Call.INVALID, Call.REFUSED)]
_SAVED = ["gate", f"call:{Call.CACHED}"]


@dataclass(frozen=True, kw_only=True)
class Stretch:
    start: int
    end: int
    """The requests before it, and up to its end."""
    day: date
    version: int
    """0: there was no gate."""
    accepted_share: float
    spent: float
    saved: float
    """From the first request to its end."""


@dataclass(frozen=True)
class Turn:
    request: int
    version: int
    state: str
    """serving, stopped or alarm."""


@dataclass(frozen=True)
class Timeline:
    stretches: list[Stretch]
    turns: list[Turn]
    in_dollars: bool
    """Or else in calls."""


def read_timeline(connection: Connection) -> Timeline:
    names = ["requests", "accepted", "calls", "usd", *_PAID, *_SAVED]
    days: dict[int, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for day, version, name, value in connection.execute(
        select(tables.totals).where(tables.totals.c.name.in_(names))
    ):
        days[day][version][name] = value
    turns = [
        Turn(event["request"], event["version"], event["state"])
        for event in lifecycle.read_events(connection)
        if event["state"] in (State.SERVING, State.STOPPED, State.ALARM)
    ]
    usd, calls = (sum(day[0][name] for day in days.values()) for name in ("usd", "calls"))
    mean_price = usd / calls if usd and calls else 1

    stretches, first, spent, saved = [], 0, 0.0, 0.0
    for day, by_version in sorted(days.items()):
        last = first + round(sum(counts["requests"] for counts in by_version.values()))
        price = (
            by_version[0]["usd"] / by_version[0]["calls"] if usd and by_version[0]["calls"] else mean_price
        )
        for start, end in pairwise(
            sorted({first, last} | {t.request for t in turns if first < t.request < last})
        ):
            version = _serving(turns, start)
            counts = by_version[version := version if by_version[version]["requests"] else 0]
            part = (end - start) / (counts["requests"] or 1)
            spent += part * sum(counts[name] for name in _PAID) * price
            saved += part * sum(counts[name] for name in _SAVED) * mean_price
            stretches.append(
                Stretch(
                    start=start,
                    end=end,
                    day=datetime.fromtimestamp(day * DAY_SECONDS, UTC).date(),
                    version=version,
                    accepted_share=counts["accepted"] / (counts["requests"] or 1),
                    spent=spent,
                    saved=saved,
                )
            )
        first = last
    return Timeline(stretches, turns, in_dollars=bool(usd))


def _serving(turns: list[Turn], request: int) -> int:
    turn = next((turn for turn in reversed(turns) if turn.request <= request), None)
    return turn.version if turn and turn.state == State.SERVING else 0


_TURN_GAP, _TICK_GAP = 9, 20
"""The room that a name needs on a phone."""


@dataclass(frozen=True)
class Charts:
    requests: int
    accepted: str
    spent: str
    unsaved: str
    """The points of each line. This one is the cost with no gate."""
    amounts: list[str]
    """On the spending's axis, from the top down."""
    turns: list[tuple[float, str, str]]
    """The place, the state, and the name if there is room for it."""
    ticks: list[tuple[float, str]]
    tips: list[tuple[float, float, str]]
    """The place, the width and the figures of each stretch."""


def draw(timeline: Timeline) -> Charts | None:
    if not (stretches := timeline.stretches):
        return None
    total, top = stretches[-1].end, (stretches[-1].spent + stretches[-1].saved) or 1
    amount: Callable[[float], str] = dollars if timeline.in_dollars else "{:,.0f} calls".format

    def x(request: int) -> float:
        return round(100 * request / total, 2)

    def line(points: Iterable[tuple[int, float]]) -> str:
        return " ".join(f"{x(request)},{100 - 100 * height:.2f}" for request, height in points)

    def tip(s: Stretch) -> str:
        who = f"version {s.version} accepted {s.accepted_share:.0%}" if s.version else "no gate"
        sums = f"So far: {amount(s.spent)} spent, {amount(s.saved)} saved."
        return f"{s.day:%d %b %Y}, requests {s.start + 1:,} to {s.end:,}: {who}. {sums}"

    by_urgency = sorted(timeline.turns, key=lambda turn: (turn.state != State.ALARM, -turn.request))
    names = _spaced([(x(turn.request), _name(turn)) for turn in by_urgency], _TURN_GAP)
    days = [(x(next(same).start), f"{day.day} {day:%b}") for day, same in groupby(stretches, lambda s: s.day)]
    return Charts(
        requests=total,
        accepted=line((edge, s.accepted_share) for s in stretches for edge in (s.start, s.end)),
        spent=line([(0, 0), *((s.end, s.spent / top) for s in stretches)]),
        unsaved=line([(0, 0), *((s.end, (s.spent + s.saved) / top) for s in stretches)]),
        amounts=[amount(top), amount(top / 2)],
        turns=[
            (x(turn.request), turn.state, name) for turn, (_, name) in zip(by_urgency, names, strict=True)
        ],
        ticks=[(at, day) for at, day in _spaced(days, _TICK_GAP) if day and at < 100 - 2 * _TICK_GAP],
        tips=[(x(s.start), x(s.end - s.start), tip(s)) for s in stretches],
    )


def _name(turn: Turn) -> str:
    return f"v{turn.version}" if turn.state == State.SERVING else turn.state


def _spaced(names: list[tuple[float, str]], gap: float) -> list[tuple[float, str]]:
    """A name that would overlap an earlier one is blank."""
    placed: list[tuple[float, str]] = []
    for at, name in names:
        placed.append((at, name * all(abs(at - other) >= gap for other, shown in placed if shown)))
    return placed
