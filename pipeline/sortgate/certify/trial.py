"""Trials: a frozen model and its walk are tested against the teacher, on audits that arrive later.

All the trials of a gate's life share one 5%. The k-th gets 5% x 4 / ((k + 3)(k + 4)), which sums to 5% and
leaves more for the later trials, whose models stay in service longest, than 5% / (k(k + 1)) would.

A trial's length is fixed before its first row, so the exact test applies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from sortgate.certify.intervals import EXACT, BinomialTest
from sortgate.certify.walk import Sample, plan_to_beat
from sortgate.runtime.certificate import CONFIDENCE, Certificate, Claim, Trial
from sortgate.runtime.decision import Assessment, Thresholds, decide

TRIAL_AUDIT_RATE = 0.75
_SPREAD = 4
_LENGTHS = [int(round(500 * 2 ** (step / 3), -1)) for step in range(-4, 17)]
_LEAST_GAIN = 0.01
_HORIZON_GROWTH, _LEAST_HORIZON = 4, 6000
"""A version is expected to serve for so many times the requests so far."""
_ALWAYS_ALLOWED_ROWS = 500


@dataclass(frozen=True)
class TrialPlan:
    trial: Trial
    risk_budget: float
    rows: int
    thresholds: Sequence[float]
    """Strict to loose."""


def alpha(number: int) -> float:
    return (1 - CONFIDENCE) * _SPREAD / ((number + _SPREAD - 1) * (number + _SPREAD))


def whole_answer(threshold: float | None) -> Thresholds:
    return Thresholds(threshold, threshold, whole=True)


def score(assessment: Assessment) -> float:
    """The strictest threshold at which the whole answer is accepted, or -inf if a guard refuses it."""
    if decide("", assessment, whole_answer(0)).route != "accept":
        return -np.inf
    guess = assessment.guess
    return (
        assessment.confidence if not guess or guess.sublabel_confidence is None else guess.sublabel_confidence
    )


def plan_trial(
    validation: Sample, number: int, risk_budget: float, teacher: str, *, coverage: float, requests: int
) -> TrialPlan | None:
    """The length that is likely to save most calls. None if no trial repays its audits.

    `coverage` is the share that the gate in service accepts. An audit of those costs a call, and a longer
    trial keeps the better model waiting. None is longer than the `requests` so far, since by its end there
    would be twice the data to train on.
    """
    trial, best, saved = Trial(number, alpha(number), teacher), None, 0.0
    rate = TRIAL_AUDIT_RATE if coverage else 1
    horizon = max(_HORIZON_GROWTH * requests, _LEAST_HORIZON)
    for rows in takewhile(lambda rows: rows <= max(requests, _ALWAYS_ALLOWED_ROWS), _LENGTHS):
        walk, gain = plan_to_beat(validation, rows, risk_budget, _test(trial), coverage)
        net = gain * (horizon - rows / rate) - coverage * rows
        if gain >= _LEAST_GAIN and net > saved:
            best, saved = TrialPlan(trial, risk_budget, rows, walk), net
    return best


def judge_trial(plan: TrialPlan, audits: Sample) -> Certificate:
    if len(audits.scores) != plan.rows:
        raise ValueError(f"The trial was fixed at {plan.rows} rows, and was given {len(audits.scores)}.")
    test, start = _test(plan.trial), plan.thresholds[0]
    passed = list(takewhile(lambda t: test.passes(*audits.count(t), plan.risk_budget), plan.thresholds))
    threshold = passed[-1] if passed else None
    accepted, errors = audits.count(passed[-1] if passed else start)
    claim = Claim(
        plan.risk_budget, threshold, start, plan.rows, accepted, errors, risk_bound=plan.risk_budget
    )
    if not passed:
        failure = f"It differed from the teacher on {errors:,} of the {accepted:,} audits that it accepted."
        claim = replace(claim, failure=failure, risk_bound=None)
    return Certificate(whole_answer(threshold), claim, trial=plan.trial)


def _test(trial: Trial) -> BinomialTest:
    return replace(EXACT, alpha=trial.alpha)
