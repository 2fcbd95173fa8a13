"""Fit the probe, which is kernel ridge regression on the frozen encoder, and judge fine-tuning against it.

The probe is epoch 0, and needs no PyTorch. The best later epoch replaces it only if, beside the lexical
model, it explains the validation rows clearly better. Without a validation split, fine-tuning is tried on
one fold, which is then all that validates it.
"""

import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from sortgate.certify.calibration import fit_scales
from sortgate.data.rows import Row, folds
from sortgate.progress import in_chunks
from sortgate.runtime.classify import TYPE_HEAD, Heads, by_head
from sortgate.runtime.classify.decode import margins
from sortgate.runtime.classify.inputs import mean_by_document
from sortgate.runtime.classify.neighbours import Neighbours, rounded, squared_length, to_kernel
from sortgate.runtime.encoder import Graph
from sortgate.train.classify.settings import ClassifierParams
from sortgate.train.classify.targets import (
    IGNORED,
    RowReader,
    Targets,
    epoch_figures,
    fit_ridge_heads,
    held_out_positions,
    number_groups,
    per_class,
    targets,
    with_name_rows,
)
from sortgate.train.kinds import Curve, Finetuned, TrainingData

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from sortgate.train.classify.network import ClassifierTrainer

Arrays = dict[str, NDArray]

_MAX_NEIGHBOURS = 24_000
_MAX_UNLABELLED_CHARACTERS = 400_000  # About half a minute of a small encoder on two cores.
_SURE_SHARE = 0.6
_LINEAR_C = 20  # For centred vectors of length one.
_EMBEDDED_ROWS = 2048  # Enough that sequences of each length fill their batches.


def trainer(
    encoder: "PreTrainedModel", data: TrainingData, params: ClassifierParams, probe: "Probe | None"
) -> "ClassifierTrainer":
    from sortgate.train.classify import network  # Here, since it imports PyTorch.

    if probe:
        return network.ProbeTrainer(encoder, probe, params.inputs, params.finetune)
    return network.ClassifierTrainer(encoder, data, params.inputs, params.finetune)


