import math

import numpy as np
import pytest

from benchmarks.account import calm
from benchmarks.certificate import POPULATIONS
from sortgate.certify.account import FIRST_DEBTS, LEVELS, Account, charges


@pytest.mark.parametrize("rate", [0.003, 0.01, 0.05, 0.13, 0.5, 1])
def test_each_charge_makes_a_wrong_guess_a_fair_bet(rate):
    for level, charge in zip(LEVELS, charges(rate), strict=True):
        assert math.isfinite(charge) == (rate > 1 - math.exp(-level))
        if math.isfinite(charge):
            assert (1 - rate) * math.exp(level) + rate * math.exp(-level * charge) == pytest.approx(1)


@pytest.mark.parametrize("guesses", [300, 3000, 10_000])
@pytest.mark.parametrize("rate", [0.01, 0.04, 0.15])
def test_wrong_answers_pass_the_least_debt_in_at_most_5_percent_of_lives(rate, guesses):
    audits = (np.random.default_rng(0).random((500, guesses), "f4") < rate).cumsum(axis=1)
    served, lines = np.arange(1, guesses + 1) - audits, zip(FIRST_DEBTS, charges(rate), strict=True)
    passed = [(served > first + charge * audits).any(axis=1) for first, charge in lines if charge < math.inf]
    assert np.any(passed, axis=0).mean() <= 0.05


def test_model_may_answer_only_while_the_debt_is_within_the_credit():
    assert not Account(0.05, answers=680).allows(0.5)
    account = Account(0.05, answers=690)
    assert account.allows(0.5)
    account.record(0.5, audited=True)
    assert not account.allows(0.5)
    account.refund(0.5)
    assert account.allows(0.5)


def test_level_that_a_rate_was_too_low_for_is_retired_for_good():
    assert not Account(0.05, answers=1000).allows(0.05)
    (account := Account(0.05, answers=3000)).record(0.05, audited=False)
    account.record(0.5, audited=True)
    account.refund(0.5)
    assert account.debt == pytest.approx(FIRST_DEBTS[1])


def test_calm_traffic_is_mostly_answered_by_the_gate_and_within_the_budget():
    found = calm(POPULATIONS["90% accurate"], 0.05, 10_000)
    assert (found.saved > found.oracle - 0.25, found.differed <= 0.05, found.alarms) == (True, True, 0)
