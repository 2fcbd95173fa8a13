"""A gate's life in steps, one for each day and version, from the running totals alone.

The axis is the count of requests, so that a backlog routed in an hour has as much shape as a year of traffic.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import pairwise

from sqlalchemy import Connection, select

from sortgate.live.log import versions
from sortgate.live.log.schema import Call, totals
from sortgate.live.log.totals import DAY_SECONDS
from sortgate.live.log.versions import State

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
    for day, version, name, value in connection.execute(select(totals).where(totals.c.name.in_(names))):
        days[day][version][name] = value
    turns = [
        Turn(event["request"], event["version"], event["state"])
        for event in versions.read_events(connection)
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
