"""Measure true error rates, from people's labels on a uniform sample of the traffic.

A request goes to the teacher if its coin, uniform on (0, 1), falls below its own audit rate, which is 1 for
an escalation. So the coin of a request with a text in the log is uniform below that rate, and can be drawn
again from its id. The requests whose coins are below some level are a uniform sample of the traffic, and the
log has all their texts while that level is below every request's rate. The spot check therefore goes through
them by rising coin, and stops at the lowest rate.

New traffic brings new low coins, which come first. Until they have labels, the older labels are a sample of
the older traffic alone. So the figures are always of the requests up to some point, and say which.

The intervals hold however often one looks. People may skip just the hard rows, so a skipped row counts as
right for the lower end, and as wrong for the upper.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from sortgate.certify.intervals import ANYTIME
from sortgate.live import lifecycle
from sortgate.live.labels import GivenLabel
from sortgate.live.requests import Request
from sortgate.live.tables import OPEN, requests
from sortgate.schema import Schema

_ENOUGH_LABELS = 100
"""A sample that reaches later traffic is preferred once it has so many, or half as many as the largest."""


@dataclass(frozen=True)
class Pool:
    """The requests that went to the teacher, in the order of the log."""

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
        """Return the requests that are left to label, in the order in which to show them."""
        left = np.flatnonzero(~self._among(done) & (self.coins < min(self.first_at_rate, default=0)))
        return self.ids[left[np.argsort(self.coins[left])]].tolist()

    def sample(self, done: Collection[int]) -> list[int]:
        """Return the part of `done` that is every request, up to some point, with a coin below some level."""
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
        """Return the few unlabelled requests that decide the sample: each has the lowest coin up to it."""
        left = ~self._among(done)
        coins = self.coins[left]
        return self.ids[left][coins == np.minimum.accumulate(coins)].tolist()

    def without(self, textless: Collection[int]) -> "Pool":
        kept = ~self._among(textless)
        left_out = self.textless + len(kept) - int(kept.sum())
        return replace(self, ids=self.ids[kept], rates=self.rates[kept], textless=left_out)

    def _among(self, ids: Collection[int]) -> NDArray[np.bool_]:
        return np.isin(self.ids, list(ids))


class Sampler:
    """Keeps one fingerprint's pool in step with the log. After the first time, it reads only the new rows."""

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._pool = self._empty = Pool(np.empty(0, np.int64), np.empty(0), {}, seed=int(fingerprint, 16))

    def pool(self, connection: Connection, done: Collection[int]) -> Pool:
        """Return the requests that can be shown now. One whose call failed joins them once it is answered."""
        column = requests.c
        unread = connection.scalars(
            select(column.id).where(column.call.in_(OPEN), column.text.is_(None))
        ).all()
        self._pool = self._extended(connection, self._pool)
        pool = self._pool.without(unread)
        needed = pool.limiting(done)
        readable = select(func.count()).where(column.id.in_(needed), column.text.is_not(None))
        if connection.scalar(readable) != len(needed):  # Rows were pruned or forgotten.
            self._pool = self._extended(connection, self._empty)
            pool = self._pool.without(unread)
        return pool

    def _extended(self, connection: Connection, pool: Pool) -> Pool:
        if (last := lifecycle.read_deployment(connection).last_request) == pool.last_request:
            return pool
        column = requests.c
        new = column.id.between(pool.last_request + 1, last), column.fingerprint == self._fingerprint
        rates = select(column.audit_rate, func.min(column.id)).where(*new).group_by(column.audit_rate)
        query = select(column.id, column.audit_rate, column.text.is_not(None) | column.call.in_(OPEN))
        query = query.where(*new, column.audited, column.call.is_not(None)).order_by(column.id)
        audits = np.fromiter(
            map(tuple, connection.execute(query)), [("id", "i8"), ("rate", "f8"), ("kept", "?")]
        )
        shown = audits[audits["kept"]]
        return Pool(
            ids=np.concatenate([pool.ids, shown["id"]]),
            rates=np.concatenate([pool.rates, shown["rate"]]),
            first_at_rate={row[0]: row[1] for row in connection.execute(rates)} | pool.first_at_rate,
            seed=pool.seed,
            last_request=last,
            textless=pool.textless + len(audits) - len(shown),
        )


def _uniform(ids: NDArray[np.int64], seed: int) -> NDArray[np.float64]:
    """Return SplitMix64's output at each id, which is the same in every process and version of NumPy."""
    state = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(11)) / 2.0**53


_EACH_SIDE = replace(ANYTIME, alpha=0.025)


@dataclass(frozen=True)
class ErrorRate:
    rows: int
    """The sampled requests that count for it, and whose error is known."""
    rate: float | None
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    gate: ErrorRate
    """Of the answers that the gate gave."""
    shadow: ErrorRate
    """Of those that it would have given, while it was in shadow."""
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
    accepted = [(_guess_error(schema, label), label.row) for label in sample if label.row.accepted]
    return Accuracy(
        gate=_error_rate((error, _served_share(row)) for error, row in accepted),
        shadow=_error_rate((error, row.weight or 0) for error, row in accepted if row.audit_rate == 1),
        teacher=_error_rate((_teacher_error(schema, label), 1) for label in sample),
        whole=_error_rate((_whole_error(schema, label), 1) for label in sample),
        labelled=len(sample) - skipped,
        skipped=skipped,
        uncounted=len(given) - len(sample),
        last_request=sample[-1].row.id,
        last_time=sample[-1].row.time,
    )


def _served_share(row: Request) -> float:
    """Return the chance that the request had of getting its guess: the gate's, or a known text's answer."""
    return 1 - row.audit_rate if row.accepted or row.monitor else 0


def _guess_error(schema: Schema, label: GivenLabel) -> float | None:
    if label.answer is None:
        return None
    return float(not schema.agree(label.row.guessed, label.answer))


def _teacher_error(schema: Schema, label: GivenLabel) -> float | None:
    """An invalid answer is wrong. One that has yet to come is unknown."""
    if label.answer is None or label.row.call in OPEN:
        return None
    return float(not schema.agree(label.row.answered, label.answer))


def _whole_error(schema: Schema, label: GivenLabel) -> float | None:
    """Return the chance of a wrong answer. An audit got the teacher's, but most like it got their guess."""
    guess, teacher = _guess_error(schema, label), _teacher_error(schema, label)
    if guess is None or teacher is None:
        return None
    served = _served_share(label.row)
    return served * guess + (1 - served) * teacher


def _error_rate(rows: Iterable[tuple[float | None, float]]) -> ErrorRate:
    """Take each row's error, or None if that is unknown, and its weight. Both lie between 0 and 1.

    The bets stay valid with such fractions, since each is convex in the error and in the weight.
    """
    counted = [(error, weight) for error, weight in rows if weight > 0]
    known = [(error, weight) for error, weight in counted if error is not None]
    total, judged = sum(weight for _, weight in counted), sum(weight for _, weight in known)
    wrong = sum(error * weight for error, weight in known)
    return ErrorRate(
        rows=len(known),
        rate=wrong / judged if known else None,
        low=_EACH_SIDE.lower_bound(total, wrong),  # type: ignore[arg-type]
        high=_EACH_SIDE.upper_bound(total, wrong + total - judged),  # type: ignore[arg-type]
    )
