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


def proportion(hits: ArrayLike) -> Estimate | None:
    """The share of true values with its Wilson interval; None of no rows."""
    hits = np.asarray(hits, bool)
    if not hits.size:
        return None
    interval = binomtest(int(hits.sum()), hits.size).proportion_ci(method="wilson")
    return Estimate(float(hits.mean()), float(interval.low), float(interval.high), hits.size)


def bootstrap(statistic: Statistic, rows: int) -> Estimate | None:
    """A percentile interval over resampled rows; None where the figure is undefined."""
    return _estimate(_draws(statistic, rows), rows)


def paired_bootstrap(a: Statistic, b: Statistic, rows: int) -> tuple[Estimate | None, ...]:
    """A, B, and B minus A, all on the same resamples."""
    first, second = _draws(a, rows), _draws(b, rows)
    return tuple(_estimate(draws, rows) for draws in (first, second, second - first))


def _draws(statistic: Statistic, rows: int) -> NDArray[np.float64]:
    """The figure itself, then its value on each resample."""
    if not rows or np.isnan(value := statistic(np.arange(rows))):
        return np.array([np.nan])
    rng = np.random.default_rng(SEED)
    return np.array([value, *(statistic(rng.integers(rows, size=rows)) for _ in range(RESAMPLES))])


def _estimate(draws: NDArray[np.float64], rows: int) -> Estimate | None:
    if np.isnan(draws[0]):
        return None
    low, high = np.nanquantile(draws[1:], [0.025, 0.975])
    return Estimate(float(draws[0]), float(low), float(high), rows)
