"""From the two models' logits to a calibrated guess, and the guards that it trips.

A head may have a `cascade`: weights for the lexical model alone, which answer wherever they are confident
enough. The choice is made here, from the scores, so calibration, the certificate and serving see one rule.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.classify.labels import TYPE_HEAD, Heads, log_prior, subclass_head
from sortgate.runtime.decision import UNKNOWN, Assessment, Guess
from sortgate.runtime.model import Calibration
from sortgate.runtime.records import Reading


@dataclass(frozen=True)
class Scores:
    encoder: dict[str, NDArray]
    """Per head, [window, class]. Empty if the encoder was not run."""
    lexical: dict[str, NDArray]
    """Per head, [class]."""
    known_pairs: float
    """The share of its word pairs that training had. A foreign text can resemble one type strongly."""
    read: Reading | None

    @property
    def familiarity(self) -> float:
        """The lexical model's top type logit: low for a document that resembles no type."""
        return float(self.lexical[TYPE_HEAD].max())


def encoder_alone(heads: Heads) -> Calibration:
    """No fusion, no temperature and no guard."""
    return {
        "heads": {head: {"encoder": 1, "lexical": 0, "prior": 0, "temperature": 1} for head in heads},
        "prior_shift": 0,
        "min_familiarity": None,
        "min_known_pairs": None,
        "min_agreement": 0,
        "min_margin": 0,
        "min_sublabel_rows": 0,
        "catch_all": [],
    }


def window_logits(scores: Scores, head: str, heads: Heads, calibration: Calibration) -> NDArray:
    """[window, class]: each window's vote, fused with the lexical model's view of the whole text."""
    return _fuse(scores, head, heads, _weights(scores, head, heads, calibration))


def needs_encoder(scores: Scores, heads: Heads, calibration: Calibration) -> bool:
    """Whether `assess` reads the encoder's logits. This reads only the lexical model's."""
    if (weights := _weights(scores, TYPE_HEAD, heads, calibration))["encoder"]:
        return True
    head = subclass_head(
        list(heads[TYPE_HEAD])[softmax(_fuse(scores, TYPE_HEAD, heads, weights)[0]).argmax()]
    )
    return head in heads and bool(_weights(scores, head, heads, calibration)["encoder"])


def _weights(scores: Scores, head: str, heads: Heads, calibration: Calibration) -> Mapping[str, float]:
    weights = calibration["heads"][head]
    alone = weights.get("cascade")
    clear = alone and softmax(_fuse(scores, head, heads, alone)).max() >= alone["min_confidence"]
    return alone if clear else weights


def _fuse(scores: Scores, head: str, heads: Heads, weights: Mapping[str, float]) -> NDArray:
    fused = weights["lexical"] * scores.lexical[head][None]
    if weights["encoder"]:
        fused = fused + weights["encoder"] * scores.encoder[head].astype(float)
    return (fused + weights["prior"] * log_prior(heads[head])) / weights["temperature"]


def softmax(logits: NDArray) -> NDArray:
    exp = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exp / exp.sum(axis=-1, keepdims=True)


def choose_subclass(scores: Scores, head: str, heads: Heads, calibration: Calibration) -> tuple[str, float]:
    """The prior shift moves the choice towards rare or common classes, and leaves probabilities alone."""
    logits = window_logits(scores, head, heads, calibration).mean(axis=0)
    choice = int(np.argmax(logits + calibration["prior_shift"] * log_prior(heads[head])))
    return list(heads[head])[choice], float(softmax(logits)[choice])


def assess(scores: Scores, heads: Heads, calibration: Calibration) -> Assessment:
    votes = window_logits(scores, TYPE_HEAD, heads, calibration)
    probabilities = softmax(votes.mean(axis=0))
    choice = int(probabilities.argmax())
    label, confidence = list(heads[TYPE_HEAD])[choice], float(probabilities[choice])
    catch_all = {name.casefold() for name in (UNKNOWN, *calibration["catch_all"])}
    signs = {"min_familiarity": scores.familiarity, "min_known_pairs": scores.known_pairs}
    guards = {
        "out_of_distribution": any(
            calibration[k] is not None and v < calibration[k] for k, v in signs.items()
        ),
        "windows_disagree": np.mean(votes.argmax(axis=1) == choice) < calibration["min_agreement"],
        "thin_margin": confidence - np.delete(probabilities, choice).max() < calibration["min_margin"],
        "catch_all": label.casefold() in catch_all,
    }

    guess, sublabel_guards = Guess(label), {}
    if (head := subclass_head(label)) in heads:
        sublabel, probability = choose_subclass(scores, head, heads, calibration)
        guess = Guess(label, sublabel, confidence * probability)  # That type and subclass are both right.
        sublabel_guards = {
            "catch_all": sublabel.casefold() in catch_all,
            "too_few_examples": heads[head][sublabel] < calibration["min_sublabel_rows"],
        }
    return Assessment(
        confidence=confidence,
        guards=tuple(name for name, tripped in guards.items() if tripped),
        guess=guess,
        sublabel_guards=tuple(name for name, tripped in sublabel_guards.items() if tripped),
        read=scores.read if needs_encoder(scores, heads, calibration) else None,
    )
