"""Train a tagger on real and synthetic rows, and distil it into a feature CRF, the student.

Only real rows validate. The student learns the fused tagger's probabilities of all parses, and no labels. So
it can learn from any text, and is in doubt where the tagger is. A CRF's gradient is how often it expects to
use each weight, less how often the tagger does.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from transformers import PreTrainedModel

from sortgate.data.rows import SYNTHETIC, Row
from sortgate.progress import in_chunks, progress
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.index import Index
from sortgate.runtime.tag import split_all
from sortgate.runtime.tag.inputs import Encoded, encode
from sortgate.runtime.tag.lexical import FeatureCrf, features, valid, viterbi
from sortgate.text import Hashes, split_words
from sortgate.train import loop
from sortgate.train.encoder import pad
from sortgate.train.kinds import Curve, Finetuned, TrainingData
from sortgate.train.loop import Tokens
from sortgate.train.objectives import NetworkTrainer
from sortgate.train.settings import LoopSettings
from sortgate.train.tag.network import Tagger, readable, word_ids
from sortgate.train.tag.settings import TaggerParams
from sortgate.train.tag.targets import likeliest_scales, to_tags

_MAX_WORDS = 500_000  # Of real rows, and again of other text. Their scores are held in memory.
_REAL_SHARE = 0.1  # Real rows are repeated until they are this much of the other strings.
_LEAST_USES = 3
_BATCH_STRINGS = 64
_LEAST_PASSES, _LEAST_STEPS = 3, 1000
_RATE = 0.3


def trainer(
    encoder: PreTrainedModel, data: TrainingData, params: TaggerParams, probe: None
) -> "TaggerTrainer":
    return TaggerTrainer(encoder, data, params)


@dataclass(frozen=True)
class Tagged(Tokens):
    encoded: Encoded
    tags: list[int]
    synthetic: bool


class TaggerTrainer(NetworkTrainer[Tagged]):
    network: Tagger

    def __init__(self, encoder: PreTrainedModel, data: TrainingData, params: TaggerParams) -> None:
        labels, tokenizer, train = data.labels, data.tokenizer, data.train

        def tagged(rows: Sequence[Row]) -> list[Tagged]:
            return [
                Tagged(
                    e.ids,
                    word_ids(e),
                    e,
                    to_tags(rows[i], split_words(e.text), labels),
                    rows[i].split == SYNTHETIC,
                )
                for i, e in readable([row.text for row in rows], tokenizer, params.inputs).items()
            ]

        self.network = Tagger(encoder, labels)
        self.inputs = params.inputs.model_dump()
        self._settings = settings = params.finetune
        rows = [row for row in train if row.split != SYNTHETIC]
        per_epoch = settings.synthetic_per_epoch
        needed = None if per_epoch is None else per_epoch * settings.epochs
        rows += [row for row in train if row.split == SYNTHETIC][:needed]
        examples, self._validation = tagged(rows), tagged(data.validation)
        self._real = [example for example in examples if not example.synthetic]
        synthetic = [example for example in examples if example.synthetic]
        self._synthetic, self._lexical = cycle(synthetic), data.lexical
        self._others = chain(
            _encoded(data.unlabelled, tokenizer, params.inputs.max_tokens),
            (example.encoded for example in synthetic),
        )
        self._per_epoch = len(synthetic) if per_epoch is None else per_epoch

    def examples(self, rng: np.random.Generator) -> list[Tagged]:
        return [*self._real * self._settings.real_repeats, *islice(self._synthetic, self._per_epoch)]

    def loss(self, batch: Sequence[Tagged]) -> torch.Tensor:
        emissions = self.network.word_scores([e.encoded for e in batch], [e.ids for e in batch])
        return self._losses(emissions, batch, self._settings.label_smoothing).mean()

    def validate(self) -> dict[str, float]:
        crf, size = self.network.top.crf, self._settings.batch_size
        transitions = crf.transitions.masked_fill(crf.forbidden, -torch.inf).cpu().numpy()
        exact, losses = [], []
        for batch in (self._validation[i : i + size] for i in range(0, len(self._validation), size)):
            emissions = self.network.word_scores([example.encoded for example in batch])
            losses += self._losses(emissions, batch, 0.0).tolist()
            for scores, example in zip(emissions.cpu().numpy(), batch, strict=True):
                path = viterbi(scores[: len(example.tags)], transitions, np.array([len(example.tags)]))
                exact.append(path.tolist() == example.tags)
        return {"accuracy": float(np.mean(exact)), "loss": float(np.mean(losses))}

    def select(self, curve: Curve) -> int:
        """Keep the latest epoch whose exact match is within a standard error of the best."""
        best = max(epoch["accuracy"] for epoch in curve)
        least = best - (best * (1 - best) / len(self._validation)) ** 0.5
        return max(i for i, epoch in enumerate(curve) if epoch["accuracy"] >= least)

    def conclude(self, curve: Curve) -> Finetuned:
        if not self._settings.distil:
            return Finetuned(self.inputs, curve)
        student = FusedTagger(self.network, self._lexical, self._settings).teach(
            (example.encoded for example in self._real),
            self._others,
            [example.encoded for example in self._validation],
            [example.tags for example in self._validation],
        )
        return Finetuned(self.inputs, curve, {"student": student})

    def _losses(self, emissions: torch.Tensor, batch: Sequence[Tagged], smoothing: float) -> torch.Tensor:
        tags = pad([example.tags for example in batch], device=emissions.device)
        lengths = torch.tensor([len(example.tags) for example in batch], device=emissions.device)
        return self.network.top.crf.loss(emissions, tags, lengths, smoothing)


def _encoded(texts: Iterable[str], tokenizer: FrozenTokenizer, max_tokens: int) -> Iterator[Encoded]:
    """Encode the texts that can be read, a few at a time."""
    texts = iter(texts)
    while some := list(islice(texts, 1024)):
        yield from (item for item in encode(some, tokenizer, max_tokens) if isinstance(item, Encoded))


class FusedTagger:
    def __init__(self, network: Tagger, lexical: Mapping[str, NDArray], settings: LoopSettings) -> None:
        self._network, self._lexical, self._settings = network, FeatureCrf(lexical), settings

    def teach(
        self,
        real: Iterable[Encoded],
        others: Iterable[Encoded],
        validation: Sequence[Encoded],
        truth: Sequence[Sequence[int]],
    ) -> dict[str, NDArray]:
        """Return the student's arrays. Validation weighs the two fused models, then scales the student."""
        checked, _, emissions, transitions = self._read(validation)
        scales = likeliest_scales(emissions, transitions, truth).astype(np.float32)

        real, others = list(_first_words(real)), list(_first_words(others))
        hashes, counts, *scores = self._read(real + others)
        emissions, transitions = (np.tensordot(scales, both, 1) for both in scores)
        repeats = np.ones(len(counts), int)
        repeats[: len(real)] = max(round(_REAL_SHARE * len(others) / len(real)), 1)
        student = distil(hashes, counts, emissions, valid(transitions), repeats)

        own = FeatureCrf(student)
        [scale] = likeliest_scales(own.emissions(checked)[None], own.transitions[None], truth)
        return {
            "student_table": student["table"],
            "student_weights": (scale * student["weights"]).astype(np.float16),
            "student_transitions": scale * student["transitions"],
        }

    def _read(self, strings: Sequence[Encoded]) -> tuple[Hashes, NDArray, NDArray, NDArray]:
        """Return the strings' features and numbers of words, and both models' emissions and transitions."""
        neural: dict[int, NDArray] = {}
        order = sorted(range(len(strings)), key=lambda i: len(strings[i].ids))
        self._network.to(loop.open_accelerator().device).eval()
        with torch.no_grad(), loop.autocast(self._settings):
            for places in in_chunks(order, "teaching"):
                scores = self._network.word_scores([strings[i] for i in places]).cpu().numpy()
                neural |= {i: own[: len(strings[i].firsts)] for i, own in zip(places, scores, strict=True)}
        transitions = self._network.cpu().top.crf.transitions.detach().numpy()
        words = split_all([string.text for string in strings])
        hashes = features(words)
        emissions = np.stack(
            [np.concatenate([neural[i] for i in sorted(neural)]), self._lexical.emissions(hashes)]
        )
        return hashes, words.counts, emissions, np.stack([transitions, self._lexical.transitions])


