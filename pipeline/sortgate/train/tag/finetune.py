"""Train a tagger on real rows, and on synthetic ones if there are any. Real validation rows judge it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice

import numpy as np
import torch
from numpy.typing import NDArray

from sortgate.data.rows import SYNTHETIC, Row
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.tag import Labels
from sortgate.runtime.tag.inputs import Encoded, encode
from sortgate.runtime.tag.lexical import viterbi
from sortgate.text import split_words
from sortgate.train.encoder import pad
from sortgate.train.finetune import Conclusion, Supervision
from sortgate.train.loop import Curve
from sortgate.train.masking import Tokens
from sortgate.train.tag.corpus import readable, word_ids
from sortgate.train.tag.network import Tagger
from sortgate.train.tag.settings import TaggerParams
from sortgate.train.tag.student import FusedTagger
from sortgate.train.tag.targets import to_tags


@dataclass(frozen=True)
class Tagged(Tokens):
    encoded: Encoded
    tags: list[int]
    synthetic: bool


class TaggerSupervision(Supervision[Tagged]):
    network: Tagger

    def __init__(
        self,
        network: Tagger,
        labels: Labels,
        tokenizer: FrozenTokenizer,
        train: Sequence[Row],
        validation: Sequence[Row],
        params: TaggerParams,
        lexical: Mapping[str, NDArray],
        unlabelled: Iterable[str] = (),
    ) -> None:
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

        self.network = network
        self.inputs = params.inputs.model_dump()
        self._settings = settings = params.finetune
        rows = [row for row in train if row.split != SYNTHETIC]
        needed = settings.synthetic_per_epoch and settings.synthetic_per_epoch * settings.epochs
        rows += [row for row in train if row.split == SYNTHETIC][:needed]
        examples, self._validation = tagged(rows), tagged(validation)
        self._real = [example for example in examples if not example.synthetic]
        synthetic = [example for example in examples if example.synthetic]
        self._synthetic, self._lexical = cycle(synthetic), lexical
        self._others = chain(
            _encoded(unlabelled, tokenizer, params.inputs.max_tokens),
            (example.encoded for example in synthetic),
        )
        self._per_epoch = (
            len(synthetic) if settings.synthetic_per_epoch is None else settings.synthetic_per_epoch
        )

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
        """The latest epoch within a standard error of the best exact match: a few rows are not a trend."""
        best = max(epoch["accuracy"] for epoch in curve)
        least = best - (best * (1 - best) / len(self._validation)) ** 0.5
        return max(i for i, epoch in enumerate(curve) if epoch["accuracy"] >= least)

    def conclude(self, curve: Curve) -> Conclusion:
        if not self._settings.distil:
            return Conclusion(curve)
        student = FusedTagger(self.network, self._lexical, self._settings).teach(
            (example.encoded for example in self._real),
            self._others,
            [example.encoded for example in self._validation],
            [example.tags for example in self._validation],
        )
        return Conclusion(curve, {"student": student})

    def _losses(self, emissions: torch.Tensor, batch: Sequence[Tagged], smoothing: float) -> torch.Tensor:
        tags = pad([example.tags for example in batch], device=emissions.device)
        lengths = torch.tensor([len(example.tags) for example in batch], device=emissions.device)
        return self.network.top.crf.loss(emissions, tags, lengths, smoothing)


def _encoded(texts: Iterable[str], tokenizer: FrozenTokenizer, max_tokens: int) -> Iterator[Encoded]:
    """Those that can be read, a few at a time."""
    texts = iter(texts)
    while some := list(islice(texts, 1024)):
        yield from (item for item in encode(some, tokenizer, max_tokens) if isinstance(item, Encoded))


supervise = TaggerSupervision
