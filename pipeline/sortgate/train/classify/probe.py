"""What a frozen encoder's embeddings give without training it: a linear model, and nearest neighbours."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from sortgate.certify.calibration import fit_scales
from sortgate.runtime.classify import TYPE_HEAD, Heads, by_head
from sortgate.runtime.classify.neighbours import Neighbours, rounded
from sortgate.train.classify.targets import IGNORED, Targets, per_class

_C = 20  # For centred vectors of length one. Calibration sets the logits' scale, so it need not be tuned.
_MAX_NEIGHBOURS = 20_000
_SURE_SHARE = 0.6
_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Probe:
    weights: NDArray
    """[dimension, class of any head], with the bias as the last row."""
    memory: dict[str, NDArray]
    """What `Neighbours` takes."""

    def read(self, vectors: NDArray) -> dict[str, NDArray]:
        neighbours = Neighbours(self.memory, self.weights.shape[1])
        votes, nearest = zip(
            *map(neighbours.read, np.array_split(vectors, 1 + len(vectors) // _CHUNK_ROWS)), strict=True
        )
        logits = vectors @ self.weights[:-1] + self.weights[-1]
        return {"encoder": logits, "neighbours": np.vstack(votes), "nearest": np.concatenate(nearest)}


def fit_probe(vectors: NDArray, truth: Targets, heads: Heads, labelled: int | None = None) -> Probe:
    """Rows past the first `labelled` have guessed labels."""
    centre = vectors.mean(axis=0)
    spread = np.sqrt(np.square(vectors - centre).sum(axis=1).mean()).clip(1e-6)
    parts = []
    for head, classes in heads.items():
        known, weights = truth[head] != IGNORED, np.zeros((len(centre) + 1, len(classes)), np.float32)
        if len(set(truth[head][known])) > 1:
            with warnings.catch_warnings(action="ignore"):  # Of few rows a class, and of slow convergence.
                linear = LogisticRegression(C=_C).fit((vectors[known] - centre) / spread, truth[head][known])
            weights = per_class(linear, len(classes), absent=-5)
        weights[:-1] /= spread
        weights[-1] -= centre @ weights[:-1]
        parts.append(weights)
    return Probe(np.hstack(parts), remember(vectors, truth, heads, labelled))


def remember(
    vectors: NDArray, truth: Targets, heads: Heads, labelled: int | None = None
) -> dict[str, NDArray]:
    """Past `_MAX_NEIGHBOURS`, the largest types give up rows. The order says nothing of the data's."""
    columns, classes = (
        by_head(np.arange(sum(map(len, heads.values()))), heads),
        np.full((len(vectors), 2), -1),
    )
    for head, codes in truth.items():
        classes[codes != IGNORED, int(head != TYPE_HEAD)] = columns[head][codes[codes != IGNORED]]
    order, ranks = np.random.default_rng(0).permutation(len(vectors)), np.zeros(len(vectors))
    guessed = np.arange(len(vectors)) >= (labelled or len(vectors))
    for code in set(classes[:, 0]):
        members = order[classes[order, 0] == code]
        ranks[members] = np.arange(len(members))
    kept, centre = np.lexsort((ranks, guessed))[:_MAX_NEIGHBOURS], vectors.mean(axis=0)
    return {
        "centre": centre,
        "vectors": rounded(vectors[kept], centre),
        "classes": classes[kept].astype(np.int32),
        "labelled": np.array((~guessed[kept]).sum()),
    }


def self_trained(probe: Probe, vectors: NDArray, truth: Targets, heads: Heads, unlabelled: NDArray) -> Probe:
    """Fitted again, with the unlabelled texts that it is surest of in each type, under its own answers."""
    read = probe.read(unlabelled)
    chances = softmax(by_head(read["encoder"] / 2 + read["neighbours"], heads)[TYPE_HEAD], axis=1)
    guesses, sure = chances.argmax(axis=1), np.zeros(len(unlabelled), bool)
    for code in set(guesses):
        own = chances[guesses == code, code]
        sure[guesses == code] = own >= np.quantile(own, 1 - _SURE_SHARE)
    more = {head: guesses[sure] if head == TYPE_HEAD else np.full(sure.sum(), IGNORED) for head in heads}
    both = {head: np.append(truth[head], more[head]) for head in heads}
    return fit_probe(np.vstack([vectors, unlabelled[sure]]), both, heads, len(vectors))


def softening(logits: NDArray, truth: Targets, heads: Heads) -> float:
    """Scales fine-tuning's first heads: a probe that is sure of every training row gives no gradient."""
    known = truth[TYPE_HEAD] != IGNORED
    [calibrated] = fit_scales([(by_head(logits, heads)[TYPE_HEAD][None, known], truth[TYPE_HEAD][known])])
    return min(max(calibrated, 0.01), 1) / 3


def fused_losses(voters: Sequence[NDArray], truth: Targets, heads: Heads) -> NDArray:
    """Each row's log loss over its heads, with the voters' logits weighed as calibration would."""
    known = {head: truth[head] != IGNORED for head in heads}
    data = {
        h: (logits[:, known[h]], truth[h][known[h]])
        for h, logits in by_head(np.array(voters, float), heads).items()
    }
    scales, losses = fit_scales(list(data.values())), np.zeros(len(voters[0]))
    for head, (logits, codes) in data.items():
        losses[known[head]] -= log_softmax(np.tensordot(scales, logits, 1), axis=1)[range(len(codes)), codes]
    return losses


def clearly_lower(losses: NDArray, before: NDArray, errors: float) -> bool:
    """By so many standard errors of the paired difference."""
    gains = before - losses
    return bool(gains.mean() > errors * gains.std() / np.sqrt(len(gains)) + 1e-3)