def _first_words(strings: Iterable[Encoded]) -> Iterator[Encoded]:
    words = 0
    for string in strings:
        words += len(string.firsts)
        if words > _MAX_WORDS:
            return
        yield string


class Expectations(NamedTuple):
    tags: NDArray
    """[string, word, tag]"""
    transitions: NDArray
    """[from, to], summed over the strings."""


class _Batch(NamedTuple):
    rows: NDArray
    """The rows of the weights that the batch uses."""
    features: sparse.csr_array
    """[word, one of `rows`]"""
    wanted: Expectations


def distil(
    hashes: Hashes, counts: NDArray, emissions: NDArray, transitions: NDArray, repeats: NDArray
) -> dict[str, NDArray]:
    """Fit a CRF to the tagger's scores. `counts` are words, and `repeats` how often to show a string."""
    table, uses = np.unique(hashes, return_counts=True)
    table, rng = table[uses >= _LEAST_USES], np.random.default_rng(0)
    found = Index(table).find(hashes).T

    def batches() -> Iterator[_Batch]:
        for length in np.unique(counts):
            strings = np.flatnonzero(counts == length)
            words = counts.cumsum()[strings, None] - length + np.arange(length)
            shown = rng.permutation(words.repeat(repeats[strings], axis=0))
            for part in np.array_split(shown, -(-len(shown) // _BATCH_STRINGS)):
                rows, columns = np.unique(found[part].ravel(), return_inverse=True)
                ends = np.arange(0, len(columns) + 1, len(hashes), dtype=np.int32)
                features = sparse.csr_array(
                    (np.ones(len(columns), np.float32), columns.astype(np.int32), ends)
                )
                yield _Batch(rows, features, expectations(emissions[part], transitions))

    weights, own = _descend(list(batches()), len(table), emissions.shape[1], rng)
    return {"table": table, "weights": weights, "transitions": own}


def _descend(
    batches: list[_Batch], features: int, tags: int, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Run AdaGrad with a rate for each feature. The weights' last row is for rare ones, and stays zero."""
    weights, transitions = np.zeros((features + 1, tags), np.float32), np.zeros((tags + 1, tags + 1))
    squares, transition_squares = np.full((len(weights), 1), 0.01, np.float32), np.full_like(transitions, 0.1)
    passes = max(_LEAST_PASSES, _LEAST_STEPS // len(batches))
    order = np.concatenate([rng.permutation(len(batches)) for _ in range(passes)])
    for step, position in enumerate(progress(order, "distilling", "step")):
        (rows, x, wanted), rate = batches[position], _RATE * min(1, 2 * (1 - step / len(order)))
        expected = expectations((x @ weights[rows]).reshape(wanted.tags.shape), valid(transitions))

        gradient = x.T @ (expected.tags - wanted.tags).reshape(-1, tags)
        squares[rows] += np.square(gradient).sum(axis=1, keepdims=True)
        weights[rows] -= rate * gradient / np.sqrt(squares[rows])
        weights[-1] = 0
        gradient = expected.transitions - wanted.transitions
        transition_squares += np.square(gradient)
        transitions -= rate * gradient / np.sqrt(transition_squares)
    return weights[:-1], transitions


def expectations(emissions: NDArray, transitions: NDArray) -> Expectations:
    """Run the forward-backward algorithm, in probabilities, on strings of one length."""
    odds = np.exp(transitions)
    inner, reach, forward = odds[:-1, :-1], odds[-1, :-1], []
    for scores in emissions.astype(float).swapaxes(0, 1):
        alpha = reach * (np.exp(scores - scores.max(axis=1, keepdims=True)) + 1e-30)
        forward.append(alpha / alpha.sum(axis=1, keepdims=True))
        reach = forward[-1] @ inner

    last, steps = forward.pop() * odds[:-1, -1], np.zeros_like(odds)
    tags = [last / last.sum(axis=1, keepdims=True)]
    for before in reversed(forward):
        ratio = tags[-1] / (before @ inner + 1e-300)
        tags.append(before * (ratio @ inner.T))
        steps[:-1, :-1] += inner * (before.T @ ratio)
    steps[-1, :-1], steps[:-1, -1] = tags[-1].sum(axis=0), tags[0].sum(axis=0)
    return Expectations(np.stack(tags[::-1], axis=1).astype(np.float32), steps)