class Probe:
    """Kernel ridge regression on the frozen graph's embeddings. Making one fits it."""

    def __init__(self, graph: Graph, data: TrainingData, params: ClassifierParams) -> None:
        self._graph, self._data, self._reader = graph, data, RowReader(data, params.inputs)
        self._heads: Heads = data.labels
        self._rows = with_name_rows(data.train, self._heads)
        self._known, self._truth = targets(self._rows, self._heads), targets(data.validation, self._heads)
        self._folds = list(folds(self._rows, data.validation))

        self._vectors, held = self._embed(self._rows), held_out_positions(self._rows, data.validation)
        self._validation = self._vectors[held] if len(held) else self._embed(data.validation)
        self._model, self._held_out = fit_neighbours(
            self._vectors, self._known, self._heads, number_groups(self._rows), held
        )
        if not len(held):
            self._held_out = read_neighbours(self._model, self._validation)
        if texts := _first_texts(data.unlabelled):
            self._try_unlabelled(self._embed([Row(id="", text=text) for text in texts]))

    def alone(self, curve: Curve) -> Finetuned:
        """Return the probe as the model, with the epochs that it was preferred to."""
        held_out = self._held_out | {"rows": np.arange(len(self._validation))}
        epochs = [self._epoch_zero(selected=1), *(epoch | {"selected": 0} for epoch in curve)]
        arrays = {"neighbours": self._model, "held_out": held_out}
        return Finetuned(asdict(self._reader.windower), epochs, arrays, frozen=True)

    @property
    def first_fold(self) -> TrainingData:
        """The rows that fine-tuning trains and validates on."""
        fitted, scored = next(folds(self._data.train, self._data.validation))
        train, validation = [self._data.train[i] for i in fitted], [self._data.validation[i] for i in scored]
        return replace(self._data, train=train, validation=validation)

    @property
    def first_fold_rows(self) -> list[Row]:
        """The rows that fine-tuning trains on, and the classes' names."""
        return [self._rows[i] for i in self._folds[0][0]]

    def linear_heads(self) -> NDArray:
        """Return the heads that fine-tuning starts from: [dimension, class], with the bias last."""
        fitted, scored = self._folds[0]
        weights = _fit_linear(self._vectors[fitted], _select(self._known, fitted), self._heads)
        logits = by_head(self._validation[scored] @ weights[:-1] + weights[-1], self._heads)[TYPE_HEAD]
        codes = self._truth[TYPE_HEAD][scored]
        [calibrated] = fit_scales([(logits[None, codes != IGNORED], codes[codes != IGNORED])])
        return (
            weights * min(max(calibrated, 0.01), 1) / 3
        )  # Heads that are sure of every row give no gradient.

    def is_beaten_by(self, logits: NDArray) -> bool:
        """Compare with a network's logits on the first fold's validation rows."""
        _, scored = self._folds[0]
        own = self._held_out["encoder"][scored]
        return _clearly_lower(self._losses(logits, scored), self._losses(own, scored))

    def beside_network(
        self, training: NDArray, validation: NDArray, logits: NDArray, curve: Curve
    ) -> Finetuned:
        """Return a fine-tuned network as the model, with the probe fitted again on its embeddings."""
        fitted, scored = self._folds[0]
        model, _ = fit_neighbours(training, _select(self._known, fitted), self._heads)
        read = read_neighbours(model, validation)
        held_out = read | {"neighbours": read["encoder"], "encoder": logits, "rows": np.array(scored)}
        arrays = {"neighbours": model, "held_out": held_out}
        return Finetuned(asdict(self._reader.windower), [self._epoch_zero(selected=0), *curve], arrays)

    def _embed(self, rows: Sequence[Row]) -> NDArray:
        vectors = []
        for chunk in in_chunks(rows, "embedding", _EMBEDDED_ROWS):
            cuts = self._reader.cut(chunk)
            vectors.append(
                mean_by_document(self._graph.embed([ids for cut in cuts for ids in cut.ids]), cuts)
            )
        return np.concatenate(vectors)

    def _try_unlabelled(self, unlabelled: NDArray) -> None:
        """Self-train if that helps. A guessed label depends on every row, so each fold guesses anew."""
        plain = np.zeros_like(self._held_out["encoder"])
        taught = {name: np.zeros_like(values) for name, values in self._held_out.items()}
        for fitted, scored in self._folds:
            labelled = self._vectors[fitted], _select(self._known, fitted), self._heads
            first, _ = fit_neighbours(*labelled)
            second = self_trained(first, *labelled, unlabelled)
            plain[scored] = read_neighbours(first, self._validation[scored])["encoder"]
            for name, values in read_neighbours(second, self._validation[scored]).items():
                taught[name][scored] = values
        rows = list(range(len(plain)))
        helps = _clearly_lower(self._losses(taught["encoder"], rows), self._losses(plain, rows))
        verdict = "help" if helps else "do not help"
        print(f"{len(unlabelled):,} unlabelled texts {verdict} on validation.", file=sys.stderr)
        if helps:
            self._model = self_trained(self._model, self._vectors, self._known, self._heads, unlabelled)
            self._held_out = taught

    def _losses(self, logits: NDArray, rows: list[int]) -> NDArray:
        """Return each validation row's log loss, fused with the lexical model as calibration would."""
        both = by_head(np.array([logits, self._data.lexical["lexical"][rows]], float), self._heads)
        truth = _select(self._truth, rows)
        known = {head: codes != IGNORED for head, codes in truth.items()}
        data = {head: (both[head][:, known[head]], truth[head][known[head]]) for head in truth}
        scales, losses = fit_scales(list(data.values())), np.zeros(len(rows))
        for head, (parts, codes) in data.items():
            log_chances = log_softmax(np.tensordot(scales, parts, 1), axis=1)
            losses[known[head]] -= log_chances[range(len(codes)), codes]
        return losses

    def _epoch_zero(self, selected: int) -> dict[str, float]:
        figures = epoch_figures(self._held_out["encoder"], self._truth, self._heads)
        return {"epoch": 0, "train_loss": 0, **figures, "selected": selected}


