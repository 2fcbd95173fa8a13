"""Measure calibration, and fit the scales that calibrate and fuse several models' logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

BINS = 15
CONFIDENT = 0.9
"""A wrong answer at this confidence or more is confidently wrong."""
_CASCADE_LOSS = 0.003  # The share of rows that a cascade may add to the errors. One row is always allowed.
_CLEARANCE = 1e-9  # Larger than the rounding error of a probability.


@dataclass(frozen=True)
class Bin:
    confidence: float
    accuracy: float
    rows: int


def reliability(confidence: ArrayLike, correct: ArrayLike) -> list[Bin]:
    """Sort the rows by confidence into 15 bins of equal width, and return the bins that are not empty."""
    confidence, correct = np.asarray(confidence, float), np.asarray(correct, float)
    index = np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)
    rows, stated, right = (np.bincount(index, weights, BINS) for weights in (None, confidence, correct))
    return [Bin(float(s / n), float(r / n), int(n)) for s, r, n in zip(stated, right, rows, strict=True) if n]


def ece(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Return the expected calibration error, or NaN if there are no rows."""
    bins = reliability(confidence, correct)
    gaps = [abs(bin.confidence - bin.accuracy) for bin in bins]
    return float(np.average(gaps, weights=[bin.rows for bin in bins])) if bins else np.nan


def fit_scales(heads: Sequence[tuple[NDArray, NDArray]]) -> list[float]:
    """Find the non-negative scales that give `softmax(sum(scale * logits))` the greatest likelihood.

    Each head is its logits, [model, row, class], and its rows' classes; the heads share the scales. For
    one model the scale is 1 / temperature. As in Platt scaling, the targets are smoothed by the weight
    of one row, which keeps the scales finite when every row is right.
    """
    models = len(heads[0][0])

    def loss_and_gradient(scales: NDArray) -> tuple[float, NDArray]:
        loss, gradient = 0.0, np.zeros(models)
        for logits, targets in heads:
            _, rows, classes = logits.shape
            soft = (np.eye(classes)[targets] * rows + 1 / classes) / (rows + 1)
            log_probs = log_softmax(np.tensordot(scales, logits, 1), axis=1)
            loss -= (soft * log_probs).sum()
            gradient += np.tensordot(logits, np.exp(log_probs) - soft, 2)
        return loss, gradient

    return minimize(loss_and_gradient, np.ones(models), jac=True, bounds=[(0, 100)] * models).x.tolist()


def cascade_cut_off(confidence: NDArray, cheap: NDArray, full: NDArray, least: float) -> float:
    """Find the lowest confidence, from `least` up, above which the cheap model is as good as the full one.

    `cheap` and `full` say which rows each is right on. A loss of `_CASCADE_LOSS` counts as no loss.
    """
    sure = confidence >= least
    values, places = np.unique(confidence[sure], return_inverse=True)
    lost = np.bincount(places, full[sure].astype(int) - cheap[sure], len(values))[::-1].cumsum()[::-1]
    too_many = np.append(lost, 0) > max(_CASCADE_LOSS * len(confidence), 1)
    lowest = int(too_many.argmin())
    return float(values[lowest - 1]) + _CLEARANCE if lowest else least
