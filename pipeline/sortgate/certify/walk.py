"""Learn-then-Test (arXiv 2110.01052) for a confidence threshold.

Validation fixes an ordered list of thresholds. Certification rows then test them in that order with
the exact binomial test, and the walk stops at the first failure. Because the order is fixed in
advance, no correction for multiple tests is needed.

A row that a guard rejects has the score -inf, so no threshold accepts it.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, expit, logit, softmax

from sortgate.certify.binomial import EXACT, BinomialTest
from sortgate.runtime.certificate import Claim

_STEPS = 100
_DEVIATIONS = np.linspace(-3, 3, 9)
_RISING = product(np.linspace(0.03, 0.45, 18) ** 2, np.linspace(-9, 2, 16), [0.5, 1, 1.5, 2.5])
_FLOORS, _LEVELS, _SLOPES = np.array([*_RISING, *[(1e-4, -20, 1)] * 100]).T[..., None]
"""Curves of a row's chance to be wrong against its rank in confidence: a floor, and a logistic rise.

The last hundred stand for a task that is simply easy.
"""
_RATES = np.geomspace(5e-4, 1, 70)
_DRIFTS = {1: 0.9, 2: 0.07, 4: 0.03}
"""By how much the errors may have grown since validation, and how likely that is."""


@dataclass(frozen=True)
class Sample:
    """One row per group: the model's score, and whether its answer is wrong."""

    scores: NDArray[np.float64]
    wrong: NDArray[np.bool_]

    def count(self, threshold: float) -> tuple[int, int]:
        """Rows accepted at the threshold, and the errors among them."""
        accepted = self.scores >= threshold
        return int(accepted.sum()), int(self.wrong[accepted].sum())


def candidate_thresholds(validation: Sample) -> list[float]:
    """Strict to loose, about one point of coverage apart. The last leaves only the guards."""
    scores = validation.scores[np.isfinite(validation.scores)]
    if not len(scores):
        return []
    steps = np.quantile(scores, np.arange(1, _STEPS) / _STEPS, method="lower")
    return sorted({*steps.tolist(), 0.0}, reverse=True)


def plan_walk(
    validation: Sample, certification_rows: int, risk_budget: float, test: BinomialTest = EXACT
) -> list[float]:
    """The thresholds to test, from the one most likely to pass to the loosest.

    With few rows the strictest is a poor start: it accepts so few that one error ends the walk. With many,
    a strict start costs nothing, and survives a validation split that was lucky or is out of date.
    """
    thresholds = candidate_thresholds(validation)
    if not thresholds:
        return []
    power = _power(validation, thresholds, certification_rows, risk_budget, test)
    start = len(power) - 1 - int(np.argmax(power[::-1]))  # Of equals, the one that accepts most.
    return thresholds[start:]


def supported_budget(validation: Sample, certification_rows: int) -> float | None:
    """The tightest whole percent that validation gives four chances in five of being certified."""
    if thresholds := candidate_thresholds(validation):
        for budget in np.arange(1, 51) / 100:
            if _power(validation, thresholds, certification_rows, budget, EXACT).max() >= 0.8:
                return float(budget)
    return None


def _power(
    validation: Sample, thresholds: list[float], rows: int, risk_budget: float, test: BinomialTest
) -> NDArray:
    """For each threshold, its chance to pass on so many certification rows.

    It is averaged over the true error rate, and over how many rows will be accepted. Power jumps at each
    count that allows one more error, so the expected count alone would pick a start with no row to spare.
    """
    accepted, errors = np.array([validation.count(threshold) for threshold in thresholds]).T
    coverage = accepted / len(validation.scores)
    spread = np.sqrt(coverage * (1 - coverage) * (1 / rows + 1 / len(validation.scores))) if rows else 0
    counts = np.round(rows * np.clip(coverage + spread * _DEVIATIONS[:, None], 0, 1))
    allowed = test.errors_allowed(counts, risk_budget)
    chances = _chances_of_rates(accepted, errors)
    steps, rates = np.nonzero((chances > 1e-5) & (3 * risk_budget > _RATES))  # The rest would add nothing.
    power = bdtr(allowed[:, steps].clip(0), counts[:, steps].astype(int), _RATES[rates]) * (
        allowed[:, steps] >= 0
    )
    return np.bincount(steps, softmax(-(_DEVIATIONS**2) / 2) @ power * chances[steps, rates], len(thresholds))


def _chances_of_rates(accepted: NDArray, errors: NDArray) -> NDArray:
    """[threshold, rate]: how likely each of `_RATES` is to be the true error among the rows that it accepts.

    Each curve counts by how well it explains validation, so a threshold borrows evidence from the others.
    """
    rows, wrong = np.diff(accepted, prepend=0), np.diff(errors, prepend=0)
    ranks = (accepted - rows / 2 + 0.25) / (accepted[-1] + 0.5)
    curves = (_FLOORS + (1 - _FLOORS) * expit(_LEVELS + _SLOPES * logit(ranks))).clip(max=0.99)
    weights = softmax(np.log(curves) @ wrong + np.log1p(-curves) @ (rows - wrong))
    curves, weights = curves[weights > 1e-5], weights[weights > 1e-5]
    risks = (curves * rows).cumsum(axis=1) / accepted
    chances = np.zeros((len(accepted), len(_RATES)))
    for factor, chance in _DRIFTS.items():
        nearest = np.sqrt(_RATES[1:] * _RATES[:-1]).searchsorted(factor * risks)
        np.add.at(chances, (np.arange(len(accepted)), nearest), chance * weights[:, None])
    return chances


def certify(
    validation: Sample, certification: Sample, risk_budget: float, test: BinomialTest = EXACT
) -> Claim:
    rows = len(certification.scores)
    walk = plan_walk(validation, rows, risk_budget, test)
    if not walk:
        return Claim(risk_budget, None, None, rows, 0, 0, "No validation row gets past the guards.")
    passed = None
    for threshold in walk:
        if not test.passes(*certification.count(threshold), risk_budget):
            break
        passed = threshold
    accepted, errors = certification.count(walk[0] if passed is None else passed)
    failure = _explain(certification, walk[0], risk_budget, test) if passed is None else None
    return Claim(risk_budget, passed, walk[0], rows, accepted, errors, failure)


def _explain(certification: Sample, start: float, risk_budget: float, test: BinomialTest) -> str:
    rows, (accepted, errors) = len(certification.scores), certification.count(start)
    certified = np.ceil(test.upper_bound(accepted, errors) * 1000) / 1000  # Never down to the budget.
    found = (
        f"The starting threshold accepts {accepted} of {rows} certification rows with {errors} wrong, "
        f"which certifies {certified:.1%}, not {risk_budget:.1%}."
    )
    if needed := test.rows_needed(errors / max(accepted, 1), risk_budget):
        more = max(int(np.ceil(needed * rows / accepted if accepted else needed)) - rows, 1)
        bound = "about" if accepted else "at least"
        return f"{found} It would take {bound} {more} more labelled, distinct certification rows."
    # These counts only word the advice. More rows move the start to a stricter threshold.
    stricter = (certification.count(t) for t in candidate_thresholds(certification) if t >= start)
    if any(n >= accepted / 10 and test.lower_bound(n, wrong) <= risk_budget for n, wrong in stricter):
        return f"{found} These rows do not show whether the model meets the budget. Label more, or raise it."
    return f"{found} At that error rate more rows will not help: improve the model or raise the budget."
