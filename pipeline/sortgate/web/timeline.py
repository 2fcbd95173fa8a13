"""A task's life in stretches, one for each day and version, and the charts that draw them.

Every amount is a running total of what was served. The events only put a day's versions in order. The axis is
the count of requests, so that a backlog routed in an hour has as much shape as a year of traffic.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import groupby, pairwise

from sqlalchemy import Connection, select

from sortgate.live import lifecycle, tables, totals
from sortgate.live.lifecycle import State
from sortgate.live.settings import PriceSettings
from sortgate.live.status import dollars
from sortgate.live.tables import Call
from sortgate.live.totals import DAY_SECONDS

_PAID = [f"call:{call}" for call in (Call.ANSWERED, Call.INVALID, Call.REFUSED)]
_KNOWN = [f"call:{call}" for call in (Call.CACHED, Call.CORRECTED)]
_EVENT_GAP, _TICK_GAP = 9, 20
"""The room that a name needs on a phone, in hundredths of a chart's width."""


@dataclass(frozen=True, kw_only=True)
class Stretch:
    start: int
    end: int
    """The requests before it, and up to its end."""
    day: date
    version: int
    """0: there was no gate."""
    gate_share: float
    known_share: float
    """The shares of its requests that the gate answered, and that got a known text's answer."""
    spent: float
    saved: float
    """From the first request to its end."""


@dataclass(frozen=True)
class Change:
    request: int
    version: int
    state: str
    """serving, stopped or alarm."""


@dataclass(frozen=True)
class Timeline:
    stretches: list[Stretch]
    changes: list[Change]
    in_dollars: bool
    """Or else in calls."""


def read_timeline(connection: Connection, prices: PriceSettings) -> Timeline:
    names = ["requests", "gate", "calls", *_PAID, *_KNOWN]
    days: dict[int, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    query = select(tables.totals).where(tables.totals.c.name.in_(names))
    for day, version, name, value in connection.execute(query):
        days[day][version][name] = value
    changes = [
        Change(event["request"], event["version"], event["state"])
        for event in lifecycle.read_events(connection)
        if event["state"] in (State.SERVING, State.STOPPED, State.ALARM)
    ]
    usd, unpriced = totals.spent(connection, prices)
    priced_calls = sum(day[0]["calls"] for day in days.values()) - unpriced
    mean_price = usd / max(priced_calls, 1) if usd else 1

    stretches: list[Stretch] = []
    position = saved = unplaced = spent = 0.0
    for day, by_version in sorted(days.items()):
        # A day's cost is not totalled by version, so it is shared out by their answered calls.
        unplaced += totals.spent(connection, prices, day)[0] if usd else by_version[0]["calls"]
        parts = _parts(by_version, changes, round(position))
        paid = [part * _sum(by_version[version], _PAID) for version, part in parts]
        for (version, part), own in zip(parts, paid, strict=True):
            counts, start = by_version[version], round(position)
            position += part * counts["requests"]
            spent += unplaced * (own / sum(paid) if sum(paid) else 1 / len(parts))
            saved += part * _sum(counts, ["gate", *_KNOWN]) * mean_price
            stretch = Stretch(
                start=start,
                end=round(position),
                day=datetime.fromtimestamp(day * DAY_SECONDS, UTC).date(),
                version=version,
                gate_share=counts["gate"] / counts["requests"],
                known_share=_sum(counts, _KNOWN) / counts["requests"],
                spent=spent,
                saved=saved,
            )
            stretches.append(stretch)
        if parts:
            unplaced = 0
    return Timeline(stretches, changes, in_dollars=bool(usd))


def _parts(by_version: dict[int, Counter[str]], changes: list[Change], first: int) -> list[tuple[int, float]]:
    """Put a day's versions in order, each with the part of its requests that falls at that place."""
    served = {version: counts["requests"] for version, counts in by_version.items() if counts["requests"]}
    last = first + round(sum(served.values()))
    edges = sorted({first, last} | {change.request for change in changes if first < change.request < last})
    lengths = [(_serving(changes, start), end - start) for start, end in pairwise(edges)]
    lengths = [(version, length) for version, length in lengths if version in served]
    whole: Counter[int] = Counter()
    for version, length in lengths:
        whole[version] += length
    unannounced = [(version, 1.0) for version in served if version not in whole]
    return [(version, length / whole[version]) for version, length in lengths] + unannounced


def _serving(changes: list[Change], request: int) -> int:
    change = next((change for change in reversed(changes) if change.request <= request), None)
    return change.version if change and change.state == State.SERVING else 0


def _sum(counts: Counter[str], names: list[str]) -> float:
    return sum(counts[name] for name in names)


@dataclass(frozen=True)
class Charts:
    """Shapes in a box of 100 by 100, which the page stretches to its width."""

    stretches: list[Stretch]
    amount: Callable[[float], str]
    """It spells an amount, in dollars or in calls."""
    top: float
    """The amount at the top of the spending's chart."""
    gate: str
    gate_and_known: str
    spent: str
    spent_and_saved: str
    """The points of each line."""
    changes: list[tuple[float, str, str]]
    """The place, the state, and the name if there is room for it."""
    ticks: list[tuple[float, str]]


def draw(timeline: Timeline) -> Charts | None:
    if not (stretches := timeline.stretches):
        return None
    total, top = stretches[-1].end, (stretches[-1].spent + stretches[-1].saved) or 1

    def x(request: int) -> float:
        return round(100 * request / total, 2)

    def line(points: Iterable[tuple[int, float]]) -> str:
        return " ".join(f"{x(request)},{100 - 100 * height:.2f}" for request, height in points)

    by_urgency = sorted(timeline.changes, key=lambda change: (change.state != State.ALARM, -change.request))
    names = _spaced([(x(change.request), _name(change)) for change in by_urgency], _EVENT_GAP)
    days = [(x(next(same).start), f"{day.day} {day:%b}") for day, same in groupby(stretches, lambda s: s.day)]
    return Charts(
        stretches=stretches,
        amount=dollars if timeline.in_dollars else "{:,.0f} calls".format,
        top=top,
        gate=line((edge, s.gate_share) for s in stretches for edge in (s.start, s.end)),
        gate_and_known=line(
            (edge, s.gate_share + s.known_share) for s in stretches for edge in (s.start, s.end)
        ),
        spent=line([(0, 0), *((s.end, s.spent / top) for s in stretches)]),
        spent_and_saved=line([(0, 0), *((s.end, (s.spent + s.saved) / top) for s in stretches)]),
        changes=[(at, change.state, name) for change, (at, name) in zip(by_urgency, names, strict=True)],
        ticks=[(at, day) for at, day in _spaced(days, _TICK_GAP) if day and at < 100 - 2 * _TICK_GAP],
    )


def _name(change: Change) -> str:
    return f"v{change.version}" if change.state == State.SERVING else change.state


def _spaced(names: list[tuple[float, str]], gap: float) -> list[tuple[float, str]]:
    """Blank each name that would overlap an earlier one."""
    placed: list[tuple[float, str]] = []
    for at, name in names:
        overlaps = any(abs(at - other) < gap for other, shown in placed if shown)
        placed.append((at, "" if overlaps else name))
    return placed
