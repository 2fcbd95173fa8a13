"""Fit the lexical model: one linear SVM per head.

Validation chooses, for each head, how much the opening counts and then the regularisation. It judges by
calibrated likelihood, which a few dozen rows measure far better than they do accuracy.
"""

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import log_softmax
from sklearn.svm import LinearSVC

from sortgate.data.rows import Row
from sortgate.errors import SortgateError
from sortgate.kinds.classify.settings import ClassifierBaselineSettings, ClassifierInputSettings
from sortgate.kinds.classify.targets import IGNORED, targets
from sortgate.measure.calibration import fit_scales
from sortgate.progress import progress
from sortgate.runtime.classify.inputs import masked
from sortgate.runtime.classify.labels import TYPE_HEAD, Heads
from sortgate.runtime.classify.lexical import Block, count_ngrams, tf_idf
from sortgate.runtime.text import Hashes

Labelled = tuple[sparse.csr_matrix, NDArray]


def fit(
    train: Sequence[Row],
    validation: Sequence[Row],
    heads: Heads,
    settings: ClassifierBaselineSettings,
    inputs: ClassifierInputSettings,
) -> dict[str, NDArray]:
    counted = [
        [count_ngrams(masked(row.document, inputs.mask), settings.opening_words) for row in rows]
        for rows in (train, validation)
    ]
    table, idf = _vocabulary(counted[0], settings)
    in_opening = np.isin(table, np.concatenate([hashes for row in counted[0] for hashes, _ in row[2:]]))
    splits = [
        (_features(blocks, table, idf), targets(rows, heads))
        for blocks, rows in zip(counted, (train, validation), strict=True)
    ]

    fitted = []
    for head in progress(heads, "linear models", "head"):
        seen, unseen = ((x[y[head] != IGNORED], y[head][y[head] != IGNORED]) for x, y in splits)
        fitted.append(_tune(seen, unseen, len(heads[head]), in_opening, settings, balanced=head != TYPE_HEAD))
    weights = np.hstack(fitted)
    return {
        "table": table,
        "idf": idf,
        "weights": weights[:-1],
        "bias": weights[-1],
        "opening_words": np.array(settings.opening_words),
    }


def _vocabulary(
    train: Sequence[list[Block]], settings: ClassifierBaselineSettings
) -> tuple[Hashes, NDArray[np.float32]]:
    hashes, rows = np.unique(
        np.concatenate([hashes for row in train for hashes, _ in row]), return_counts=True
    )
    commonest = np.argsort(-rows, kind="stable")[: settings.max_features]
    kept = np.sort(commonest[rows[commonest] > 1])
    if not len(kept):
        raise SortgateError(
            "No word occurs in more than one training row. Check dataset.columns.text in params.yaml."
        )
    return hashes[kept], (1 + np.log((1 + len(train)) / (1 + np.append(rows[kept], 1)))).astype(np.float32)


def _features(rows: Sequence[list[Block]], table: Hashes, idf: NDArray) -> sparse.csr_matrix:
    positions, values = zip(*(tf_idf(blocks, table, idf) for blocks in rows), strict=True)
    ends = np.cumsum([0, *map(len, positions)])
    return sparse.csr_matrix(
        (np.concatenate(values), np.concatenate(positions), ends), (len(rows), len(table))
    )


def _tune(
    train: Labelled,
    validation: Labelled,
    classes: int,
    in_opening: NDArray,
    settings: ClassifierBaselineSettings,
    *,
    balanced: bool,
) -> NDArray[np.float32]:
    """[feature, class], with the opening's weight folded in and the bias as the last row."""
    if classes == 1:
        return np.zeros((len(in_opening) + 1, 1), np.float32)

    @cache
    def weights(opening_weight: float, c: float) -> NDArray[np.float32]:
        scale = np.where(in_opening, opening_weight, 1)
        svm = LinearSVC(
            C=c, tol=1e-2, dual=True, class_weight="balanced" if balanced else None, random_state=0
        )
        with warnings.catch_warnings(action="ignore"):  # Of few rows a class, and of slow convergence.
            svm.fit(train[0] @ sparse.diags(scale), train[1])
        fitted = np.vstack([(svm.coef_ * scale).T, svm.intercept_]).astype(np.float32)
        return np.hstack([-fitted, fitted]) if classes == 2 else fitted

    def loss(opening_weight: float, c: float) -> float:
        (features, codes), fitted = validation, weights(opening_weight, c)
        logits = features @ fitted[:-1] + fitted[-1]
        [scale] = fit_scales([(logits[None], codes)])
        return -log_softmax(scale * logits, axis=1)[np.arange(len(codes)), codes].sum()

    middle_c = settings.c_values[len(settings.c_values) // 2]
    opening_weight = min(settings.opening_weights, key=lambda weight: loss(weight, middle_c))
    return weights(opening_weight, min(settings.c_values, key=lambda c: loss(opening_weight, c)))
