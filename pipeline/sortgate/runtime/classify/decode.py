"""From the models' logits to a calibrated guess, and the guards that it trips.

A head may have a `cascade`: weights for the lexical model alone, which answer wherever they are confident
enough. The choice is made here, from the scores, so calibration, the certificate and serving see one rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.classify import TYPE_HEAD, Heads, log_prior, subclass_head
from sortgate.runtime.decision import UNKNOWN, Assessment, Guess
from sortgate.runtime.model import Calibration
from sortgate.text import Reading

_RIVALS = 3
_OPENING_CHARACTERS = 1000


@dataclass(frozen=True)
class ClassifierScores:
    encoder: dict[str, NDArray]
    """Per head, [window, class]. Empty if the encoder was not run."""
    lexical: dict[str, NDArray]
    """Per head, [class]."""
    known_pairs: float
    """The share of its word pairs that training had. A foreign text can resemble one type strongly."""
    read: Reading | None
    characters: int = 0
    passage_leads: NDArray | None = None
    """Each type's greatest lead, in any passage, over the lexical model's answer."""
    neighbours: dict[str, NDArray] = field(default_factory=dict)
    """Per head, [class]. Empty without the encoder, or a probe."""
    nearest: float | None = None
    """The similarity of the nearest training row."""
    known_runs: float = 1.0
    """The share of its runs of characters that training had. Near zero for another script."""
    known_words: float = 1.0
    letters: int = 0
    """How many its opening has."""

    @property
    def known_wording(self) -> float:
        """Words tell languages apart, and runs of characters forgive a name or a typing mistake."""
        return (self.known_words + self.known_runs) / 2

    @property
    def familiarity(self) -> float:
        """The lexical model's top type logit: low for a document that resembles no type."""
        return float(self.lexical[TYPE_HEAD].max())


@dataclass(frozen=True, kw_only=True)
class Fusion:
    """How much each part counts in one head's logits."""

    encoder: float = 0.0
    lexical: float = 0.0
    neighbours: float = 0.0
    prior: float = 0.0
    temperature: float = 1.0
    cascade: "Fusion | None" = None
    min_confidence: float = 0.0
    """In a cascade, the confidence from which it answers."""
    margin_curve: Sequence[float] | None = None
    """A slope and an intercept, from the lead of the best class's logit to the log-odds that it is right.

    Without them, the confidence is that class's softmax probability.
    """

    def confidence(self, logits: NDArray) -> NDArray:
        """Return the chance that the best class is right, for each row of fused logits."""
        if self.margin_curve is None:
            return softmax(logits).max(axis=1)
        slope, intercept = self.margin_curve
        return sigmoid(slope * margins(logits) + intercept)


@dataclass(frozen=True, kw_only=True)
class NoveltyGuards(Calibration):
    """The cut-offs that do not depend on the classes. By default, none trips."""

    min_known_pairs: float | None = None
    min_known_runs: float | None = None
    """Only bundles of format 2 have it."""
    min_known_wording: float | None = None
    min_nearest: float | None = None
    min_characters: int = 0
    min_letters: int = 0

    def is_novel(self, scores: ClassifierScores, encoded: bool = True) -> bool:
        signs = [
            (scores.known_pairs, self.min_known_pairs),
            (scores.known_runs, self.min_known_runs),
            (scores.known_wording, self.min_known_wording),
            (scores.characters, self.min_characters),
            (scores.letters, self.min_letters),
            (scores.nearest if encoded else None, self.min_nearest),
        ]
        return any(sign < least for sign, least in signs if sign is not None and least is not None)


@dataclass(frozen=True, kw_only=True)
class ClassifierCalibration(NoveltyGuards):
    """The heads' weights and the guards' cut-offs. By default, no guard trips."""

    heads: dict[str, Fusion]
    prior_shift: float = 0.0
    min_familiarity: float | None = None
    max_passage_leads: Sequence[Sequence[float]] | None = None
    """[answer, other type]"""
    min_agreement: float = 0.0
    min_margin: float = 0.0
    min_sublabel_rows: int = 0
    catch_all: Sequence[str] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        def fusion(own: dict[str, Any]) -> Fusion:
            return replace(Fusion(**own), cascade=fusion(own["cascade"]) if own.get("cascade") else None)

        return replace(cls(**fields), heads={head: fusion(own) for head, own in fields["heads"].items()})


def count_letters(text: str) -> int:
    return sum(map(str.isalpha, text[:_OPENING_CHARACTERS]))


def encoder_alone(heads: Heads) -> ClassifierCalibration:
    return ClassifierCalibration(heads=dict.fromkeys(heads, Fusion(encoder=1)))


def window_logits(
    scores: ClassifierScores, head: str, heads: Heads, calibration: ClassifierCalibration
) -> NDArray:
    """Return [window, class]: each window's vote, fused with the lexical model's on the whole text."""
    return _fuse(scores, head, heads, _fusion(scores, head, heads, calibration))


def needs_encoder(scores: ClassifierScores, heads: Heads, calibration: ClassifierCalibration) -> bool:
    """Return whether `assess` will read the encoder's logits, judging by the lexical model's alone."""
    if (fusion := _fusion(scores, TYPE_HEAD, heads, calibration)).encoder:
        return True
    if len(heads) == 1:
        return False
    head = subclass_head(list(heads[TYPE_HEAD])[softmax(_fuse(scores, TYPE_HEAD, heads, fusion)[0]).argmax()])
    return head in heads and bool(_fusion(scores, head, heads, calibration).encoder)


