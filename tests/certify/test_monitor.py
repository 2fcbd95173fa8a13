import numpy as np
import pytest

from sortgate.certify.monitor import FIRST_AUDITS, Monitor


def audits_to_alarm(verdicts, budget=0.1):
    monitor = Monitor(budget=budget, usual_share=0.8, share=0.8)
    for number, disagrees in enumerate(verdicts, 1):
        if (monitor := monitor.after_audit(number, bool(disagrees))).alarmed:
            return number
    return None


@pytest.mark.parametrize("budget", [0.02, 0.1, 0.3])
def test_evidence_is_the_sum_of_a_bet_from_every_audit_on(budget):
    verdicts = np.random.default_rng(0).random(60) < 1.5 * budget
    monitor = Monitor(budget=budget, usual_share=0.8, share=0.8)
    for number, disagrees in enumerate(verdicts):
        monitor = monitor.after_audit(number, bool(disagrees))
    rates = np.array([[m * budget] for m in (1.5, 2, 3, 5, 10) if m * budget < 1])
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


def test_shift_in_the_accepted_share_asks_for_audits():
    monitor = Monitor(budget=0.1, usual_share=0.8, share=0.8)
    assert not monitor.after_requests(400, 315).wants_audits
    assert monitor.after_requests(400, 200).wants_audits
