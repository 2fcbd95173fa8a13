from functools import cache

import numpy as np
import pytest

from sortgate.certify.trial import TrialPlan, alpha, judge_trial, plan_trial
from sortgate.certify.walk import Sample
from sortgate.runtime.certificate import Trial

BUDGET, ROWS = 0.05, 1000


def lives_with_a_bad_gate(alpha_of):
    """Of 2,000 lives of 20 candidates, all just over budget, the share that put one into service."""

    @cache
    def passes(number, errors):
        plan = TrialPlan(Trial(number, alpha_of(number), "t"), BUDGET, ROWS, [0.0])
        return not judge_trial(plan, Sample(np.ones(ROWS), np.arange(ROWS) < errors)).answer.failure

    lives = np.random.default_rng(0).binomial(ROWS, BUDGET * 1.001, (2000, 20))
    return np.mean([any(passes(*trial) for trial in enumerate(life, 1)) for life in lives.tolist()])


def test_all_the_trials_of_a_life_hold_together():
    assert 0 < lives_with_a_bad_gate(alpha) <= 0.05


def test_a_fresh_five_percent_for_each_trial_does_not():
    assert lives_with_a_bad_gate(lambda _: 0.05) > 0.4


def test_trials_share_five_percent():
    assert 0.0499 < sum(map(alpha, range(1, 100_000))) <= 0.05


def test_walk_ends_at_the_first_threshold_that_fails():
    scores = np.repeat([0.9, 0.5, 0.1], [300, 100, 5000])
    plan = TrialPlan(Trial(1, alpha(1), "t"), BUDGET, len(scores), [0.9, 0.5, 0.1])
    assert judge_trial(plan, Sample(scores, scores == 0.5)).answer.threshold == 0.9
    with pytest.raises(ValueError, match="fixed at"):
        judge_trial(plan, Sample(scores[1:], scores[1:] == 0.5))


@pytest.mark.parametrize(("error", "coverage", "planned"), [(0.01, 0, True), (0.3, 0, False), (0, 1, False)])
def test_trial_is_spent_only_on_a_model_that_may_pass_and_beat_the_gate(error, coverage, planned):
    rng = np.random.default_rng(0)
    validation = Sample(rng.random(1000), rng.random(1000) < error)
    assert bool(plan_trial(validation, 1, BUDGET, "t", coverage=coverage, requests=2000)) == planned
