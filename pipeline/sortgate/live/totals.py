"""Running totals by day and version, kept in step with the rows, and the daily cap that reads them.

They outlive the rows, and let `status` take no longer on a large log than on a small one.
"""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Connection, func, select
from sqlalchemy.dialects import postgresql, sqlite

from sortgate.live.log import Log
from sortgate.live.settings import PriceSettings, TeacherSettings
from sortgate.live.tables import totals

DAY_SECONDS = 86_400


def day_of(moment: float) -> int:
    return int(moment // DAY_SECONDS)


def today() -> int:
    return day_of(time.time())


def add(connection: Connection, day: int, version: int | None, counts: Mapping[str, float]) -> None:
    place = {"day": day, "version": version or 0}
    if rows := [place | {"name": name, "value": value} for name, value in counts.items() if value]:
        connection.execute(_increase(connection.dialect.name), rows)


def read(connection: Connection, *, day: int | None = None, version: int | None = None) -> dict[str, float]:
    """Sum each total by its name. A name that was never counted gives 0."""
    query = select(totals.c.name, func.sum(totals.c.value)).group_by(totals.c.name)
    query = query if day is None else query.where(totals.c.day == day)
    query = query if version is None else query.where(totals.c.version == version)
    return defaultdict(float, connection.execute(query).all())


def spent(connection: Connection, prices: PriceSettings, day: int | None = None) -> tuple[float, int]:
    """Return the dollars spent, and the number of calls whose cost is unknown.

    Calls from before there were prices are priced now, from their tokens.
    """
    used = ("calls", "input_tokens", "output_tokens")
    names = ["usd", *used, *(f"unpriced_{name}" for name in used)]
    query = select(totals).where(totals.c.version == 0, totals.c.name.in_(names))
    days: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row in connection.execute(query if day is None else query.where(totals.c.day == day)):
        days[row.day][row.name] = row.value
    usd, unknown = 0.0, 0
    for counts in days.values():
        prefix = "unpriced_" if counts["usd"] else ""  # An older log does not mark its unpriced calls.
        calls, input_tokens, output_tokens = (round(counts[prefix + name]) for name in used)
        usd += counts["usd"] + prices.of(input_tokens, output_tokens, calls=calls)
        if not prices.known or (prices.per_call is None and not input_tokens):
            unknown += calls
    return usd, unknown


@dataclass(frozen=True)
class Hold:
    """The most that one call can cost, set aside before it is made.

    If its true cost is never learnt, as after a timeout or a kill, it counts against the cap all day.
    """

    day: int
    usd: float

    def release(self, connection: Connection) -> None:
        add(connection, self.day, None, {"held_calls": -1, "held_usd": -self.usd})


def hold(log: Log, usd: float, settings: TeacherSettings) -> Hold | None:
    """Set a call's cost aside, or return None if it could pass a cap."""
    day, daily_usd, daily_calls = today(), settings.daily_usd, settings.daily_calls
    with log.write(routine=True) as connection:
        counts, (paid, _) = read(connection, day=day, version=0), spent(connection, settings.prices, day)
        if daily_usd is not None and paid + counts["held_usd"] + usd > daily_usd + 1e-9:
            return None
        if daily_calls is not None and counts["calls"] + counts["held_calls"] + 1 > daily_calls:
            return None
        add(connection, day, None, {"held_calls": 1, "held_usd": usd})
    return Hold(day, usd)


@cache
def _increase(dialect: str) -> Any:
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(totals)
    return insert.on_conflict_do_update(
        index_elements=totals.primary_key.columns, set_={"value": totals.c.value + insert.excluded.value}
    )
