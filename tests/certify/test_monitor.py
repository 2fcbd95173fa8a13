import numpy as np
import pytest

from sortgate.certify.monitor import FIRST_AUDITS, Monitor, last_surprise


def audits_to_alarm(verdicts, budget=0.1):
    monitor = Monitor(budget=budget)
    for number, disagrees in enumerate(verdicts, 1):
        monitor.observe(number, bool(disagrees))
        if monitor.alarmed:
            return number
    return None


@pytest.mark.parametrize("budget", [0.02, 0.1, 0.3])
def test_evidence_is_the_sum_of_a_bet_from_every_audit_on(budget):
    verdicts = np.random.default_rng(0).random(60) < 1.5 * budget
    monitor = Monitor(budget=budget)
    for number, disagrees in enumerate(verdicts):
        monitor.observe(number, bool(disagrees))
    odds = np.array([[1.5], [2], [3], [5], [10]]) * budget / (1 - budget)
    rates = odds / (1 + odds)
    factors = np.where(verdicts, rates / budget, (1 - rates) / (1 - budget))
    assert monitor.evidence == pytest.approx(factors[:, ::-1].cumprod(axis=1).sum(axis=1).mean())


def test_twice_the_budget_is_seen_soon_and_half_of_it_raises_nothing():
    rng = np.random.default_rng(0)
    assert np.median([audits_to_alarm(rng.random(2000) < 0.2) for _ in range(21)]) < 200
    assert not any(audits_to_alarm(rng.random(2000) < 0.05) for _ in range(5))


def test_gate_that_people_certified_alarms_only_on_a_change():
    lives = np.random.default_rng(0).random((40, 1000)) < 0.25
    # At most 1,000 in 10,000 by the detector's own bound.
    assert np.mean([bool(audits_to_alarm(steady, budget=None)) for steady in lives]) <= 0.1
    assert all(audits_to_alarm([*steady[:FIRST_AUDITS], *[True] * 30], budget=None) for steady in lives)


@pytest.mark.parametrize("first", [0.7, 0.9])
def test_it_can_alarm_however_high_the_first_disagreement_was(first):
    steady = np.random.default_rng(0).random(FIRST_AUDITS) < first
    assert audits_to_alarm([*steady, *[True] * 300], budget=None)


def test_it_asks_for_audits_until_it_has_a_budget_and_while_evidence_mounts():
    assert Monitor(budget=None).wants_audits
    monitor = Monitor(budget=0.05)
    for number in range(100):
        monitor.observe(number, False)
    assert not monitor.wants_audits
    for number in range(100, 104):
        monitor.observe(number, True)
    assert (monitor.wants_audits, monitor.alarmed, monitor.calm_at in (99, 100)) == (True, False, True)


def test_surprise_is_dated_and_a_calibrated_model_gives_none():
    rng = np.random.default_rng(0)
    confidences = rng.uniform(0.5, 1, 3000)
    differed = rng.random(3000) > confidences
    assert last_surprise(confidences, differed) is None
    differed[2000:2200] = True
    assert 1980 < last_surprise(confidences, differed) <= 2000
