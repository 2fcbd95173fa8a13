import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from sortgate.train import ridge

RNG = np.random.default_rng(0)
CODES = np.arange(90) % 3
POINTS = np.eye(3)[CODES] + RNG.normal(size=(90, 3)) / 2
KERNEL, TARGETS = rbf_kernel(POINTS).astype(np.float32), np.eye(3, dtype=np.float32)[CODES]
GROUPS = RNG.integers(50, size=90)
ALL, HELD_OUT = np.arange(90), np.array([70, 3, 41, 8, 19, 88])


def kernel(first, second):
    """Gives no more than it must."""
    values = KERNEL[np.ix_(first, second)]
    return np.triu(values) if first is second else values


def predicted(rows, queries):
    model = KernelRidge(alpha=ridge.PENALTY, kernel="precomputed")
    return model.fit(KERNEL[np.ix_(rows, rows)], TARGETS[rows]).predict(KERNEL[np.ix_(queries, rows)])


def test_model_is_scikit_learn_s_kernel_ridge():
    coefficients, _ = ridge.fit_ridge(kernel, ALL, TARGETS, GROUPS, HELD_OUT)
    assert KERNEL @ coefficients == pytest.approx(predicted(ALL, ALL), abs=1e-4)


def test_held_out_row_is_scored_as_by_a_fit_without_its_group():
    _, scores = ridge.fit_ridge(kernel, ALL, TARGETS, GROUPS, HELD_OUT)
    assert np.bincount(GROUPS)[GROUPS[HELD_OUT]].max() > 1
    expected = np.vstack([predicted(ALL[GROUPS[row] != GROUPS], [row]) for row in HELD_OUT])
    assert scores == pytest.approx(expected, abs=1e-4)


def test_held_out_row_that_is_not_fitted_gets_the_plain_prediction():
    rows = ALL[:60]
    _, scores = ridge.fit_ridge(kernel, rows, TARGETS[rows], ALL, HELD_OUT)
    assert scores[HELD_OUT >= 60] == pytest.approx(predicted(rows, HELD_OUT[HELD_OUT >= 60]), abs=1e-4)


def test_too_many_rows_are_fitted_in_parts_that_learn_and_do_not_leak(monkeypatch):
    monkeypatch.setattr(ridge, "_MAX_ROWS", 30)
    coefficients, scores = ridge.fit_ridge(kernel, ALL, TARGETS, GROUPS, HELD_OUT)
    assert np.abs(KERNEL @ coefficients - predicted(ALL, ALL)).mean() < 0.06

    changed = TARGETS.copy()
    changed[GROUPS[HELD_OUT[0]] == GROUPS] *= 5
    _, again = ridge.fit_ridge(kernel, ALL, changed, GROUPS, HELD_OUT)
    assert again[0] == pytest.approx(scores[0], abs=1e-4)
    assert again != pytest.approx(scores, abs=1e-4)