def fit_neighbours(
    vectors: NDArray,
    truth: Targets,
    heads: Heads,
    groups: NDArray | None = None,
    held_out: Sequence[int] | NDArray = (),
    labelled: int | None = None,
) -> tuple[Arrays, Arrays]:
    """Return what `Neighbours` takes, and the scores that the held-out rows get without their groups.

    Rows past the first `labelled` have guessed labels.
    """
    guessed = np.arange(len(vectors)) >= (labelled or len(vectors))
    kept = _rows_to_keep(truth[TYPE_HEAD], guessed, np.array(held_out, int))
    position = np.zeros(len(vectors), int)
    position[kept] = np.arange(len(kept))
    held, groups = position[np.array(held_out, int)], kept if groups is None else groups[kept]

    centre = vectors.mean(axis=0)
    stored = rounded(vectors[kept], centre)
    points = stored.astype(np.float32)
    unit = squared_length(points)

    def kernel(first: NDArray, second: NDArray) -> NDArray[np.float32]:
        return to_kernel(points[first] @ points[second].T, unit)

    coefficients, logits = fit_ridge_heads(kernel, _select(truth, kept), heads, groups, held)
    products = points[held] @ points.T
    nearest = products.max(axis=1, where=groups[held, None] != groups, initial=-unit).astype(float) / unit
    step = max(float(np.abs(coefficients).max()), 1e-9) / np.iinfo(np.int16).max
    model = {
        "centre": centre,
        "vectors": stored,
        "labelled": np.array(np.count_nonzero(~guessed[kept])),
        "coefficients": (coefficients / step).round().astype(np.int16),
        "coefficient_step": np.array(step),
    }
    return model, {"encoder": logits, "nearest": nearest}


def read_neighbours(model: Arrays, vectors: NDArray) -> Arrays:
    logits, nearest = Neighbours(model, model["coefficients"].shape[1]).read(vectors)
    return {"encoder": logits, "nearest": nearest}


def self_trained(
    model: Arrays, vectors: NDArray, truth: Targets, heads: Heads, unlabelled: NDArray
) -> Arrays:
    """Fit again, with the unlabelled texts that the model is surest of in each type, under its guesses."""
    logits = by_head(read_neighbours(model, unlabelled)["encoder"], heads)[TYPE_HEAD]
    guesses, leads, sure = logits.argmax(axis=1), margins(logits), np.zeros(len(unlabelled), bool)
    for code in np.unique(guesses):
        own = leads[guesses == code]
        sure[guesses == code] = own >= np.quantile(own, 1 - _SURE_SHARE)
    more = {head: guesses[sure] if head == TYPE_HEAD else np.full(sure.sum(), IGNORED) for head in heads}
    both = {head: np.append(truth[head], more[head]) for head in heads}
    return fit_neighbours(np.vstack([vectors, unlabelled[sure]]), both, heads, labelled=len(vectors))[0]


def _rows_to_keep(types: NDArray, guessed: NDArray, held_out: NDArray) -> NDArray:
    """Choose the rows to store, the labelled ones first. Of too many, the largest types give up rows.

    They are shuffled, so that the bundle does not show the order of the data.
    """
    order, ranks = np.random.default_rng(0).permutation(len(types)), np.zeros(len(types))
    for code in np.unique(types):
        members = order[types[order] == code]
        ranks[members] = np.arange(len(members))
    ranks[held_out] = -1
    chosen = order[np.isin(order, np.lexsort((ranks, guessed))[:_MAX_NEIGHBOURS])]
    return chosen[guessed[chosen].argsort(kind="stable")]


def _fit_linear(vectors: NDArray, truth: Targets, heads: Heads) -> NDArray:
    """Fit a logistic regression for each head. Return [dimension, class], with the bias as the last row."""
    centre = vectors.mean(axis=0)
    spread = np.sqrt(np.square(vectors - centre).sum(axis=1).mean()).clip(1e-6)
    parts = []
    for head, classes in heads.items():
        known, weights = truth[head] != IGNORED, np.zeros((len(centre) + 1, len(classes)), np.float32)
        if len(set(truth[head][known])) > 1:
            linear = LogisticRegression(C=_LINEAR_C)
            with warnings.catch_warnings(action="ignore"):  # Of few rows a class, and of slow convergence.
                linear.fit((vectors[known] - centre) / spread, truth[head][known])
            weights = per_class(linear, len(classes), absent=-5)
        weights[:-1] /= spread
        weights[-1] -= centre @ weights[:-1]
        parts.append(weights)
    return np.hstack(parts)


def _select(truth: Targets, rows: Sequence[int] | NDArray) -> Targets:
    return {head: codes[rows] for head, codes in truth.items()}


def _clearly_lower(losses: NDArray, before: NDArray) -> bool:
    """Return whether the losses are lower by more than a standard error of the paired difference."""
    gains = before - losses
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)) + 1e-3)


def _first_texts(texts: Iterable[str]) -> list[str]:
    """Take as many as there is time to embed. Windows bound what is read of a long text."""
    taken, characters = [], 0
    for text in texts:
        characters += min(len(text), 1000)
        if characters > _MAX_UNLABELLED_CHARACTERS:
            break
        taken.append(text)
    return taken
