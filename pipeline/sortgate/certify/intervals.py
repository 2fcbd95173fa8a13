"""95% intervals for figures, and two tests of an error rate against a budget.

Each test passes a rate that is on or over the budget at most one time in twenty.
`EXACT` is the exact binomial test, for one look at a fixed sample. `ANYTIME` may be repeated as the sample
grows: it bets on several lower error rates, and by Ville's inequality the mean of the bets ever reaches 20
with a chance of at most 5% if the true rate is on or over the budget. It needs 40 to 75% more rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import bdtr, gammaincinv, xlogy
from scipy.stats import binomtest

from sortgate.runtime.certificate import CONFIDENCE

RESAMPLES = 2000
SEED = 42

Statistic = Callable[[NDArray[np.int64]], float]
"""A figure, computed on the rows at the given positions. NaN where it is undefined."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    rows: int


class Rate:
    """A statistic that is a share of rows, and so has a Wilson interval too."""

    def __init__(self, hits: ArrayLike, among: ArrayLike | None = None) -> None:
        self.hits = np.asarray(hits, bool)
        self.among = np.ones(len(self.hits), bool) if among is None else np.asarray(among, bool)

    def __call__(self, rows: NDArray[np.int64]) -> float:
        counted = self.hits[rows][self.among[rows]]
        return float(counted.mean()) if len(counted) else np.nan


def mean(values: ArrayLike) -> Statistic:
    array = np.asarray(values)
    return lambda rows: float(array[rows].mean())


def ratio(counts: NDArray) -> Statistic:
    """Return the statistic that is the sum of parts over that of wholes. `counts` is [row, (part, whole)]."""

    def statistic(rows: NDArray[np.int64]) -> float:
        part, whole = counts[rows].sum(axis=0)
        return float(part / whole) if whole else np.nan

    return statistic


def proportion(hits: ArrayLike) -> Estimate | None:
    """Return the share of true values with its Wilson interval, or None if there are no rows."""
    hits = np.asarray(hits, bool)
    if not hits.size:
        return None
    interval = binomtest(int(hits.sum()), hits.size).proportion_ci(method="wilson")
    return Estimate(float(hits.mean()), float(interval.low), float(interval.high), hits.size)


def bootstrap(statistic: Statistic, rows: int) -> Estimate | None:
    """Return a figure with its percentile interval over resampled rows, or None if it is undefined."""
    return estimate(draws(statistic, rows), rows)


def paired_bootstrap(a: Statistic, b: Statistic, rows: int) -> tuple[Estimate | None, ...]:
    """Estimate A, B, and B minus A, all on the same resamples."""
    first, second = draws(a, rows), draws(b, rows)
    return tuple(estimate(values, rows) for values in (first, second, second - first))


def draws(statistic: Statistic, rows: int) -> NDArray[np.float64]:
    """Return the figure itself, followed by its value on each resample."""
    value = statistic(np.arange(rows)) if rows else np.nan
    if np.isnan(value):
        return np.full(1 + RESAMPLES, np.nan)
    rng = np.random.default_rng(SEED)
    return np.array([value, *(statistic(rng.integers(rows, size=rows)) for _ in range(RESAMPLES))])


def estimate(values: NDArray[np.float64], rows: int) -> Estimate | None:
    """Turn what `draws` returns into an estimate."""
    if np.isnan(values[0]):
        return None
    low, high = np.nanquantile(values[1:], [0.025, 0.975])
    return Estimate(float(values[0]), float(low), float(high), rows)


_ODDS_RATIOS = np.array([0, 0.25, 0.5, 0.7, 0.87])
"""Each bet's odds of an error, relative to the budget's."""


@dataclass(frozen=True)
class BinomialTest:
    p_value: Callable[[NDArray, NDArray, float], NDArray]
    """It takes the accepted rows, their errors and the budget."""
    alpha: float = 1 - CONFIDENCE

    def passes(self, accepted: ArrayLike, errors: ArrayLike, budget: float) -> NDArray[np.bool_]:
        """Say whether so few errors would be too surprising from a model that is exactly on budget."""
        rows, wrong = np.broadcast_arrays(accepted, errors)
        passed = np.array(wrong < budget * rows)  # The costly test runs only where it can pass.
        passed[passed] = self.p_value(rows[passed], wrong[passed], budget) <= self.alpha
        return passed

    def upper_bound(self, accepted: int, errors: int = 0) -> float:
        """Return the tightest budget that the counts pass. For `EXACT` it is the Clopper-Pearson bound."""
        loosest = 1 - 1e-12
        if not self.passes(accepted, errors, loosest):
            return 1.0
        counts = np.asarray(accepted), np.asarray(errors)
        return float(brentq(lambda budget: self.p_value(*counts, budget) - self.alpha, 1e-12, loosest))

    def lower_bound(self, accepted: int, errors: int) -> float:
        return 1 - self.upper_bound(accepted, accepted - errors)

    def rows_needed(self, error_rate: float, budget: float) -> int | None:
        """Return how many accepted rows pass at this error rate, or None if a million would not."""
        rows = np.unique(np.geomspace(1, 1e6, 10_000).round())
        passing = rows[self.passes(rows, np.ceil(rows * error_rate), budget)]
        return int(passing[0]) if len(passing) else None

    def more_rows(self, rows: int, accepted: int, errors: int, budget: float) -> int | None:
        """Estimate how many more rows would pass at the rates seen so far. Return None if no number would."""
        needed = self.rows_needed(errors / max(accepted, 1), budget)
        if needed is None:
            return None
        total = math.ceil(needed * rows / accepted) if accepted else needed
        return max(total - rows, 1)


def _anytime_p_value(accepted: NDArray, errors: NDArray, budget: float) -> NDArray:
    gains = xlogy(errors[..., None], _ODDS_RATIOS) - accepted[..., None] * np.log1p(
        budget * (_ODDS_RATIOS - 1)
    )
    return 1 / np.exp(gains.clip(-50, 50)).mean(axis=-1)


EXACT = BinomialTest(lambda accepted, errors, budget: bdtr(errors, accepted.astype(int), budget))
ANYTIME = BinomialTest(_anytime_p_value)


def weighted_count(total: float, variance: float, unseen: float) -> tuple[float, float]:
    """Return a 95% interval for a count that is estimated as a sum of weights, by Fay and Feuer's method.

    An event that is seen with chance p stands for w = (1 - p) / p that are not, and adds w (w + 1) to the
    variance. The upper end allows for one more event, of the weight `unseen`.
    """

    def quantile(share: float, mean: float, spread: float) -> float:
        return float(gammaincinv(mean**2 / spread, share) * spread / mean) if mean > 1e-6 else 0.0

    most = quantile(0.975, total + unseen, variance + unseen * (unseen + 1))
    return math.floor(quantile(0.025, total, variance)), most
