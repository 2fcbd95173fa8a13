"""Fit the lexical model: one linear SVM per head, its regularisation chosen on validation."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from sortgate.data.rows import Row
from sortgate.errors import SortgateError
from sortgate.kinds.classify.settings import BaselineSettings, InputSettings
from sortgate.kinds.classify.targets import IGNORED, Targets, subclass_f1, targets
from sortgate.progress import progress
from sortgate.runtime.classify.inputs import masked
from sortgate.runtime.classify.labels import TYPE_HEAD, Heads
from sortgate.runtime.classify.lexical import Block, count_ngrams, tf_idf
from sortgate.runtime.text import Hashes


def fit(
    train: Sequence[Row],
    validation: Sequence[Row],
    heads: Heads,
    settings: BaselineSettings,
    inputs: InputSettings,
) -> dict[str, NDArray]:
    counted = [
        [count_ngrams(masked(row.document, inputs.mask), settings.opening_words) for row in rows]
        for rows in (train, validation)
    ]
    table, idf = _vocabulary(counted[0], settings)
    seen, unseen = (_features(rows, table, idf) for rows in counted)
    known, truth = targets(train, heads), targets(validation, heads)

    fits = [
        {head: _svm(seen, known[head], len(heads[head]), c) for head in heads}
        for c in progress(settings.c_values, "linear models", "fit")
    ]

    def best(score: Callable[[Targets], float]) -> dict[str, NDArray]:
        return max(
            fits, key=lambda fit: score({h: (unseen @ w[:-1] + w[-1]).argmax(1) for h, w in fit.items()})
        )

    for_type = best(lambda predicted: float(np.mean(predicted[TYPE_HEAD] == truth[TYPE_HEAD])))
    chosen = best(lambda predicted: subclass_f1(truth, predicted)) | {TYPE_HEAD: for_type[TYPE_HEAD]}
    weights = np.hstack([chosen[head] for head in heads])
    return {
        "table": table,
        "idf": idf,
        "weights": weights[:-1],
        "bias": weights[-1],
        "opening_words": np.array(settings.opening_words),
    }


def _vocabulary(
    train: Sequence[list[Block]], settings: BaselineSettings
) -> tuple[Hashes, NDArray[np.float32]]:
    blocks = (block for row in train for block in row)
    hashes, rows = np.unique(np.concatenate([hashes for hashes, _, _ in blocks]), return_counts=True)
    commonest = np.argsort(-rows, kind="stable")[: settings.max_features]
    kept = np.sort(commonest[rows[commonest] > 1])
    if not len(kept):
        raise SortgateError(
            "No word occurs in more than one training row. Check dataset.columns.text in params.yaml."
        )
    return hashes[kept], (1 + np.log((1 + len(train)) / (1 + np.append(rows[kept], 1)))).astype(np.float32)


def _features(rows: Sequence[list[Block]], table: Hashes, idf: NDArray) -> sparse.csr_matrix:
    vectors = [tf_idf(blocks, table, idf) for blocks in rows]
    positions, values = zip(*vectors, strict=True)
    ends = np.cumsum([0, *map(len, positions)])
    return sparse.csr_matrix(
        (np.concatenate(values), np.concatenate(positions), ends), (len(rows), len(table))
    )


def _svm(features: sparse.csr_matrix, codes: NDArray, classes: int, c: float) -> NDArray[np.float32]:
    """[feature, class], with the bias as the last row."""
    if classes == 1:
        return np.zeros((features.shape[1] + 1, 1), np.float32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        svm = LinearSVC(C=c, tol=1e-2, dual=True, random_state=0).fit(
            features[codes != IGNORED], codes[codes != IGNORED]
        )
    weights = np.vstack([svm.coef_.T, svm.intercept_]).astype(np.float32)
    return np.hstack([-weights, weights]) if classes == 2 else weights
