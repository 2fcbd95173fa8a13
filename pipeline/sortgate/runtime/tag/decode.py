"""Fuse the two CRFs into one, and find its best parse and that parse's probability."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.decision import Assessment
from sortgate.runtime.model import Calibration
from sortgate.runtime.tag.inputs import Encoded
from sortgate.runtime.tag.labels import Labels, forbidden, to_spans
from sortgate.runtime.tag.lexical import log_partition, path_score, viterbi


@dataclass(frozen=True, kw_only=True)
class TaggerCalibration(Calibration):
    """By default: the encoder alone, as it was trained."""

    encoder: float = 1.0
    lexical: float = 0.0
    min_familiarity: float | None = None
    temperature: float = 1.0


@dataclass(frozen=True)
class TaggerScores:
    encoded: Encoded
    emissions: NDArray
    """[model, word, tag]: the encoder's, then the feature CRF's."""
    transitions: NDArray
    """[model, from, to], the same for every string."""
    familiarity: float


def chains(
    scores: Sequence[TaggerScores], calibration: TaggerCalibration
) -> Iterator[tuple[list[int], NDArray, NDArray]]:
    """For each number of words: the positions of those strings, their emissions, and the transitions."""

    def fuse(encoder: NDArray, lexical: NDArray) -> NDArray:
        encoder, lexical = encoder.astype(float), lexical.astype(float)
        fused = calibration.encoder * encoder + calibration.lexical * lexical
        return fused / calibration.temperature

    by_length = defaultdict(list)
    for position, item in enumerate(scores):
        by_length[len(item.encoded.words)].append(position)
    for positions in by_length.values():
        emissions = fuse(*np.array([scores[i].emissions for i in positions]).swapaxes(0, 1))
        transitions = fuse(*scores[positions[0]].transitions)
        yield positions, emissions, np.where(forbidden(emissions.shape[-1]), -np.inf, transitions)


def assess(
    scores: Sequence[TaggerScores], labels: Labels, calibration: TaggerCalibration
) -> list[Assessment]:
    assessments, cut_off = [Assessment()] * len(scores), calibration.min_familiarity
    for positions, emissions, transitions in chains(scores, calibration):
        paths = viterbi(emissions, transitions)
        log_p = path_score(emissions, transitions, paths) - log_partition(emissions, transitions)
        for position, path, p in zip(positions, paths.tolist(), np.exp(log_p).tolist(), strict=True):
            item = scores[position]
            assessments[position] = Assessment(
                confidence=min(p, 1.0),
                guards=("out_of_distribution",) if cut_off is not None and item.familiarity < cut_off else (),
                spans=to_spans(item.encoded.text, item.encoded.words, path, labels),
            )
    return assessments
