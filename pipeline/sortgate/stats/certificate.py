"""Learn-then-Test (arXiv 2110.01052) for a confidence threshold.

Validation fixes an ordered list of thresholds. Certification rows then test them in that order with
the exact binomial test, and the walk stops at the first failure. Because the order is fixed in
advance, no correction for multiple tests is needed.

A row that a guard rejects has the score -inf, so no threshold accepts it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from scipy.stats import beta, binom, norm

CONFIDENCE = 0.95
_STEPS = 100
_QUANTILES = norm.ppf((np.arange(15) + 0.5) / 15)


@dataclass(frozen=True)
class Sample:
    """One row per group: the model's score, and whether its answer is wrong."""

    scores: NDArray[np.float64]
    wrong: NDArray[np.bool_]

    def count(self, threshold: float) -> tuple[int, int]:
        """Rows accepted at the threshold, and the errors among them."""
        accepted = self.scores >= threshold
        return int(accepted.sum()), int(self.wrong[accepted].sum())


@dataclass(frozen=True)
class Certificate:
    risk_budget: float
    threshold: float | None
    """The loosest threshold that passed. None: nothing is certified, and everything escalates."""
    start_threshold: float | None
    rows: int
    accepted: int
    """At `threshold`; if there is none, at `start_threshold`, where the walk failed."""
    errors: int
    failure: str | None = None
    confidence: float = CONFIDENCE


def passes(accepted: int, errors: int, risk_budget: float) -> bool:
    """Whether so few errors would be too surprising from a model that is exactly on budget."""
    return bool(binom.cdf(errors, accepted, risk_budget) <= 1 - CONFIDENCE)


def candidate_thresholds(validation: Sample) -> list[float]:
    """Strict to loose, about one point of coverage apart. The last leaves only the guards."""
    scores = validation.scores[np.isfinite(validation.scores)]
    if not len(scores):
        return []
    steps = np.quantile(scores, np.arange(1, _STEPS) / _STEPS, method="lower")
    return sorted({*steps.tolist(), 0.0}, reverse=True)


def plan_walk(validation: Sample, certification_rows: int, risk_budget: float) -> list[float]:
    """The thresholds to test, from the one most likely to pass to the loosest.

    The strictest threshold is a poor start: it accepts so few rows that one error ends the walk.
    """
    thresholds = candidate_thresholds(validation)
    if not thresholds:
        return []
    power = _log_power(validation, thresholds, certification_rows, risk_budget)
    start = len(power) - 1 - int(np.argmax(power[::-1]))  # Of equals, the one that accepts most.
    return thresholds[start:]


def supported_budget(validation: Sample, certification_rows: int) -> float | None:
    """The tightest whole percent that validation gives four chances in five of being certified."""
    if thresholds := candidate_thresholds(validation):
        for budget in np.arange(1, 51) / 100:
            if _log_power(validation, thresholds, certification_rows, budget).max() >= np.log(0.8):
                return float(budget)
    return None


def _log_power(validation: Sample, thresholds: list[float], rows: int, risk_budget: float) -> NDArray:
    """For each threshold, the log of its chance to pass on so many certification rows.

    It is averaged over how many of them will be accepted. Power jumps at each count that allows one more
    error, so the expected count alone would pick a threshold that fails if a single row falls short.
    """
    accepted, errors = np.array([validation.count(threshold) for threshold in thresholds]).T
    coverage = accepted / len(validation.scores)
    spread = np.sqrt(coverage * (1 - coverage) * (1 / rows + 1 / len(validation.scores))) if rows else 0
    counts = np.round(rows * np.clip(coverage + spread * _QUANTILES[:, None], 0, 1))
    allowed = binom.ppf(1 - CONFIDENCE, counts, risk_budget) - 1
    return logsumexp(binom.logcdf(allowed, counts, (errors + 0.5) / (accepted + 1)), 0, b=1 / len(counts))


def certify(validation: Sample, certification: Sample, risk_budget: float) -> Certificate:
    rows = len(certification.scores)
    walk = plan_walk(validation, rows, risk_budget)
    if not walk:
        return Certificate(risk_budget, None, None, rows, 0, 0, "No validation row gets past the guards.")
    passed = None
    for threshold in walk:
        if not passes(*certification.count(threshold), risk_budget):
            break
        passed = threshold
    accepted, errors = certification.count(walk[0] if passed is None else passed)
    failure = _explain(rows, accepted, errors, risk_budget) if passed is None else None
    return Certificate(risk_budget, passed, walk[0], rows, accepted, errors, failure)


def rows_needed(error_rate: float, risk_budget: float) -> int | None:
    """Accepted rows with which a model that errs at this rate passes; None if a million would not do."""
    rows = np.unique(np.geomspace(1, 1e6, 10_000).round())
    passing = rows[binom.cdf(np.ceil(rows * error_rate), rows, risk_budget) <= 1 - CONFIDENCE]
    return int(passing[0]) if len(passing) else None


def tightest_budget(accepted: int, errors: int = 0) -> float:
    """The smallest risk that these counts certify: the one-sided Clopper-Pearson bound."""
    return float(beta.ppf(CONFIDENCE, errors + 1, accepted - errors)) if errors < accepted else 1.0


def _explain(rows: int, accepted: int, errors: int, risk_budget: float) -> str:
    certified = np.ceil(tightest_budget(accepted, errors) * 1000) / 1000  # Never down to the budget.
    found = (
        f"The starting threshold accepts {accepted} of {rows} certification rows with {errors} wrong, "
        f"which certifies {certified:.1%}, not {risk_budget:.1%}."
    )
    needed = rows_needed(errors / max(accepted, 1), risk_budget)
    if needed is None and binom.sf(errors - 1, accepted, risk_budget) > 1 - CONFIDENCE:
        return f"{found} These rows do not show whether the model meets the budget. Label more, or raise it."
    if needed is None:
        return f"{found} At that error rate more rows will not help: improve the model or raise the budget."
    more = max(int(np.ceil(needed * rows / accepted if accepted else needed)) - rows, 1)
    bound = "about" if accepted else "at least"
    return f"{found} It would take {bound} {more} more labelled, distinct certification rows."
