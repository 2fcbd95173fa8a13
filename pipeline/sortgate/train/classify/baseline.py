"""Fit the lexical model: a linear model on hashed n-grams for each head, by an SVM or by ridge regression.

For the SVM, validation chooses how much the opening counts and then the regularisation. It judges by
calibrated likelihood, which a few dozen rows measure far better than they do accuracy. Ridge regression is
fitted once, and is cross-validated in closed form.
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
from sortgate.runtime.classify.lexical import (
    Block,
    LexicalModel,
    LexicalScores,
    count_ngrams,
    known_share,
    known_shares,
    tf_idf,
)
from sortgate.runtime.index import Index
from sortgate.text import Document
from sortgate.train.classify.settings import ClassifierBaselineSettings, ClassifierInputSettings
from sortgate.train.classify.targets import (
    IGNORED,
    fit_ridge_heads,
    held_out_positions,
    number_groups,
    per_class,
    targets,
    with_name_rows,
)

Arrays = dict[str, NDArray]
Labelled = tuple[sparse.csr_matrix, NDArray]
Choice = tuple[float, float]
"""The opening's weight, and C."""

_CHARACTER_WEIGHT = 2.0
_CHUNK_ROWS = 64
_BIAS_KERNEL = 0.1  # A constant in the kernel, which gives ridge regression a bias.
_DENSE_SHARE, _DENSE_COLUMNS = 0.03, 4096
_KERNEL_BLOCK = 512


class _Features:
    """The n-grams of some training rows, as the columns of a matrix."""

    def __init__(self, blocks: Sequence[Block], documents: int, settings: ClassifierBaselineSettings) -> None:
        hashes, rows = np.unique(np.concatenate([block.hashes for block in blocks]), return_counts=True)
        if rows.max(initial=0) < max(settings.min_rows, 2):
            raise SortgateError(
                "No word occurs in more than one training row. Check dataset.columns.text in params.yaml."
            )
        commonest = np.argsort(-rows, kind="stable")[: settings.max_features]
        kept = np.sort(commonest[rows[commonest] >= settings.min_rows])
        self._settings, self._table, self._index = settings, hashes[kept], Index(hashes[kept])
        self._idf = (1 + np.log((1 + documents) / (1 + np.append(rows[kept], 1)))).astype(np.float32)
        self._block_of = np.zeros(len(kept) + 1, int)
        for number, block in enumerate(blocks):
            self._block_of[self._index.find(block.hashes)] = number

    def matrix(self, blocks: Sequence[Block], documents: int) -> sparse.csr_matrix:
        parts = [tf_idf(block, self._index, self._idf) for block in blocks]
        positions, values = map(np.concatenate, zip(*parts, strict=True))
        owners, known = np.concatenate([block.owners for block in blocks]), positions != self._index.missing
        shape = documents, self._index.missing
        return sparse.csr_matrix((values[known], (owners[known], positions[known])), shape)

    def column_weights(self, opening: float) -> NDArray:
        return _block_weights(opening)[self._block_of[:-1]]

    def known_outside_group(self, block: Block, groups: NDArray, rows: NDArray) -> NDArray:
        """Return the share of each row's n-grams that would be features without the row's group."""
        found = self._index.find(block.hashes)
        holders = np.bincount(found)
        own = np.isin(groups, groups[rows])[block.owners]
        owners, found, frequencies = block.owners[own], found[own], block.frequencies[own]
        _, pairs, inside = np.unique(
            groups[owners] * len(holders) + found, return_inverse=True, return_counts=True
        )
        known = (found != self._index.missing) & (holders[found] - inside[pairs] >= self._settings.min_rows)
        return known_share(owners, frequencies, known, len(groups))[rows]

    def model(self, weights: NDArray) -> Arrays:
        """Pack [feature, class], with the bias as the last row. A byte a weight is as accurate as four."""
        scales = np.abs(weights[:-1]).max(axis=1).clip(1e-12) / 127
        return {
            "table": self._table,
            "idf": self._idf,
            "weights": (weights[:-1] / scales[:, None]).round().astype(np.int8),
            "scales": scales,
            "bias": weights[-1],
            "opening_words": np.array(self._settings.opening_words),
            "characters": np.array(self._settings.characters),
        }


