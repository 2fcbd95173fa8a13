"""Train a tagger on real rows, and on synthetic ones if there are any. Real validation rows judge it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch

from sortgate.data.rows import SYNTHETIC, Row
from sortgate.kinds.tag.corpus import readable, word_ids
from sortgate.kinds.tag.network import Tagger
from sortgate.kinds.tag.settings import TaggerParams
from sortgate.kinds.tag.targets import to_tags
from sortgate.runtime.tag.inputs import Encoded
from sortgate.runtime.tag.labels import Labels
from sortgate.runtime.tag.lexical import viterbi
from sortgate.runtime.tokenizer import FrozenTokenizer
from sortgate.training.encoder import attention_mask, pad
from sortgate.training.finetune import Supervision
from sortgate.training.loop import Curve
from sortgate.training.objectives.masking import Tokens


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
        lexical: object,  # The feature CRF plays no part in training.
        unlabelled: object = (),  # It serves a tagger through pre-training alone.
    ) -> None:
        def tagged(rows: Sequence[Row]) -> list[Tagged]:
            return [
                Tagged(
                    e.ids,
                    word_ids(e),
                    e,
                    to_tags(rows[i], e.words, labels),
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
        self._synthetic = cycle(synthetic)
        self._per_epoch = (
            len(synthetic) if settings.synthetic_per_epoch is None else settings.synthetic_per_epoch
        )

    def examples(self, rng: np.random.Generator) -> list[Tagged]:
        return [*self._real * self._settings.real_repeats, *islice(self._synthetic, self._per_epoch)]

    def loss(self, batch: Sequence[Tagged]) -> torch.Tensor:
        return self._losses(self._emissions(batch), batch, self._settings.label_smoothing).mean()

    def validate(self) -> dict[str, float]:
        crf, size = self.network.top.crf, self._settings.batch_size
        transitions = crf.transitions.masked_fill(crf.forbidden, -torch.inf).cpu().numpy()
        exact, losses = [], []
        for batch in (self._validation[i : i + size] for i in range(0, len(self._validation), size)):
            emissions = self._emissions(batch)
            losses += self._losses(emissions, batch, 0.0).tolist()
            for scores, example in zip(emissions.cpu().numpy(), batch, strict=True):
                path = viterbi(scores[None, : len(example.tags)], transitions)
                exact.append(path[0].tolist() == example.tags)
        return {"accuracy": float(np.mean(exact)), "loss": float(np.mean(losses))}

    def select(self, curve: Curve) -> int:
        """The latest epoch within a standard error of the best exact match: a few rows are not a trend."""
        best = max(epoch["accuracy"] for epoch in curve)
        least = best - (best * (1 - best) / len(self._validation)) ** 0.5
        return max(i for i, epoch in enumerate(curve) if epoch["accuracy"] >= least)

    def _emissions(self, batch: Sequence[Tagged]) -> torch.Tensor:
        """[string, word, tag]"""
        device, ids = self.network.encoder.device, [example.ids for example in batch]
        shape_ids = pad([example.encoded.shape_ids for example in batch], device=device)
        emissions, _ = self.network(pad(ids, device=device), shape_ids, attention_mask(ids, device))
        firsts = pad([example.encoded.firsts for example in batch], device=device)
        return emissions.take_along_dim(firsts[..., None], dim=1)

    def _losses(self, emissions: torch.Tensor, batch: Sequence[Tagged], smoothing: float) -> torch.Tensor:
        tags = pad([example.tags for example in batch], device=emissions.device)
        lengths = torch.tensor([len(example.tags) for example in batch], device=emissions.device)
        return self.network.top.crf.loss(emissions, tags, lengths, smoothing)


supervise = TaggerSupervision
