"""Learn-then-Test (arXiv 2110.01052) for a confidence threshold.

Validation fixes an ordered list of thresholds. Certification rows then test them in that order with
the exact binomial test, and the walk stops at the first failure. Because the order is fixed in
advance, no correction for multiple tests is needed.

If the start fails, its own upper bound may ship instead, under a ceiling. That is still one test: if the
start is over budget, the claim is false only when that bound is; if not, only when the walk passes the first
threshold that is.

A row that a guard rejects has the score -inf, so no threshold accepts it.
"""

import math
from dataclasses import dataclass
from itertools import product, takewhile

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax

from sortgate.certify.intervals import EXACT, BinomialTest
from sortgate.runtime.certificate import Claim

BUDGETS = (0.02, 0.05, 0.1)
_LIKELY = 0.8
_MOST_INPUTS = 2 / 3
_STEPS = 100
_STRIDES = (1, 3, 8)
_DRAWS = 400
_PASS_BONUS, _NEAR_MISS_FACTOR = 0.2, 0.6
"""A plan's utility is its coverage plus the bonus. The factor scales it if the budget is missed."""
_RISING = product(np.linspace(0.03, 0.45, 18) ** 2, np.linspace(-9, 2, 16), [0.5, 1, 1.5, 2.5])
_FLOORS, _LEVELS, _SLOPES = np.array([*_RISING, *[(1e-4, -20, 1)] * 100]).T[..., None]
"""Curves of a row's chance to be wrong against its rank in confidence: a floor, and a logistic rise.

The last hundred stand for a task that is simply easy.
"""
_DRIFTS = {1: 0.9, 2: 0.07, 4: 0.03}
"""By how much the errors may have grown since validation, and how likely that is."""


@dataclass(frozen=True)
class Sample:
    """One row per group: the model's score, and whether its answer is wrong."""

    scores: NDArray[np.float64]
    wrong: NDArray[np.bool_]

    def count(self, threshold: float) -> tuple[int, int]:
        """Count the rows that the threshold accepts, and the errors among them."""
        accepted = self.scores >= threshold
        return int(accepted.sum()), int(self.wrong[accepted].sum())


def candidate_thresholds(validation: Sample) -> list[float]:
    """Return thresholds from strict to loose, about one point of coverage apart. The last is zero."""
    scores = validation.scores[np.isfinite(validation.scores)]
    if not len(scores):
        return []
    steps = np.quantile(scores, np.arange(1, _STEPS) / _STEPS, method="lower")
    return sorted({*steps.tolist(), 0.0}, reverse=True)


def plan_walk(
    validation: Sample, rows: int, risk_budget: float, test: BinomialTest = EXACT, ceiling: float = 0
) -> list[float]:
    """Choose the thresholds to test on so many rows: the start and stride that do best on simulated rows.

    With few rows, a strict start or a short stride lets one unlucky error end the walk. With many, a strict
    start costs nothing, and survives a validation split that was lucky or is out of date.
    """
    if not (thresholds := candidate_thresholds(validation)):
        return []
    accepted, errors = _simulate_counts(validation, thresholds, rows)
    utility = _PASS_BONUS + accepted / max(rows, 1)
    fallback = np.zeros_like(utility)
    if ceiling > risk_budget:
        near_miss = test.passes(accepted, errors, min(ceiling, 0.999))
        fallback[near_miss] = utility[near_miss] * _NEAR_MISS_FACTOR
    return _best_walk(thresholds, test.passes(accepted, errors, risk_budget), utility, fallback)


def _best_walk(thresholds: list[float], passes: NDArray, utility: NDArray, fallback: NDArray) -> list[float]:
    """Return the walk with the highest mean utility.

    The arrays are [draw, threshold]. `fallback` is the utility of a walk that starts there and fails.
    """
    last, plans = len(thresholds) - 1, []
    for stride in _STRIDES:
        reached = utility.copy()  # The utility of where the walk ends, if it passes here.
        for step in reversed(range(last)):
            then = min(step + stride, last)
            reached[:, step] = np.where(passes[:, then], reached[:, then], utility[:, step])
        gains = np.where(passes, reached, fallback).mean(axis=0)
        # A tie goes to the strictest start. If no start ever passes, the loosest is taken.
        plans.append((gains.max(), -stride, int(gains.argmax()) if gains.any() else last))
    _, negated_stride, start = max(plans)
    return [*thresholds[start:last:-negated_stride], thresholds[last]]


def likely_reach(
    validation: Sample, rows: int, risk_budget: float, test: BinomialTest = EXACT, least: float = _LIKELY
) -> float | None:
    """Return the loosest threshold whose chance to pass is at least `least`, or None if there is none."""
    if not (thresholds := candidate_thresholds(validation)):
        return None
    chances = test.passes(*_simulate_counts(validation, thresholds, rows), risk_budget).mean(axis=0)
    return min((t for t, chance in zip(thresholds, chances, strict=True) if chance >= least), default=None)


