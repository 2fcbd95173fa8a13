"""A timeline's two charts, as shapes in a box of 100 by 100 that the page stretches to its width."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby

from sortgate.live.log.versions import State
from sortgate.live.wording import dollars
from sortgate.watch.timeline import Stretch, Timeline, Turn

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