def _fusion(scores: ClassifierScores, head: str, heads: Heads, calibration: ClassifierCalibration) -> Fusion:
    alone = calibration.heads[head].cascade
    if alone and alone.confidence(_fuse(scores, head, heads, alone))[0] >= alone.min_confidence:
        return alone
    return calibration.heads[head]


def _fuse(scores: ClassifierScores, head: str, heads: Heads, fusion: Fusion) -> NDArray:
    fused = fusion.lexical * scores.lexical[head][None]
    if fusion.encoder:
        fused = fused + fusion.encoder * scores.encoder[head].astype(float)
    if fusion.neighbours:
        fused = fused + fusion.neighbours * scores.neighbours[head]
    if fusion.prior:
        fused = fused + fusion.prior * log_prior(heads[head])
    return fused / fusion.temperature


def softmax(logits: NDArray) -> NDArray:
    exp = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exp / exp.sum(axis=-1, keepdims=True)


def sigmoid(log_odds: NDArray | float) -> NDArray:
    return np.exp(-np.logaddexp(0, -log_odds))


def choose_subclass(
    scores: ClassifierScores, head: str, heads: Heads, calibration: ClassifierCalibration
) -> tuple[str, float]:
    """Return the subclass and its probability. The prior shift moves the choice, not the probability."""
    logits = window_logits(scores, head, heads, calibration).mean(axis=0)
    choice = int(np.argmax(logits + calibration.prior_shift * log_prior(heads[head])))
    return list(heads[head])[choice], float(softmax(logits)[choice])


def margins(logits: NDArray) -> NDArray:
    """Return how far each row's greatest logit is above its second."""
    best = np.partition(logits, -2, axis=1)
    return best[:, -1] - best[:, -2]


def assess(
    scores: Sequence[ClassifierScores], heads: Heads, calibration: ClassifierCalibration
) -> list[Assessment]:
    if not scores:
        return []
    fusions = [_fusion(item, TYPE_HEAD, heads, calibration) for item in scores]
    votes = [_fuse(item, TYPE_HEAD, heads, fusion) for item, fusion in zip(scores, fusions, strict=True)]
    logits = np.array([own[0] if len(own) == 1 else own.mean(axis=0) for own in votes])
    probabilities = softmax(logits)
    ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, : 1 + _RIVALS]
    best = np.take_along_axis(probabilities, ranked, axis=1)
    thin = best[:, 0] - best[:, 1] < calibration.min_margin
    curves = [fusion.margin_curve for fusion in fusions]
    chances = _by_margin(logits, ranked, *np.array(curves).T) if curves[0] else best

    types, assessments = list(heads[TYPE_HEAD]), []
    least_familiar = -np.inf if calibration.min_familiarity is None else calibration.min_familiarity
    catch_all = {name.casefold() for name in (UNKNOWN, *calibration.catch_all)}
    for i, (item, codes, own) in enumerate(zip(scores, ranked.tolist(), chances.tolist(), strict=True)):
        choice, label, confidence = codes[0], types[codes[0]], own[0]
        head = subclass_head(label)
        encoded = fusions[i].encoder or (head in heads and _fusion(item, head, heads, calibration).encoder)
        guards = {
            "out_of_distribution": calibration.is_novel(item, bool(encoded))
            or item.familiarity < least_familiar,
            "windows_disagree": _agreement(votes[i], choice) < calibration.min_agreement,
            "passages_disagree": _passages_disagree(item, choice, calibration),
            "thin_margin": thin[i],
            "catch_all": label.casefold() in catch_all,
        }
        guess, sublabel_guards = Guess(label), {}
        if head in heads:
            sublabel, probability = choose_subclass(item, head, heads, calibration)
            guess = Guess(label, sublabel, confidence * probability)  # That type and subclass are both right.
            sublabel_guards = {
                "catch_all": sublabel.casefold() in catch_all,
                "too_few_examples": heads[head][sublabel] < calibration.min_sublabel_rows,
            }
        assessment = Assessment(
            confidence=confidence,
            guards=tuple(name for name, tripped in guards.items() if tripped),
            guess=guess,
            sublabel_guards=tuple(name for name, tripped in sublabel_guards.items() if tripped),
            read=item.read if encoded else None,
            rivals={types[code]: chance for code, chance in zip(codes[1:], own[1:], strict=True)},
        )
        assessments.append(assessment)
    return assessments


def _by_margin(logits: NDArray, ranked: NDArray, slopes: NDArray, intercepts: NDArray) -> NDArray:
    """Return the chances of the ranked types. The rivals share what the first leaves, by their softmax."""
    log_odds = slopes * margins(logits) + intercepts
    right, wrong = sigmoid(log_odds), sigmoid(-log_odds)
    others = logits.copy()
    np.put_along_axis(others, ranked[:, :1], -np.inf, axis=1)
    chances = wrong[:, None] * np.take_along_axis(softmax(others), ranked, axis=1)
    chances[:, 0] = right
    return chances


def _agreement(votes: NDArray, choice: int) -> float:
    """Return the share of the windows that vote for the choice."""
    return 1.0 if len(votes) == 1 else votes.argmax(axis=1).tolist().count(choice) / len(votes)


def _passages_disagree(scores: ClassifierScores, choice: int, calibration: ClassifierCalibration) -> bool:
    limits, leads = calibration.max_passage_leads, scores.passage_leads
    if limits is None or leads is None or scores.lexical[TYPE_HEAD].argmax() != choice:
        return False
    return bool(np.delete(leads > limits[choice], choice).any())