def fit(
    train: Sequence[Row],
    validation: Sequence[Row],
    heads: Heads,
    settings: ClassifierBaselineSettings,
    inputs: ClassifierInputSettings,
) -> tuple[Arrays, Arrays]:
    """Return the model, and its scores on the validation rows from fits that never saw them."""
    if settings.class_names:
        train = with_name_rows(train, heads)
    learner = _fit_by_ridge if settings.learner == "ridge" else _fit_by_svm
    return learner(train, validation, heads, settings, inputs)


def _documents(rows: Sequence[Row], inputs: ClassifierInputSettings) -> list[Document]:
    return [masked(Document(row.text[: inputs.read_characters], row.title), inputs.mask) for row in rows]


def _block_weights(opening: float) -> NDArray:
    """Return how much each block of `count_ngrams` counts."""
    return np.array([1, 1, opening, opening, _CHARACTER_WEIGHT])


def _read(model: LexicalModel, documents: Sequence[Document]) -> Arrays:
    parts = [model.read(documents[i : i + _CHUNK_ROWS]) for i in range(0, len(documents), _CHUNK_ROWS)]
    return dict(zip(LexicalScores._fields, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _count(documents: Sequence[Document], settings: ClassifierBaselineSettings) -> list[Block]:
    parts = []
    for start in range(0, len(documents), _CHUNK_ROWS):
        blocks = count_ngrams(
            documents[start : start + _CHUNK_ROWS], settings.opening_words, settings.characters
        )
        parts.append([block._replace(owners=(block.owners + start).astype(np.int32)) for block in blocks])
    return [Block(*map(np.concatenate, zip(*kind, strict=True))) for kind in zip(*parts, strict=True)]


def _fit_by_ridge(
    train: Sequence[Row],
    validation: Sequence[Row],
    heads: Heads,
    settings: ClassifierBaselineSettings,
    inputs: ClassifierInputSettings,
) -> tuple[Arrays, Arrays]:
    blocks, opening = _count(_documents(train, inputs), settings), settings.opening_weights[0]
    features = _Features(blocks, len(train), settings)
    scale = features.column_weights(opening) / np.linalg.norm(_block_weights(opening)[: len(blocks)])
    scale, matrix = scale.astype(np.float32), features.matrix(blocks, len(train)).astype(np.float32)
    matrix.data *= scale[matrix.indices]

    groups, held = number_groups(train), held_out_positions(train, validation)
    coefficients, logits = fit_ridge_heads(
        partial(_products, matrix), targets(train, heads), heads, groups, held
    )
    weights = matrix.T.tocsr() @ coefficients * scale[:, None]
    model = features.model(np.vstack([weights, _BIAS_KERNEL * coefficients.sum(axis=0)]))
    if not len(held):
        return model, _read(LexicalModel(model), _documents(validation, inputs))
    shares = known_shares(
        lambda block: features.known_outside_group(blocks[block], groups, held), len(blocks), len(held)
    )
    leads = np.full((len(held), len(heads[TYPE_HEAD])), np.nan)
    return model, LexicalScores(logits, *shares)._asdict() | {"passage_leads": leads}


def _products(matrix: sparse.csr_matrix, first: NDArray, second: NDArray) -> NDArray[np.float32]:
    """Return the linear kernel of two lists of rows. Common n-grams are faster as dense columns."""
    left, right = matrix[first], matrix[second]
    holders = np.bincount(right.indices, minlength=matrix.shape[1])
    common = np.flatnonzero(holders > _DENSE_SHARE * len(second))
    rare = np.flatnonzero((holders > 0) & (holders <= _DENSE_SHARE * len(second)))
    products = np.full((len(first), len(second)), _BIAS_KERNEL, np.float32)
    blocks = [
        (slice(start, start + _KERNEL_BLOCK), slice(start if first is second else 0, None))
        for start in range(0, len(first), _KERNEL_BLOCK)
    ]
    for start in range(0, len(common), _DENSE_COLUMNS):
        columns = common[start : start + _DENSE_COLUMNS]
        dense_left = left[:, columns].toarray()
        dense_right = dense_left if first is second else right[:, columns].toarray()
        for rows, others in blocks:
            products[rows, others] += dense_left[rows] @ dense_right[others].T
    left, right = left[:, rare], right[:, rare]
    for rows, others in blocks:
        products[rows, others] += (left[rows] @ right[others].T).toarray()
    return products


def _fit_by_svm(
    train: Sequence[Row],
    validation: Sequence[Row],
    heads: Heads,
    settings: ClassifierBaselineSettings,
    inputs: ClassifierInputSettings,
) -> tuple[Arrays, Arrays]:
    """Fit once for each fold, and then on all rows. The first fold chooses the settings for all."""
    documents = _documents(validation, inputs)
    counted = _count(_documents(train, inputs), settings), _count(documents, settings)
    truths = targets(train, heads), targets(validation, heads)
    choices: dict[str, Choice] = {}

    def fit_fold(fitted: Sequence[int], scored: Sequence[int]) -> Arrays:
        blocks = [_select(block, fitted) for block in counted[0]]
        features = _Features(blocks, len(fitted), settings)
        seen = features.matrix(blocks, len(fitted))
        unseen = features.matrix([_select(block, scored) for block in counted[1]], len(scored))
        weights = []
        for head in progress(heads, "linear models", "head"):
            rows = _labelled(seen, truths[0][head][fitted])
            svm = cache(partial(_svm, rows, len(heads[head]), features, head != TYPE_HEAD))
            if head not in choices:
                choices[head] = _tune(svm, _labelled(unseen, truths[1][head][scored]), settings)
            weights.append(svm(*choices[head]))
        return features.model(np.hstack(weights))

    types = len(heads[TYPE_HEAD])
    held_out = {
        "lexical": np.zeros((len(validation), sum(map(len, heads.values())))),
        **{name: np.zeros(len(validation)) for name in LexicalScores._fields[1:]},
        "passage_leads": np.full((len(validation), types), np.nan),
    }
    for fitted, scored in folds(train, validation):
        model = fit_fold(fitted, scored)
        lexical = LexicalModel(model)
        for name, values in _read(lexical, [documents[i] for i in scored]).items():
            held_out[name][scored] = values
        if validation[0].fold < 0:
            return model, held_out  # It has all the training rows, and calibration reads the passages.
        for i in scored:
            leads = lexical.passage_leads(documents[i], types, int(held_out["lexical"][i, :types].argmax()))
            if leads is not None:
                held_out["passage_leads"][i] = leads
    return fit_fold(range(len(train)), scored), held_out


def _select(block: Block, rows: Sequence[int]) -> Block:
    """Keep the documents at these ascending positions, and number them afresh."""
    kept = np.isin(block.owners, rows, kind="table")
    return Block(np.searchsorted(rows, block.owners[kept]), block.hashes[kept], block.frequencies[kept])


def _labelled(matrix: sparse.csr_matrix, codes: NDArray) -> Labelled:
    return matrix[codes != IGNORED], codes[codes != IGNORED]


def _svm(
    train: Labelled, classes: int, features: _Features, balanced: bool, opening: float, c: float
) -> NDArray[np.float32]:
    """Return [feature, class], with each block's weight folded in and the bias as the last row."""
    scale = features.column_weights(opening)
    if len(set(train[1])) < 2:
        return np.zeros((len(scale) + 1, classes), np.float32)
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
