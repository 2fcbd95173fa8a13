"""Certify a gate's two thresholds, and trace risk against coverage.

Whether a row is eligible is asked of `decide`, with the threshold under test set to zero. So each
guard that serving applies is part of what is certified.
"""

from collections.abc import Sequence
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
    planning, rows = answer_sample(validation), len(certification)
    budget = choose_budget(planning, rows) if settings.risk_budget == "auto" else settings.risk_budget
    answer = certify(planning, answer_sample(certification), budget, test, _ceiling(budget, settings))
    if answer.threshold is None or answer.start_threshold is None or not any(o.sublabel for o in validation):
        return Certificate(Thresholds(answer.threshold), answer)

    # The rule under test is fixed beforehand, and serving must drop no row from it. A subclass is never surer
    # than its type, so that holds if its threshold, or its floor, is no lower than the type's threshold.
    own = max(budget, 0.05) if settings.sublabel_risk_budget == "auto" else settings.sublabel_risk_budget
    even, likely = (likely_reach(planning, rows, budget, test, chance) for chance in (0.5, 0.8))
    start = plan_walk(sublabel_sample(validation, 0), rows, own, test, _ceiling(own, settings))[:1]
    floor = answer.start_threshold if likely is None else min(likely, answer.start_threshold)
    floor = 0.0 if start and even is not None and start[0] >= even else floor
    loosest = answer.threshold if answer.threshold > floor else 0
    samples = sublabel_sample(validation, floor), sublabel_sample(certification, floor)
    sublabel = certify(*samples, own, test, _ceiling(own, settings), loosest)
    return Certificate(Thresholds(answer.threshold, sublabel.threshold, floor), answer, sublabel)


def with_budget(settings: SweepSettings, certificate: Certificate) -> SweepSettings:
    """With the budget that was chosen, so that a baseline or a renewal answers to the same one."""
    return settings.model_copy(update={"risk_budget": certificate.answer.risk_budget, "trials": {}})


def _ceiling(budget: float, settings: SweepSettings) -> float:
    return round(budget * settings.ceiling_ratio, 9)


def answer_sample(outcomes: Sequence[Outcome]) -> Sample:
    decisions = [decide(o.id, o.assessment, Thresholds(0)) for o in outcomes]
    scores = [d.confidence if d.route == "accept" else -np.inf for d in decisions]
    return Sample(np.array(scores), np.array([not o.correct for o in outcomes], bool))


def sublabel_sample(outcomes: Sequence[Outcome], floor: float) -> Sample:
    """Without the rows whose subclass was not labelled."""
    judged = [o for o in outcomes if o.sublabel_correct is not None]
    decisions = [decide(o.id, o.assessment, Thresholds(0, 0, floor)) for o in judged]
    scores = [
        d.guess.sublabel_confidence if d.guess and d.sublabel != UNKNOWN else -np.inf for d in decisions
    ]
    return Sample(np.array(scores), np.array([not o.sublabel_correct for o in judged], bool))


def risk_coverage(validation: Sequence[Outcome], certification: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Each candidate threshold on the certification rows. The band is the rows that it accepts."""
    sample = answer_sample(certification)
    curve = []
    for threshold in candidate_thresholds(answer_sample(validation)):
        band = sample.scores >= threshold
        if risk := proportion(sample.wrong[band]):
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
