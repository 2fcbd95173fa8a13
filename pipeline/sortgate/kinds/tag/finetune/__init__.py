"""Train a tagger on real rows, and on synthetic ones if there are any. Real validation rows judge it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch
from numpy.typing import NDArray

from sortgate.data.rows import SYNTHETIC, Row
from sortgate.kinds.tag.corpus import readable, word_ids
from sortgate.kinds.tag.finetune.student import distil
from sortgate.kinds.tag.network import Tagger
from sortgate.kinds.tag.settings import TaggerParams
from sortgate.kinds.tag.targets import likeliest_scales, to_tags
from sortgate.progress import in_chunks
from sortgate.runtime.tag.inputs import Encoded, encode
from sortgate.runtime.tag.labels import Labels, split_all, split_words
from sortgate.runtime.tag.lexical import FeatureCrf, features, valid, viterbi
from sortgate.runtime.text import Hashes
from sortgate.runtime.tokenizer import FrozenTokenizer
from sortgate.training import devices
from sortgate.training.encoder import attention_mask, pad
from sortgate.training.finetune import Conclusion, Supervision
from sortgate.training.loop import Curve
from sortgate.training.objectives.masking import Tokens

_MAX_STUDENT_TEXTS = 50_000
_REAL_SHARE = 0.1  # Real rows are repeated until they are this much of the other texts.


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
        texts = list(islice(unlabelled, _MAX_STUDENT_TEXTS if settings.distil else 0))
        others = [e for e in encode(texts, tokenizer, params.inputs.max_tokens) if isinstance(e, Encoded)]
        self._others = [*others, *(example.encoded for example in synthetic)][:_MAX_STUDENT_TEXTS]
        self._per_epoch = (
            len(synthetic) if settings.synthetic_per_epoch is None else settings.synthetic_per_epoch
        )

    def examples(self, rng: np.random.Generator) -> list[Tagged]:
        return [*self._real * self._settings.real_repeats, *islice(self._synthetic, self._per_epoch)]

    def loss(self, batch: Sequence[Tagged]) -> torch.Tensor:
        emissions = self._emissions([e.encoded for e in batch], [e.ids for e in batch])
        return self._losses(emissions, batch, self._settings.label_smoothing).mean()

    def validate(self) -> dict[str, float]:
        crf, size = self.network.top.crf, self._settings.batch_size
        transitions = crf.transitions.masked_fill(crf.forbidden, -torch.inf).cpu().numpy()
        exact, losses = [], []
        for batch in (self._validation[i : i + size] for i in range(0, len(self._validation), size)):
            emissions = self._emissions([example.encoded for example in batch])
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
        real = [example.encoded for example in self._real][:_MAX_STUDENT_TEXTS]
        held_out, truth = [e.encoded for e in self._validation], [e.tags for e in self._validation]
        checked, _, emissions, transitions = self._read(held_out)
        scales = likeliest_scales(emissions, transitions, truth).astype(np.float32)

        hashes, counts, *scores = self._read(real + self._others)
        emissions, transitions = (np.tensordot(scales, both, 1) for both in scores)
        repeats = np.ones(len(counts), int)
        repeats[: len(real)] = max(round(_REAL_SHARE * len(self._others) / len(real)), 1)
        student = distil(hashes, counts, emissions, valid(transitions), repeats)

        [scale] = likeliest_scales(
            FeatureCrf(student).emissions(checked)[None], student["transitions"][None], truth
        )
        arrays = {
            "student_table": student["table"],
            "student_weights": (scale * student["weights"]).astype(np.float16),
            "student_transitions": scale * student["transitions"],
        }
        return Conclusion(curve, {"student": arrays})

    def _read(self, strings: Sequence[Encoded]) -> tuple[Hashes, NDArray, NDArray, NDArray]:
        """Their features and numbers of words; then the emissions and transitions of both models."""
        neural: dict[int, NDArray] = {}
        order = sorted(range(len(strings)), key=lambda i: len(strings[i].ids))
        self.network.to(devices.accelerator().device).eval()
        with torch.no_grad(), devices.autocast(self._settings):
            for places in in_chunks(order, "teaching"):
                scores = self._emissions([strings[i] for i in places]).cpu().numpy()
                neural |= {i: own[: len(strings[i].firsts)] for i, own in zip(places, scores, strict=True)}
        transitions = self.network.cpu().top.crf.transitions.detach().numpy()
        words, lexical = split_all([string.text for string in strings]), FeatureCrf(self._lexical)
        hashes = features(words)
        emissions = np.stack([np.concatenate([neural[i] for i in sorted(neural)]), lexical.emissions(hashes)])
        return hashes, words.counts, emissions, np.stack([transitions, lexical.transitions])

    def _emissions(self, batch: Sequence[Encoded], ids: Sequence[Sequence[int]] = ()) -> torch.Tensor:
        """[string, word, tag]. `ids` stand in for the strings' own, where words were dropped."""
        device, ids = self.network.encoder.device, ids or [example.ids for example in batch]
        shape_ids = pad([example.shape_ids for example in batch], device=device)
        emissions, _ = self.network(pad(ids, device=device), shape_ids, attention_mask(ids, device))
        firsts = pad([example.firsts for example in batch], device=device)
        return emissions.take_along_dim(firsts[..., None], dim=1)

    def _losses(self, emissions: torch.Tensor, batch: Sequence[Tagged], smoothing: float) -> torch.Tensor:
        tags = pad([example.tags for example in batch], device=emissions.device)
        lengths = torch.tensor([len(example.tags) for example in batch], device=emissions.device)
        return self.network.top.crf.loss(emissions, tags, lengths, smoothing)


supervise = TaggerSupervision
