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

from sortgate.certify.calibration import fit_scales
from sortgate.data.rows import Row, folds
from sortgate.errors import SortgateError
from sortgate.progress import progress
from sortgate.runtime.classify import TYPE_HEAD, Heads
from sortgate.runtime.classify.inputs import masked
from sortgate.runtime.classify.lexical import Block, LexicalModel, count_ngrams, tf_idf
from sortgate.runtime.index import Index
from sortgate.text import Document, Hashes
from sortgate.train.classify.settings import ClassifierBaselineSettings, ClassifierInputSettings
from sortgate.train.classify.targets import IGNORED, Targets, name_rows, per_class, targets

Labelled = tuple[sparse.csr_matrix, NDArray]
Choice = tuple[float, float]
"""The opening's weight, and C."""

_CHARACTER_WEIGHT = 2.0
_CHUNK_ROWS = 64


def fit(
    train: Sequence[Row],
    validation: Sequence[Row],
    heads: Heads,
    settings: ClassifierBaselineSettings,
    inputs: ClassifierInputSettings,
) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """Under cross-validation, the first fold makes the choices for all."""
    train = [*train, *(name_rows(heads) if settings.class_names else ())]
    documents = [
        [masked(Document(row.text[: inputs.read_characters], row.title), inputs.mask) for row in rows]
        for rows in (train, validation)
    ]
    counted = [_count(side, settings) for side in documents]
    truths, choices = [targets(rows, heads) for rows in (train, validation)], dict[str, Choice]()

    def model(*positions: Sequence[int]) -> dict[str, NDArray]:
        blocks = [[_of(block, own) for block in side] for side, own in zip(counted, positions, strict=True)]
        codes = [{h: truth[h][own] for h in heads} for truth, own in zip(truths, positions, strict=True)]
        return _fit(blocks, codes, heads, settings, choices)

    types = len(heads[TYPE_HEAD])
    held_out = {
        "lexical": np.zeros((len(validation), sum(map(len, heads.values())))),
        "known_pairs": np.zeros(len(validation)),
        "known_runs": np.zeros(len(validation)),
        "passage_leads": np.full((len(validation), types), np.nan),
    }
    for fitted, scored in folds(train, validation):
        lexical = LexicalModel(arrays := model(fitted, scored))
        for start in range(0, len(scored), _CHUNK_ROWS):
            rows = scored[start : start + _CHUNK_ROWS]
            for name, values in lexical.read([documents[1][i] for i in rows])._asdict().items():
                held_out[name][rows] = values
        if validation[0].fold < 0:  # Calibration scores a validation split itself.
            continue
        for i in scored:
            answer = int(held_out["lexical"][i, :types].argmax())
            if (leads := lexical.passage_leads(documents[1][i], types, answer)) is not None:
                held_out["passage_leads"][i] = leads
    return arrays if len(fitted) == len(train) else model(range(len(train)), scored), held_out


def _count(documents: Sequence[Document], settings: ClassifierBaselineSettings) -> list[Block]:
    parts = []
    for start in range(0, len(documents), _CHUNK_ROWS):
        blocks = count_ngrams(
            documents[start : start + _CHUNK_ROWS], settings.opening_words, settings.characters
        )
        parts.append([block._replace(owners=(block.owners + start).astype(np.int32)) for block in blocks])
    return [Block(*map(np.concatenate, zip(*kind, strict=True))) for kind in zip(*parts, strict=True)]


def _of(block: Block, rows: Sequence[int]) -> Block:
    """Those documents alone, numbered afresh. Takes them in ascending order."""
    kept = np.isin(block.owners, rows, kind="table")
    return Block(np.searchsorted(rows, block.owners[kept]), block.hashes[kept], block.frequencies[kept])


def _fit(
    counted: list[list[Block]],
    truths: list[Targets],
    heads: Heads,
    settings: ClassifierBaselineSettings,
    choices: dict[str, Choice],
) -> dict[str, NDArray]:
    """The lists hold the training rows, then validation's. A head that `choices` lacks is tuned into it."""
    table, idf = _vocabulary(counted[0], len(truths[0][TYPE_HEAD]), settings)
    index, kinds = Index(table), np.zeros(len(table) + 1, int)
    for kind, block in enumerate(counted[0]):
        kinds[index.find(block.hashes)] = kind
    in_opening, scale = np.isin(kinds[:-1], (2, 3)), np.where(kinds[:-1] == 4, _CHARACTER_WEIGHT, 1)
    splits = [
        (_features(blocks, len(truth[TYPE_HEAD]), index, idf), truth)
        for blocks, truth in zip(counted, truths, strict=True)
    ]
    fitted = []
    for head in progress(heads, "linear models", "head"):
        seen, unseen = ((x[y[head] != IGNORED], y[head][y[head] != IGNORED]) for x, y in splits)
        svm = cache(partial(_svm, seen, len(heads[head]), in_opening, scale, head != TYPE_HEAD))
        choices[head] = choices.get(head) or _tune(svm, unseen, settings)
        fitted.append(svm(*choices[head]))
    weights = np.hstack(fitted)
    scales = np.abs(weights[:-1]).max(axis=1).clip(1e-12) / 127  # A byte a weight is as accurate as four.
    return {
        "table": table,
        "idf": idf,
        "weights": (weights[:-1] / scales[:, None]).round().astype(np.int8),
        "scales": scales,
        "bias": weights[-1],
        "opening_words": np.array(settings.opening_words),
        "characters": np.array(settings.characters),
    }


def _vocabulary(
    train: Sequence[Block], documents: int, settings: ClassifierBaselineSettings
) -> tuple[Hashes, NDArray[np.float32]]:
    hashes, rows = np.unique(np.concatenate([block.hashes for block in train]), return_counts=True)
    if rows.max(initial=0) < max(settings.min_rows, 2):
        raise SortgateError(
            "No word occurs in more than one training row. Check dataset.columns.text in params.yaml."
        )
    commonest = np.argsort(-rows, kind="stable")[: settings.max_features]
    kept = np.sort(commonest[rows[commonest] >= settings.min_rows])
    return hashes[kept], (1 + np.log((1 + documents) / (1 + np.append(rows[kept], 1)))).astype(np.float32)


def _features(blocks: Sequence[Block], documents: int, index: Index, idf: NDArray) -> sparse.csr_matrix:
    positions, values = map(
        np.concatenate, zip(*(tf_idf(block, index, idf) for block in blocks), strict=True)
    )
    owners, known = np.concatenate([block.owners for block in blocks]), positions != index.missing
    return sparse.csr_matrix((values[known], (owners[known], positions[known])), (documents, index.missing))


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
