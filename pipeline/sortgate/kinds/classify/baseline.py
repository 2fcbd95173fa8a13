"""Fit the lexical model: one linear SVM per head.

Validation chooses, for each head, how much the opening counts and then the regularisation. It judges by
calibrated likelihood, which a few dozen rows measure far better than they do accuracy.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import log_softmax
from sklearn.svm import LinearSVC

from sortgate.data.rows import Row, folds
from sortgate.errors import SortgateError
from sortgate.kinds.classify.settings import ClassifierBaselineSettings, ClassifierInputSettings
from sortgate.kinds.classify.targets import IGNORED, Targets, name_rows, per_class, targets
from sortgate.measure.calibration import fit_scales
from sortgate.progress import progress
from sortgate.runtime.classify.inputs import masked
from sortgate.runtime.classify.labels import TYPE_HEAD, Heads
from sortgate.runtime.classify.lexical import Block, count_ngrams, passage_leads, read_lexically, tf_idf
from sortgate.runtime.text import Hashes

Labelled = tuple[sparse.csr_matrix, NDArray]
Choice = tuple[float, float]
"""The opening's weight, and C."""

_CHARACTER_WEIGHT = 2.0


def fit(
    train: Sequence[Row],
    validation: Sequence[Row],
    heads: Heads,
    settings: ClassifierBaselineSettings,
    inputs: ClassifierInputSettings,
) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """Under cross-validation, the first fold makes the choices for all."""
    train = [*train, *(name_rows(heads) if settings.class_names else ())]
    documents = [[masked(row.document, inputs.mask) for row in rows] for rows in (train, validation)]
    counted = [
        [count_ngrams(d, settings.opening_words, settings.characters) for d in side] for side in documents
    ]
    truths, choices = [targets(rows, heads) for rows in (train, validation)], dict[str, Choice]()

    def model(*positions: Sequence[int]) -> dict[str, NDArray]:
        blocks = [[side[i] for i in own] for side, own in zip(counted, positions, strict=True)]
        codes = [{h: truth[h][own] for h in heads} for truth, own in zip(truths, positions, strict=True)]
        return _fit(blocks, codes, heads, settings, choices)

    types = len(heads[TYPE_HEAD])
    held_out = {
        "lexical": np.zeros((len(validation), sum(map(len, heads.values())))),
        "known_pairs": np.zeros(len(validation)),
        "passage_leads": np.full((len(validation), types), np.nan),
    }
    for fitted, scored in folds(train, validation):
        arrays = model(fitted, scored)
        for i in scored:
            held_out["lexical"][i], held_out["known_pairs"][i] = read_lexically(documents[1][i], arrays)
            answer = int(held_out["lexical"][i, :types].argmax())
            if (leads := passage_leads(documents[1][i], arrays, types, answer)) is not None:
                held_out["passage_leads"][i] = leads
    return arrays if len(fitted) == len(train) else model(range(len(train)), scored), held_out


def _fit(
    counted: list[list[list[Block]]],
    truths: list[Targets],
    heads: Heads,
    settings: ClassifierBaselineSettings,
    choices: dict[str, Choice],
) -> dict[str, NDArray]:
    """The lists hold the training rows, then validation's. A head that `choices` lacks is tuned into it."""
    table, idf = _vocabulary(counted[0], settings)

    def among(blocks: slice) -> NDArray:
        return np.isin(table, np.concatenate([table[:0], *(h for row in counted[0] for h, _ in row[blocks])]))

    in_opening, scale = among(slice(2, 4)), np.where(among(slice(4, None)), _CHARACTER_WEIGHT, 1)
    splits = [(_features(blocks, table, idf), truth) for blocks, truth in zip(counted, truths, strict=True)]
    fitted = []
    for head in progress(heads, "linear models", "head"):
        seen, unseen = ((x[y[head] != IGNORED], y[head][y[head] != IGNORED]) for x, y in splits)
        svm = cache(partial(_svm, seen, len(heads[head]), in_opening, scale, head != TYPE_HEAD))
        choices[head] = choices.get(head) or _tune(svm, unseen, settings)
        fitted.append(svm(*choices[head]))
    weights = np.hstack(fitted)
    return {
        "table": table,
        "idf": idf,
        "weights": weights[:-1],
        "bias": weights[-1],
        "opening_words": np.array(settings.opening_words),
        "characters": np.array(settings.characters),
    }


def _vocabulary(
    train: Sequence[list[Block]], settings: ClassifierBaselineSettings
) -> tuple[Hashes, NDArray[np.float32]]:
    hashes, rows = np.unique(
        np.concatenate([hashes for row in train for hashes, _ in row]), return_counts=True
    )
    if rows.max(initial=0) < max(settings.min_rows, 2):
        raise SortgateError(
            "No word occurs in more than one training row. Check dataset.columns.text in params.yaml."
        )
    commonest = np.argsort(-rows, kind="stable")[: settings.max_features]
    kept = np.sort(commonest[rows[commonest] >= settings.min_rows])
    return hashes[kept], (1 + np.log((1 + len(train)) / (1 + np.append(rows[kept], 1)))).astype(np.float32)


def _features(rows: Sequence[list[Block]], table: Hashes, idf: NDArray) -> sparse.csr_matrix:
    positions, values = zip(*(tf_idf(blocks, table, idf) for blocks in rows), strict=True)
    ends = np.cumsum([0, *map(len, positions)])
    return sparse.csr_matrix(
        (np.concatenate(values), np.concatenate(positions), ends), (len(rows), len(table))
    )


def _svm(
    train: Labelled,
    classes: int,
    in_opening: NDArray,
    scale: NDArray,
    balanced: bool,
    opening: float,
    c: float,
) -> NDArray[np.float32]:
    """[feature, class], with each block's weight folded in and the bias as the last row."""
    if len(set(train[1])) < 2:
        return np.zeros((len(scale) + 1, classes), np.float32)
    scale = np.where(in_opening, opening, scale)
    svm = LinearSVC(C=c, tol=1e-2, dual=True, class_weight="balanced" if balanced else None, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Of few rows a class, and of slow convergence.
        svm.fit(train[0] @ sparse.diags(scale, dtype=float), train[1])
    svm.coef_ *= scale
    return per_class(svm, classes, absent=-1)


def _tune(
    svm: Callable[[float, float], NDArray], validation: Labelled, settings: ClassifierBaselineSettings
) -> Choice:
    def loss(opening_weight: float, c: float) -> float:
        (features, codes), fitted = validation, svm(opening_weight, c)
        logits = features @ fitted[:-1] + fitted[-1]
        [scale] = fit_scales([(logits[None], codes)])
        return -log_softmax(scale * logits, axis=1)[np.arange(len(codes)), codes].sum()

    middle_c = settings.c_values[len(settings.c_values) // 2]
    opening_weight = min(settings.opening_weights, key=lambda weight: loss(weight, middle_c))
    return opening_weight, min(settings.c_values, key=lambda c: loss(opening_weight, c))
