"""Certify a gate's two thresholds, and trace risk against coverage.

Whether a row is eligible is asked of `decide`, with the threshold under test set to zero. So each
guard that serving applies is part of what is certified.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sortgate.certify.calibration import ece
from sortgate.certify.intervals import EXACT, BinomialTest, proportion
from sortgate.certify.outcomes import Outcome
from sortgate.certify.settings import SweepSettings
from sortgate.certify.walk import (
    Sample,
    candidate_thresholds,
    certify,
    choose_budget,
    likely_reach,
    plan_walk,
)
from sortgate.runtime.certificate import Certificate
from sortgate.runtime.decision import UNKNOWN, Thresholds, decide

_MIN_BAND_ROWS = 30


def certify_gate(
    validation: Sequence[Outcome],
    certification: Sequence[Outcome],
    settings: SweepSettings,
    test: BinomialTest = EXACT,
) -> Certificate:
    """Certify the threshold for answers and, if the task has subclasses, the one for those."""
    planning, rows = answer_sample(validation), len(certification)
    budget = choose_budget(planning, rows) if settings.risk_budget == "auto" else settings.risk_budget
    answer = certify(planning, answer_sample(certification), budget, test, _ceiling(budget, settings))
    certificate = Certificate(Thresholds(answer.threshold), answer)
    if answer.threshold is None or not any(outcome.sublabel for outcome in validation):
        return certificate
    return _with_subclasses(certificate, validation, certification, settings, test)


def _with_subclasses(
    certificate: Certificate,
    validation: Sequence[Outcome],
    certification: Sequence[Outcome],
    settings: SweepSettings,
    test: BinomialTest,
) -> Certificate:
    """Add the subclass's threshold to a certificate whose answers are certified.

    The rule under test must be fixed beforehand, and serving must drop no row from it. A subclass is never
    surer than its type, so that holds if its threshold, or its floor, is no lower than the type's threshold.
    """
    answer, rows = certificate.answer, len(certification)
    assert answer.threshold is not None
    assert answer.start_threshold is not None
    asked = settings.sublabel_risk_budget
    budget = max(answer.risk_budget, 0.05) if asked == "auto" else asked
    ceiling = _ceiling(budget, settings)

    types = answer_sample(validation)
    even, likely = (likely_reach(types, rows, answer.risk_budget, test, chance) for chance in (0.5, 0.8))
    walk = plan_walk(sublabel_sample(validation, 0), rows, budget, test, ceiling)
    if walk and even is not None and walk[0] >= even:
        floor = 0.0  # The subclass's walk starts above where the type's will probably end.
    elif likely is None:
        floor = answer.start_threshold
    else:
        floor = min(likely, answer.start_threshold)

    loosest = answer.threshold if answer.threshold > floor else 0
    samples = sublabel_sample(validation, floor), sublabel_sample(certification, floor)
    claim = certify(*samples, budget, test, ceiling, loosest)
    thresholds = replace(certificate.thresholds, sublabel=claim.threshold, sublabel_floor=floor)
    return replace(certificate, thresholds=thresholds, sublabel=claim)


def with_budget(settings: SweepSettings, certificate: Certificate) -> SweepSettings:
    """Fix the budget that was chosen, so that a baseline or a renewal is held to the same one."""
    return settings.model_copy(update={"risk_budget": certificate.answer.risk_budget, "trials": {}})


def _ceiling(budget: float, settings: SweepSettings) -> float:
    return round(budget * settings.ceiling_ratio, 9)


def answer_sample(outcomes: Sequence[Outcome]) -> Sample:
    """Score each row by its confidence, or by -inf if a guard escalates it."""
    decisions = [decide(o.id, o.assessment, Thresholds(0)) for o in outcomes]
    scores = [d.confidence if d.route == "accept" else -np.inf for d in decisions]
    return Sample(np.array(scores), np.array([not o.correct for o in outcomes], bool))


def sublabel_sample(outcomes: Sequence[Outcome], floor: float) -> Sample:
    """Do the same for subclasses, leaving out the rows whose subclass was not labelled."""
    judged = [o for o in outcomes if o.sublabel_correct is not None]
    decisions = [decide(o.id, o.assessment, Thresholds(0, 0, floor)) for o in judged]
    scores = [
        d.guess.sublabel_confidence if d.guess and d.sublabel != UNKNOWN else -np.inf for d in decisions
    ]
    return Sample(np.array(scores), np.array([not o.sublabel_correct for o in judged], bool))


def risk_coverage(validation: Sequence[Outcome], certification: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Measure each candidate threshold on the certification rows. Its band is the rows that it accepts."""
    sample = answer_sample(certification)
    curve = []
    for threshold in candidate_thresholds(answer_sample(validation)):
        band = sample.scores >= threshold
        risk = proportion(sample.wrong[band])
        if risk:
            measured = risk.rows >= _MIN_BAND_ROWS
            curve.append(
                {
                    "threshold": threshold,
                    "accepted": risk.rows,
                    "coverage": float(band.mean()),
                    "risk": risk.value,
                    "wilson_high": risk.high,
                    "exact_high": EXACT.upper_bound(*sample.count(threshold)),
                    "band_ece": ece(sample.scores[band], ~sample.wrong[band]) if measured else None,
                }
            )
    return curve
