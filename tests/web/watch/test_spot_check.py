import json
from dataclasses import replace

import numpy as np
import pytest

from sortgate.live import requests, retention, spot_check
from sortgate.live.accounting import settle
from sortgate.live.labels import GivenLabel
from sortgate.live.requests import Reply, Request
from sortgate.live.spot_check import Pool, Sampler
from sortgate.live.tables import Call
from sortgate.schema import CLASSES

A, B = ({"label": name, "sublabel": None} for name in "ab")


def measure(pool, given):
    return spot_check.measure(CLASSES, pool, given)


def upcoming(life, sampler):
    with life.task.log.read() as connection:
        return sampler.pool(connection, ()).upcoming(())


def pool_of(rates, seed):
    """Toss a coin for each request at its own audit rate, and return the pool of those audits."""
    rates = np.array(rates)
    heads = np.random.default_rng(seed).random(len(rates)) < rates
    values, firsts = np.unique(rates, return_index=True)
    return Pool(np.flatnonzero(heads) + 1, rates[heads], dict(zip(values, firsts + 1, strict=True)), seed)


def labelled(request, person, teacher=A, gate=None, rate=1.0, call="answered"):
    row = Request(id=request, time=0, fingerprint="", audit_rate=rate, audited=True, call=call)
    row.answer, row.guess, row.accepted = (
        teacher and json.dumps(teacher),
        gate and json.dumps(gate),
        bool(gate),
    )
    return GivenLabel(request, person, row)


def measured(*rows):
    pool = pool_of([1.0] * len(rows), 0)
    return measure(pool, {id: labelled(id, *row) for id, row in enumerate(rows, 1)})


@pytest.mark.parametrize("count", [10, None])
def test_every_stretch_is_drawn_by_its_share_of_traffic_whatever_its_audit_rate(count):
    rates = [1.0] * 500 + [0.5] * 500 + [0.05] * 3000
    drawn = np.concatenate([pool_of(rates, seed).upcoming(())[:count] for seed in range(400)])
    shares = np.histogram(drawn, [1, 501, 1001, 4001])[0] / len(drawn)
    assert shares == pytest.approx([0.125, 0.125, 0.75], abs=0.02)


def test_labels_on_chosen_rows_do_not_count():
    pool = pool_of([1.0] * 1000, 0)
    order = pool.upcoming(())
    assert pool.sample([*order[:40], *order[500:540]]) == sorted(order[:40])


def test_new_traffic_leaves_the_sample_alone_until_its_own_labels_catch_up():
    later = pool_of([1.0] * 500 + [0.1] * 9500, 0)
    early = replace(later, ids=later.ids[:500], rates=later.rates[:500], first_at_rate={1.0: 1})
    done = early.upcoming(())[:200]
    assert later.sample(done) == early.sample(done) == sorted(done)
    done += later.upcoming(done)[:150]
    sample = later.sample(done)
    assert 150 <= len(sample) < 175
    assert np.mean(np.array(sample) <= 500) < 0.12


def test_intervals_cover_at_every_look_though_errors_follow_the_audit_rate():
    rates, covered = [1.0] * 300 + [0.05] * 2700, []
    truth = {id: labelled(id, B if id <= 300 or id % 10 == 0 else A) for id in range(1, 3001)}
    for seed in range(40):
        order = (pool := pool_of(rates, seed)).upcoming(())
        looks = [measure(pool, {id: truth[id] for id in order[:n]}).teacher for n in (10, 40, 130)]
        covered.append(all(look.low <= 0.19 <= look.high for look in looks))
        assert looks[-1].high - looks[-1].low < 0.3
    assert np.mean(covered) >= 0.95


def test_gates_error_is_that_of_the_answers_it_gave_though_it_errs_where_it_is_audited_most():
    """Half are audited at 80% and guessed wrongly, so 0.2 / (0.2 + 0.9) of its answers are wrong."""
    rates = [0.8, 0.1] * 1500
    truth = {id: labelled(id, A, A, B if id % 2 else A, rates[id - 1]) for id in range(1, 3001)}
    covered, estimates = [], []
    for seed in range(40):
        order = (pool := pool_of(rates, seed)).upcoming(())
        looks = [measure(pool, {id: truth[id] for id in order[:n]}).gate for n in (10, 60, 250)]
        covered.append(all(look.low <= 2 / 11 <= look.high for look in looks))
        estimates.append(looks[-1].rate)
        assert looks[-1].high < 0.45
    assert np.mean(covered) >= 0.95
    assert np.mean(estimates) == pytest.approx(2 / 11, abs=0.015)


def test_gate_in_shadow_gave_no_answers_and_is_measured_apart():
    given = {id: labelled(id, A, A, guess) for id, guess in ((1, A), (2, B))}
    given[1].row.weight, given[2].row.weight = 0.9, 0.3
    found = measure(pool_of([1.0, 1.0], 0), given)
    assert (found.gate.rows, found.shadow.rate, found.whole.rate) == (0, pytest.approx(0.25), 0)


def test_whole_mixes_gate_and_teacher_as_callers_got_them():
    found = measured((A, A, B, 0.1), (A, B, A, 0.1), (A, B), (A, A), (A, None, None, 1.0, "invalid"))
    assert (found.gate.rows, found.gate.rate, found.teacher.rate) == (2, 0.5, 0.6)
    assert found.whole.rate == pytest.approx((0.9 + 0.1 + 1 + 0 + 1) / 5)


@pytest.mark.parametrize("unknown", [(None,), (A, None, None, 1.0, "pending")])
def test_interval_holds_whatever_the_skipped_or_unanswered_rows_were(unknown):
    known = [(A,)] * 70 + [(B,)] * 10
    found, right, wrong = (measured(*known, *[row] * 20) for row in (unknown, (A,), (B,)))
    assert (found.teacher.rows, found.skipped) == (80, 20 * (unknown == (None,)))
    assert (found.teacher.low, found.teacher.high) == (right.teacher.low, wrong.teacher.high)


def test_sampler_follows_new_and_forgotten_rows_as_a_fresh_one_would(classifier):
    before = upcoming(classifier, sampler := Sampler(classifier.task.fingerprint))
    new = classifier.route([f"invoice{number}" for number in range(40)])
    assert set() < set(upcoming(classifier, sampler)) - set(before) < set(new)
    retention.blank_rows(classifier.task, [first := upcoming(classifier, sampler)[0]])
    assert first not in upcoming(classifier, sampler)
    assert upcoming(classifier, sampler) == upcoming(classifier, Sampler(classifier.task.fingerprint))


def test_rows_that_are_answered_late_join_the_sample(new_life):
    life = new_life()
    rows = [life.row(id) for id in life.route([f"text {number}" for number in range(20)], None)]
    settle(life.task, [(row.id, Reply(call=Call.CAPPED)) for row in rows[10:]])
    assert sorted(upcoming(life, sampler := Sampler(life.task.fingerprint))) == [*range(1, 11)]
    for row in rows[10:]:
        requests.reopen(life.task, row)
    settle(life.task, [(row.id, Reply(call=Call.ANSWERED, values=A)) for row in rows])
    assert sorted(upcoming(life, sampler)) == [*range(1, 21)]
