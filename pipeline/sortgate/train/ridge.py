"""Kernel ridge regression, with the scores that each held-out row would get from a fit without its group.

Those scores have a closed form, so one fit gives both the model and its cross-validation.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular

Kernel = Callable[[NDArray, NDArray], NDArray[np.float32]]
"""Takes two lists of rows, and returns a new [first, second] array of similarities of about 0 to 1.

If both lists are the same object, it need fill only the upper triangle.
"""

PENALTY = 0.2
_MAX_ROWS = 12_000  # Their kernel takes 0.6 GB, and the time grows with its cube.


def fit_ridge(
    kernel: Kernel, rows: NDArray, targets: NDArray, groups: NDArray, held_out: NDArray
) -> tuple[NDArray, NDArray]:
    """Fit `targets` on `rows`. Return each row's coefficients, and the scores of the rows in `held_out`.

    `rows` ascend, and `groups` numbers the group of every row that the kernel knows. More than `_MAX_ROWS`
    rows are dealt into parts, and the model is the mean of the parts' models.
    """
    coefficients = np.zeros(targets.shape, np.float32)
    scores = np.zeros((len(held_out), targets.shape[1]))
    count = max(math.ceil(len(rows) / _MAX_ROWS), 1)
    in_held_group = np.isin(groups[rows], groups[held_out])
    rank_by_class = targets.argmax(axis=1).argsort(kind="stable").argsort()
    parts = np.where(in_held_group, groups[rows], rank_by_class) % count
    for part in np.unique(parts):
        # With the held-out groups last, their scores need only the last corner of the factor.
        last = np.flatnonzero((parts == part) & in_held_group)
        own = np.append(np.flatnonzero((parts == part) & ~in_held_group), last)
        factor = _factor(kernel, rows[own])
        coefficients[own] = cho_solve((factor, True), targets[own], check_finite=False)

        inside = np.isin(held_out, rows[last])
        if not inside.all():
            scores[~inside] += kernel(held_out[~inside], rows[own]) @ coefficients[own]
        if inside.any():
            corner = factor[-len(last) :, -len(last) :]
            left_out = targets[last] - _residuals(corner, coefficients[last], groups[rows[last]])
            scores[inside] += left_out[rows[last].searchsorted(held_out[inside])]
    return coefficients / count, scores / count


def _factor(kernel: Kernel, rows: NDArray) -> NDArray[np.float32]:
    matrix = kernel(rows, rows)
    matrix[np.diag_indices_from(matrix)] += PENALTY
    # LAPACK works in place only on columns, so it gets the transpose, and reads its lower triangle.
    return cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def _residuals(factor: NDArray, coefficients: NDArray, groups: NDArray) -> NDArray:
    """Return each row's error under the model that is fitted without its group."""
    inverse = solve_triangular(factor, np.eye(len(factor), dtype=np.float32), lower=True, check_finite=False)
    residuals = coefficients / np.square(inverse).sum(axis=0)[:, None]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        members = np.flatnonzero(groups == group)
        columns = inverse[:, members]
        residuals[members] = np.linalg.solve(columns.T @ columns, coefficients[members])
    return residuals
