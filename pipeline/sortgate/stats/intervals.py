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
    if not rows or np.isnan(value := statistic(np.arange(rows))):
        return None
    rng = np.random.default_rng(SEED)
    draws = [statistic(rng.integers(rows, size=rows)) for _ in range(RESAMPLES)]
    low, high = np.nanquantile(draws, [0.025, 0.975])
    return Estimate(float(value), float(low), float(high), rows)


def paired_difference(a: Statistic, b: Statistic, rows: int) -> Estimate | None:
    """B minus A, with both computed on the same resamples."""
    return bootstrap(lambda positions: b(positions) - a(positions), rows)
