"""The committed rule, on made-up rows that go through the real resampling."""

from pathlib import Path

import numpy as np
import pytest

from sortgate.certify import intervals
from sortgate.project.preregistration import difference, parse_study, pooled, verdict, worst

FILE = Path(__file__).parents[2] / "studies/pretraining.yaml"
RULE = parse_study(FILE.read_text(), FILE).rule
WRONG, NO_ZIP = "token_confident_wrong_uncalibrated", "resolver_acc1_no_zip"
SCRATCH = {WRONG: 0.5, NO_ZIP: 0.9, "resolver_acc1": 0.9, "harness_pass_rate": 0.8}


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 200)


def arm(rates, rows, rng):
    """One rate for each seed."""
    return np.stack([intervals.draws(intervals.mean(rng.random(rows) < rate), rows) for rate in rates])


def judge(changes, rows=20_000):
    rng, gaps = np.random.default_rng(0), {}
    for name, rate in SCRATCH.items():
        pretrained = arm(np.broadcast_to(changes.get(name, rate), 3), rows, rng)
        gaps[name] = difference(pretrained, arm([rate] * 3, rows, rng), rows)
    return verdict(RULE, gaps)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({WRONG: 0.4}, "adopt"),
        ({NO_ZIP: 0.93}, "adopt"),
        ({}, "no gain"),
        ({WRONG: 0.6}, "no gain"),
        ({"resolver_acc1": 0.85}, "regression"),
        ({WRONG: 0.3, "harness_pass_rate": 0.7}, "regression"),
        ({WRONG: 0.3, NO_ZIP: 0.85}, "regression"),
        ({WRONG: [0.2, 0.52, 0.52]}, "inconclusive"),
    ],
    ids=str,
)
def test_planted_effect_gets_its_verdict(changes, expected):
    assert judge(changes) == expected


def test_too_few_rows_are_inconclusive_and_not_a_lack_of_gain():
    rows = intervals.draws(intervals.mean(np.arange(20) % 2), 20)
    shuffled = intervals.draws(intervals.mean(np.arange(20) < 10), 20)
    gap = difference(np.stack([rows] * 3), np.stack([shuffled] * 3), 20)
    assert verdict(RULE, dict.fromkeys(SCRATCH, gap)) == "inconclusive"


def test_measure_that_is_undefined_decides_nothing():
    assert verdict(RULE, dict.fromkeys(SCRATCH)) == "inconclusive"


def test_rows_are_paired_so_a_small_steady_gain_shows():
    base = np.random.default_rng(0).random(200)
    low, high = (np.stack([intervals.draws(intervals.mean(base + up), 200)] * 3) for up in (0, 0.01))
    assert pooled(high, 200).low < pooled(low, 200).value
    assert difference(high, low, 200).low == pytest.approx(0.01)


def test_challenger_must_pass_against_every_control():
    assert worst(["adopt", "inconclusive"]) == "inconclusive"
    assert worst(["no gain", "regression", "adopt"]) == "regression"
