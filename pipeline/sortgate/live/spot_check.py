"""Draw a simple random sample of traffic from audits that were taken at different rates.

A request is audited if its coin, uniform on (0, 1), falls below the rate. So an audit's coin is uniform
below its rate, and can be drawn again from its id. The requests whose coins are below some level are a
random sample of the traffic, and all of them are audits while that level is below every logged rate. The
spot check therefore goes through the audits by rising coin, and stops at the lowest rate.

New traffic brings new low coins, which come first. Until they have labels, the older labels are a sample of
the older traffic alone. So the figures are always of the requests up to some point, and say which.

True error rates, from people's labels on a random sample.

The intervals hold however often one looks. People may skip just the hard rows, so a skipped row counts as
right for the lower end, and as wrong for the upper.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from sortgate.certify.intervals import ANYTIME
from sortgate.live import lifecycle
from sortgate.live.labels import GivenLabel
from sortgate.live.tables import OPEN, requests
from sortgate.schema import Schema

_ENOUGH_LABELS = 100
"""A sample that reaches later traffic is preferred once it has so many, or half as many as the largest."""


@dataclass(frozen=True)
class Pool:
    """The audits that can be shown, in the order of the log."""

    ids: NDArray[np.int64]
    rates: NDArray[np.float64]
    first_at_rate: dict[float, int]
    """The first request at each audit rate, audited or not."""
    seed: int = 0
    last_request: int = 0
    textless: int = 0
    """Audits that are left out, since they were forgotten or the teacher never read them."""

    @cached_property
    def coins(self) -> NDArray[np.float64]:
        return self.rates * _uniform(self.ids, self.seed)

    def upcoming(self, done: Collection[int]) -> list[int]:
        """The requests that are left to label, in their order."""
        left = np.flatnonzero(~self._among(done) & (self.coins < min(self.first_at_rate, default=0)))
        return self.ids[left[np.argsort(self.coins[left])]].tolist()

    def sample(self, done: Collection[int]) -> list[int]:
        """Those of `done` that are all the requests, up to the last of them, with coins below some level."""
        is_done = self._among(done)
        level = np.minimum.accumulate(np.where(is_done, np.inf, self.coins))[is_done]
        ids, coins = self.ids[is_done], self.coins[is_done]
        for rate, first in self.first_at_rate.items():
            level[ids >= first] = np.minimum(level[ids >= first], rate)
        if not len(ends := np.flatnonzero(coins < level)):
            return []
        sizes = np.array([np.count_nonzero(coins[: end + 1] < level[end]) for end in ends])
        end = ends[sizes >= min(sizes.max() / 2, _ENOUGH_LABELS)][-1]
        return ids[: end + 1][coins[: end + 1] < level[end]].tolist()

    def limiting(self, done: Collection[int]) -> list[int]:
        """The few unlabelled requests that decide the sample: each has the lowest coin up to there."""
        left = ~self._among(done)
        coins = self.coins[left]
        return self.ids[left][coins == np.minimum.accumulate(coins)].tolist()

    def _among(self, ids: Collection[int]) -> NDArray[np.bool_]:
        return np.isin(self.ids, list(ids))


class Sampler:
    """Keeps one fingerprint's pool in step with the log. After the first time, it reads only the new rows."""

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._pool = self._empty = Pool(np.empty(0, np.int64), np.empty(0), {}, seed=int(fingerprint, 16))

    def pool(self, connection: Connection, done: Collection[int]) -> Pool:
        pool = self._extended(connection, self._pool)
        needed = pool.limiting(done)
        readable = select(func.count()).where(requests.c.id.in_(needed), requests.c.text.is_not(None))
        if connection.scalar(readable) != len(needed):  # Rows were pruned or forgotten, or a call failed.
            pool = self._extended(connection, self._empty)
        self._pool = pool
        return pool

    def _extended(self, connection: Connection, pool: Pool) -> Pool:
        if (last := lifecycle.read_deployment(connection).last_request) == pool.last_request:
            return pool
        column = requests.c
        new = column.id.between(pool.last_request + 1, last), column.fingerprint == self._fingerprint
        rates = select(column.audit_rate, func.min(column.id)).where(*new).group_by(column.audit_rate)
        query = select(column.id, column.audit_rate, column.text.is_not(None))
        query = query.where(*new, column.audited, column.call.is_not(None)).order_by(column.id)
        audits = np.fromiter(map(tuple, connection.execute(query)), "i8,f8,?")
        shown = audits[audits["f2"]]
        return Pool(
            ids=np.concatenate([pool.ids, shown["f0"]]),
            rates=np.concatenate([pool.rates, shown["f1"]]),
            first_at_rate={row[0]: row[1] for row in connection.execute(rates)} | pool.first_at_rate,
            seed=pool.seed,
            last_request=last,
            textless=pool.textless + len(audits) - len(shown),
        )


