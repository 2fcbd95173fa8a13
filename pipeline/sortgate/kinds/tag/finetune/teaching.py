"""What the student learns from: the strings that the fused tagger reads for it, and its scores on them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from sortgate.kinds.tag.finetune.student import distil
from sortgate.kinds.tag.network import Tagger
from sortgate.kinds.tag.targets import likeliest_scales
from sortgate.progress import in_chunks
from sortgate.runtime.tag.inputs import Encoded
from sortgate.runtime.tag.labels import split_all
from sortgate.runtime.tag.lexical import FeatureCrf, features, valid
from sortgate.runtime.text import Hashes
from sortgate.training import devices
from sortgate.training.settings import LoopSettings

_MAX_WORDS = 500_000  # Of real rows, and again of other text. Their scores are held in memory.
_REAL_SHARE = 0.1  # Real rows are repeated until they are this much of the other strings.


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
        """The student's arrays. Validation weighs the two fused models, and then scales the student."""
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
        """Their features and numbers of words; then the emissions and transitions of both models."""
        neural: dict[int, NDArray] = {}
        order = sorted(range(len(strings)), key=lambda i: len(strings[i].ids))
        self._network.to(devices.accelerator().device).eval()
        with torch.no_grad(), devices.autocast(self._settings):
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
        if (words := words + len(string.firsts)) > _MAX_WORDS:
            return
        yield string
