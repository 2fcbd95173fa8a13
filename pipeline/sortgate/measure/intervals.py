"""Figures with their sample size and a 95% interval."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import binomtest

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
    """`counts` is [row, (part, whole)]."""

    def statistic(rows: NDArray[np.int64]) -> float:
        part, whole = counts[rows].sum(axis=0)
        return float(part / whole) if whole else np.nan

    return statistic


def proportion(hits: ArrayLike) -> Estimate | None:
    """The share of true values with its Wilson interval; None of no rows."""
    hits = np.asarray(hits, bool)
    if not hits.size:
        return None
    interval = binomtest(int(hits.sum()), hits.size).proportion_ci(method="wilson")
    return Estimate(float(hits.mean()), float(interval.low), float(interval.high), hits.size)


def bootstrap(statistic: Statistic, rows: int) -> Estimate | None:
    """A percentile interval over resampled rows; None where the figure is undefined."""
    return estimate(draws(statistic, rows), rows)


def paired_bootstrap(a: Statistic, b: Statistic, rows: int) -> tuple[Estimate | None, ...]:
    """A, B, and B minus A, all on the same resamples."""
    first, second = draws(a, rows), draws(b, rows)
    return tuple(estimate(values, rows) for values in (first, second, second - first))


def draws(statistic: Statistic, rows: int) -> NDArray[np.float64]:
    """The figure itself, then its value on each resample."""
    if not rows or np.isnan(value := statistic(np.arange(rows))):
        return np.full(1 + RESAMPLES, np.nan)
    rng = np.random.default_rng(SEED)
    return np.array([value, *(statistic(rng.integers(rows, size=rows)) for _ in range(RESAMPLES))])


def estimate(values: NDArray[np.float64], rows: int) -> Estimate | None:
    if np.isnan(values[0]):
        return None
    low, high = np.nanquantile(values[1:], [0.025, 0.975])
    return Estimate(float(values[0]), float(low), float(high), rows)
