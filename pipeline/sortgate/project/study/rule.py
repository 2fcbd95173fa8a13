"""The study's intervals and its verdict.

An arm's measure is an array [seed, draw]: the figure itself, then its value on each resample of the rows.
Every run met the same resamples, so differences are paired by row. Each arm's seeds are resampled apart.
"""

import warnings
from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from sortgate.measure.figures import lower_is_better
from sortgate.measure.intervals import SEED, Estimate, estimate
from sortgate.project.study.design import Gain, Rule

StudyVerdict = Literal["regression", "no gain", "inconclusive", "adopt"]
"""From the worst. Under all but the last, training from scratch stands."""


def pooled(arm: NDArray, rows: int) -> Estimate | None:
    """The mean over seeds."""
    return estimate(_over_seeds(arm, np.random.default_rng(SEED)), rows)


def difference(arm: NDArray, control: NDArray, rows: int) -> Estimate | None:
    rng = np.random.default_rng(SEED)
    return estimate(_over_seeds(arm, rng) - _over_seeds(control, rng), rows)


def verdict(rule: Rule, differences: Mapping[str, Estimate | None]) -> StudyVerdict:
    """Of an arm against one control. A measure that is undefined can neither show a gain nor rule one out."""
    gains = {name: gap and _as_gain(name, gap) for name, gap in differences.items()}
    if any((gain := gains[name]) and gain.high < 0 for name in rule.no_regression):
        return "regression"
    if any(_counts(gains[name], needed) for name, needed in rule.any_gain.items()):
        return "adopt"
    if all((gain := gains[name]) and gain.high < needed.worth for name, needed in rule.any_gain.items()):
        return "no gain"
    return "inconclusive"


def worst(verdicts: list[StudyVerdict]) -> StudyVerdict:
    return min(verdicts, key=get_args(StudyVerdict).index)


def _as_gain(measure: str, gap: Estimate) -> Estimate:
    return Estimate(-gap.value, -gap.high, -gap.low, gap.rows) if lower_is_better(measure) else gap


def _counts(gain: Estimate | None, needed: Gain) -> bool:
    return gain is not None and (gain.low > 0 if needed.needs == "interval" else gain.value >= needed.worth)


def _over_seeds(arm: NDArray, rng: np.random.Generator) -> NDArray:
    seeds, draws = arm.shape
    picks = rng.integers(seeds, size=arm.shape)
    picks[:, 0] = range(seeds)
    with warnings.catch_warnings(action="ignore"):  # Of a draw in which no seed has a figure.
        return np.nanmean(arm[picks, np.arange(draws)], axis=0)