def _uniform(ids: NDArray[np.int64], seed: int) -> NDArray[np.float64]:
    """SplitMix64's output at each id: the same in every process, and in every version of NumPy."""
    state = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(11)) / 2.0**53


_EACH_SIDE = replace(ANYTIME, alpha=0.025)


@dataclass(frozen=True)
class ErrorRate:
    rows: int
    """That have a verdict."""
    rate: float | None
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    gate: ErrorRate
    """Among the requests that the version then in service accepted."""
    teacher: ErrorRate
    """Had it answered every request."""
    whole: ErrorRate
    """Of the answers that callers got."""
    labelled: int
    skipped: int
    uncounted: int
    """Labels and skips outside the random sample."""
    last_request: int
    last_time: float
    """The sample is of the traffic up to here."""


def measure(schema: Schema, pool: Pool, given: Mapping[int, GivenLabel]) -> Accuracy | None:
    if not (sample := [given[request] for request in pool.sample(given)]):
        return None
    skipped = sum(label.answer is None for label in sample)
    return Accuracy(
        gate=_error_rate([_gate_error(schema, label) for label in sample if label.row.accepted]),
        teacher=_error_rate([_teacher_error(schema, label) for label in sample]),
        whole=_error_rate([_whole_error(schema, label) for label in sample]),
        labelled=len(sample) - skipped,
        skipped=skipped,
        uncounted=len(given) - len(sample),
        last_request=sample[-1].row.id,
        last_time=sample[-1].row.time,
    )


def _gate_error(schema: Schema, label: GivenLabel) -> float | None:
    return None if label.answer is None else not schema.agree(label.row.guessed, label.answer)


def _teacher_error(schema: Schema, label: GivenLabel) -> float | None:
    """An invalid answer is wrong. One that has yet to come is unknown."""
    if label.answer is None or label.row.call in OPEN:
        return None
    return not schema.agree(label.row.answered, label.answer)


def _whole_error(schema: Schema, label: GivenLabel) -> float | None:
    """An audit got the teacher's answer. Of the accepted requests that it stands for, most got the gate's."""
    gate, teacher, rate = _gate_error(schema, label), _teacher_error(schema, label), label.row.audit_rate
    if gate is None or teacher is None:
        return None
    return rate * teacher + (1 - rate) * gate if label.row.accepted else teacher


def _error_rate(errors: Sequence[float | None]) -> ErrorRate:
    """The bets are convex in the error, so they are valid for one between 0 and 1 too."""
    known = [error for error in errors if error is not None]
    rows, wrong, unknown = len(errors), sum(known), len(errors) - len(known)
    return ErrorRate(
        rows=len(known),
        rate=wrong / len(known) if known else None,
        low=_EACH_SIDE.lower_bound(rows, wrong),  # type: ignore[arg-type]
        high=_EACH_SIDE.upper_bound(rows, wrong + unknown),  # type: ignore[arg-type]
    )