def choose_budget(validation: Sample, rows: int) -> float:
    """Return the tightest of `BUDGETS` that is likely to pass at a threshold that accepts most inputs."""
    for budget in BUDGETS[:-1]:
        reach = likely_reach(validation, rows, budget)
        if reach is not None and validation.count(reach)[0] >= _MOST_INPUTS * len(validation.scores):
            return budget
    return BUDGETS[-1]


def supported_budget(validation: Sample, rows: int) -> float | None:
    """Return the tightest whole percent that is likely to pass."""
    budgets = (percent / 100 for percent in range(1, 51))
    return next((budget for budget in budgets if likely_reach(validation, rows, budget) is not None), None)


def _simulate_counts(validation: Sample, thresholds: list[float], rows: int) -> tuple[NDArray, NDArray]:
    """Simulate certification samples that validation makes plausible, and count accepted rows and errors.

    Both arrays are [draw, threshold]. Each draw takes a curve by how well it explains validation, so
    thresholds share their evidence.
    """
    accepted, errors = np.array([validation.count(threshold) for threshold in thresholds]).T
    band, wrong = np.diff(accepted, prepend=0), np.diff(errors, prepend=0)
    ranks = (accepted - band / 2 + 0.25) / (accepted[-1] + 0.5)
    curves = (_FLOORS + (1 - _FLOORS) * expit(_LEVELS + _SLOPES * logit(ranks))).clip(max=0.99)
    weights = softmax(np.log(curves) @ wrong + np.log1p(-curves) @ (band - wrong))

    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.append(band, len(validation.scores) - accepted[-1]) + 1e-3, _DRAWS)
    counts = rng.multinomial(rows, shares)[:, :-1]
    drifts = rng.choice(list(_DRIFTS), (_DRAWS, 1), p=list(_DRIFTS.values()))
    chances = (drifts * curves[rng.choice(len(curves), _DRAWS, p=weights)]).clip(max=1)
    return counts.cumsum(axis=1), rng.binomial(counts, chances).cumsum(axis=1)


def certify(
    validation: Sample,
    certification: Sample,
    risk_budget: float,
    test: BinomialTest = EXACT,
    ceiling: float = 0,
    loosest: float = 0,
) -> Claim:
    """Plan a walk on validation, and return what the certification rows prove along it.

    The walk stops short of any threshold below `loosest`, which may depend on the certification rows.
    """
    rows = len(certification.scores)
    if not rows:
        failure = (
            "It has no certification rows, so nothing is proved of it alone, and it accepts nothing. In a "
            "router, the account bounds how often the answers differ from the teacher's. To use it alone, "
            "certify it on a random labelled sample with `sortgate evaluate --recertify`."
        )
        return Claim(risk_budget, None, None, 0, 0, 0, failure)
    planned = plan_walk(validation, rows, risk_budget, test, ceiling)
    walk = [threshold for threshold in planned if threshold >= loosest]
    if not walk:
        failure = (
            "Loosen sweep.risk_budget: too few types are accepted for the subclass's test."
            if planned
            else "Loosen the guards under `calibrate`: no validation row gets past them."
        )
        return Claim(risk_budget, None, None, rows, 0, 0, failure)
    passed = list(
        takewhile(lambda threshold: test.passes(*certification.count(threshold), risk_budget), walk)
    )
    threshold = passed[-1] if passed else walk[0]
    accepted, errors = certification.count(threshold)
    bound = risk_budget if passed else math.ceil(test.upper_bound(accepted, errors) * 1000) / 1000
    if passed or (bound <= ceiling and bound < 1):
        return Claim(risk_budget, threshold, walk[0], rows, accepted, errors, risk_bound=bound)
    failure = (
        f"{_advice(certification, threshold, risk_budget, test)} The starting threshold accepts {accepted} "
        f"of {rows} certification rows with {errors} wrong, which certifies {bound:.1%}, "
        f"not {risk_budget:.1%}."
    )
    return Claim(risk_budget, None, threshold, rows, accepted, errors, failure)


def _advice(certification: Sample, start: float, risk_budget: float, test: BinomialTest) -> str:
    rows, (accepted, errors) = len(certification.scores), certification.count(start)
    if more := test.more_rows(rows, accepted, errors, risk_budget):
        return f"Label {'about' if accepted else 'at least'} {more} more distinct rows to certify on."
    # These counts only word the advice. More rows move the start to a stricter threshold.
    stricter = (certification.count(t) for t in candidate_thresholds(certification) if t >= start)
    if any(n >= accepted / 10 and test.lower_bound(n, wrong) <= risk_budget for n, wrong in stricter):
        return "Label more rows, or raise the budget: these do not show whether the model meets the budget."
    return "Improve the model, or raise the budget: at this error rate, more rows will not help."
