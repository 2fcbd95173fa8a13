"""Fuse the two CRFs into one, and find its best parse and that parse's probability.

A cascade lets a third CRF, the student, answer alone wherever it is confident enough. The choice is made
here, from the scores, so calibration, the certificate and serving see one rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.decision import Assessment
from sortgate.runtime.model import Calibration
from sortgate.runtime.tag import Labels, Words, split_all, to_spans
from sortgate.runtime.tag.lexical import log_partition, path_score, valid, viterbi
from sortgate.text import Span


@dataclass(frozen=True, kw_only=True)
class TaggerCalibration(Calibration):
    """The models' weights and the guards' cut-offs. By default, the encoder answers alone."""

    encoder: float = 1.0
    lexical: float = 0.0
    min_familiarity: float | None = None
    temperature: float = 1.0
    needs_spans: bool = False
    cascade_confidence: float | None = None


class Parse(NamedTuple):
    spans: tuple[Span, ...]
    probability: float


class Chain(NamedTuple):
    """The encoder's scores, then the feature CRF's."""

    emissions: NDArray
    """[model, word, tag]"""
    transitions: NDArray
    """[model, from, to], the same for every string."""


class TaggerScores(NamedTuple):
    text: str
    familiarity: float
    student: Parse | None
    chain: Chain | None = None
    """None if the encoder was not run."""


def student_answer(scores: TaggerScores, calibration: TaggerCalibration) -> Parse | None:
    """Return the student's parse, or None if the string needs the encoder."""
    least, parse = calibration.cascade_confidence, scores.student
    return parse if parse and least is not None and parse.probability >= least else None


def joined(scores: Sequence[TaggerScores]) -> Chain:
    """Join the scores of strings that the encoder read, with their words end to end."""
    chains = [item.chain for item in scores if item.chain]
    return Chain(np.concatenate([chain.emissions for chain in chains], axis=1), chains[0].transitions)


def fuse(scores: Sequence[TaggerScores], calibration: TaggerCalibration) -> tuple[NDArray, NDArray]:
    """Return the emissions and transitions of the fused CRF."""
    emissions, transitions = (
        (calibration.encoder * encoder.astype(float) + calibration.lexical * lexical.astype(float))
        / calibration.temperature
        for encoder, lexical in joined(scores)
    )
    return emissions, transitions


def parse(
    texts: Sequence[str], words: Words, emissions: NDArray, transitions: NDArray, labels: Labels
) -> list[Parse]:
    chain = emissions, valid(transitions), words.counts
    tags = viterbi(*chain)
    probabilities = np.minimum(np.exp(path_score(*chain, tags) - log_partition(*chain)), 1)
    return list(map(Parse, to_spans(texts, words, tags, labels), probabilities.tolist()))


def assess(
    scores: Sequence[TaggerScores], labels: Labels, calibration: TaggerCalibration
) -> list[Assessment]:
    answers = [student_answer(item, calibration) for item in scores]
    rest = [item for item, answer in zip(scores, answers, strict=True) if not answer]
    texts = [item.text for item in rest]
    fused = iter(parse(texts, split_all(texts), *fuse(rest, calibration), labels) if rest else ())

    assessments, least = [], calibration.min_familiarity
    for item, answer in zip(scores, answers, strict=True):
        spans, probability = answer or next(fused)
        guards = []
        if least is not None and item.familiarity < least:
            guards.append("out_of_distribution")
        if calibration.needs_spans and not spans:
            guards.append("no_spans")
        assessments.append(Assessment(confidence=probability, guards=tuple(guards), spans=spans))
    return assessments
