"""Whether a certificate holds on new rows, by tests that may be repeated as more rows are labelled."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from scipy.stats import fisher_exact

from sortgate.certify.intervals import ANYTIME
from sortgate.certify.outcomes import Outcome
from sortgate.certify.sweep import answer_sample, sublabel_sample
from sortgate.certify.walk import Sample
from sortgate.runtime.certificate import Certificate, Claim

Verdict = Literal["holds", "violated", "too_few_rows", "not_random", "not_certified"]


@dataclass(frozen=True, kw_only=True)
class Retest:
    verdict: Verdict
    risk_budget: float
    """The bound that the certificate states."""
    rows: int
    accepted: int = 0
    errors: int = 0
    risk: float | None = None
    risk_low: float = 0.0
    risk_high: float = 1.0
    """Each bound is one-sided, at the certificate's confidence, however often it is taken."""
    more_rows: int | None = None
    """About how many would show that it holds, at these rates. None if no number would."""


def check(sample: Sample, claim: Claim, lenient: Sample | None = None) -> Retest:
    """If `sample` may overstate the error, `lenient` is one that cannot, and gives the lower bound."""
    rows, threshold, risk_budget = len(sample.scores), claim.threshold, claim.bound
    if threshold is None:
        return Retest(verdict="not_certified", risk_budget=risk_budget, rows=rows)
    accepted, errors = sample.count(threshold)
    low, high = (
        ANYTIME.lower_bound(*(lenient or sample).count(threshold)),
        ANYTIME.upper_bound(accepted, errors),
    )
    verdict: Verdict = (
        "holds" if high <= risk_budget else "violated" if low >= risk_budget else "too_few_rows"
    )
    more_rows = None
    if verdict == "too_few_rows" and (accepted or not rows):
        needed = ANYTIME.rows_needed(errors / max(accepted, 1), risk_budget)
        more_rows = needed and max(math.ceil(needed * rows / accepted if accepted else needed) - rows, 1)
    return Retest(
        verdict=verdict,
        risk_budget=risk_budget,
        rows=rows,
        accepted=accepted,
        errors=errors,
        risk=errors / accepted if accepted else None,
        risk_low=low,
        risk_high=high,
        more_rows=more_rows,
    )


def check_gate(outcomes: Sequence[Outcome], certificate: Certificate) -> tuple[Retest, Retest | None]:
    """The answer's check and the subclass's, which needs both a certificate and rows with a subclass."""
    thresholds = certificate.thresholds
    answer = check(answer_sample(outcomes), certificate.answer)
    if answer.verdict == "too_few_rows" and selection(answer, certificate.answer) == "escalated":
        answer = replace(answer, verdict="not_random", more_rows=None)
    labelled = [outcome for outcome in outcomes if outcome.sublabel]
    if not certificate.sublabel or thresholds.sublabel is None or not labelled:
        return answer, None
    # Types without subclasses are judged in full, and the others only where a row has one.
    sample, lenient = (sublabel_sample(rows, thresholds.sublabel_floor) for rows in (outcomes, labelled))
    return answer, check(sample, certificate.sublabel, lenient)


def selection(answer: Retest, claim: Claim) -> Literal["escalated", "accepted"] | None:
    """What the rows were picked for, if the other route is clearly under a quarter as common as it was."""
    now, then = ((n, rows - n) for n, rows in ((answer.accepted, answer.rows), (claim.accepted, claim.rows)))
    if claim.threshold is None or not answer.rows or fisher_exact([now, then]).pvalue > 1e-3:
        return None
    rare = [4 * new / answer.rows < old / claim.rows for new, old in zip(now, then, strict=True)]
    return "escalated" if rare[0] else "accepted" if rare[1] and claim.threshold else None


def worst(checks: Iterable[Retest | None]) -> Verdict:
    order = ["holds", "too_few_rows", "not_random", "not_certified", "violated"]
    return max((check.verdict for check in checks if check), key=order.index)
