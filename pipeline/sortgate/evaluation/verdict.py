"""Whether a certificate holds on new rows: two one-sided exact binomial tests, at the shipped threshold."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from scipy.stats import binom

from sortgate.export.outcomes import Outcome
from sortgate.export.sweep import answer_sample, sublabel_sample
from sortgate.runtime.decision import Thresholds
from sortgate.stats.certificate import CONFIDENCE, Sample, passes, rows_needed, tightest_budget

Verdict = Literal["holds", "violated", "too_few_rows", "not_certified"]


@dataclass(frozen=True, kw_only=True)
class Check:
    verdict: Verdict
    risk_budget: float
    rows: int
    accepted: int = 0
    errors: int = 0
    risk: float | None = None
    risk_low: float = 0.0
    risk_high: float = 1.0
    """Each bound is one-sided, at the certificate's confidence."""
    more_rows: int | None = None
    """About how many would show that it holds, at these rates. None if no number would."""


def check(sample: Sample, threshold: float | None, risk_budget: float) -> Check:
    rows = len(sample.scores)
    if threshold is None:
        return Check(verdict="not_certified", risk_budget=risk_budget, rows=rows)
    accepted, errors = sample.count(threshold)
    verdict: Verdict = "too_few_rows"
    more_rows = None
    if passes(accepted, errors, risk_budget):
        verdict = "holds"
    elif binom.sf(errors - 1, accepted, risk_budget) <= 1 - CONFIDENCE:
        verdict = "violated"
    elif (accepted or not rows) and (needed := rows_needed(errors / max(accepted, 1), risk_budget)):
        more_rows = max(math.ceil(needed * rows / accepted if accepted else needed) - rows, 1)
    return Check(
        verdict=verdict,
        risk_budget=risk_budget,
        rows=rows,
        accepted=accepted,
        errors=errors,
        risk=errors / accepted if accepted else None,
        risk_low=1 - tightest_budget(accepted, accepted - errors),
        risk_high=tightest_budget(accepted, errors),
        more_rows=more_rows,
    )


def check_gate(outcomes: Sequence[Outcome], certificate: dict[str, Any]) -> tuple[Check, Check | None]:
    """The answer's check and the subclass's, which needs both a certificate and rows with a subclass."""
    thresholds = Thresholds(**certificate["thresholds"])
    answer = check(answer_sample(outcomes), thresholds.answer, certificate["answer"]["risk_budget"])
    if thresholds.sublabel is None or not any(outcome.sublabel for outcome in outcomes):
        return answer, None
    sample = sublabel_sample(outcomes, thresholds.sublabel_floor)
    return answer, check(sample, thresholds.sublabel, certificate["sublabel"]["risk_budget"])


def worst(checks: Iterable[Check | None]) -> Verdict:
    order = ["holds", "too_few_rows", "not_certified", "violated"]
    return max((check.verdict for check in checks if check), key=order.index)
