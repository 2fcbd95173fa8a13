"""From the heads' logits to one answer with several fields, and the chance that all of it is right.

The choices, yes-or-nos and scores are picked together, among the combinations that training has. Each label
of a set is picked on its own. A logistic curve then turns the product of their chances into the confidence.
No sum runs across texts, so an answer does not depend on its batch.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.classify import ABSENT, Heads
from sortgate.runtime.classify.decode import ClassifierScores, NoveltyGuards, sigmoid, softmax
from sortgate.runtime.decision import UNKNOWN, Assessment, FieldChances, Guess
from sortgate.schema import Values
from sortgate.schema.named import NamedField, ScoreField, SetField, label_of
from sortgate.schema.specs import from_specs

PARTS = ("encoder", "lexical", "neighbours")
_RIVALS = 6
_CANDIDATES = 24
"""Where scores may be off by some, so many of the likeliest combinations compete."""
_TINY = 1e-9


@dataclass(frozen=True, kw_only=True)
class FieldsCalibration(NoveltyGuards):
    """By default the encoder answers alone, and no guard trips."""

    weights: Mapping[str, Sequence[float]] | None = None
    """For each field, how much each of `PARTS` counts in its logits."""
    biases: Mapping[str, float] | None = None
    """For each set, what is added to the log-odds of all its labels."""
    cuts: Mapping[str, float] | None = None
    """For each set, the chance from which a label is in it."""
    curve: Sequence[float] = (1.0, 0.0, 0.0)
    """From `Decoded.evidence` to the log-odds that the whole answer is right."""


class Decoded(NamedTuple):
    values: Values
    chance: float
    """Of the whole answer, before the curve."""
    possible: float
    """How much chance the fields, each on its own, give to combinations that training has."""
    fields: dict[str, float]
    labels: dict[str, float]
    """The chance of every label, such as `urgent=yes`."""

    @property
    def evidence(self) -> tuple[float, float, float]:
        chance = min(max(self.chance, _TINY), 1 - _TINY)
        return float(np.log(chance / (1 - chance))), float(np.log(max(self.possible, _TINY))), 1.0


class AnswerSpace:
    """The answers that a model can give, and where each field's logits lie among those of all heads."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.schema, self.heads = from_specs(spec["fields"]), spec["labels"]
        self.sets = [field for field in self.schema.compared.named if isinstance(field, SetField)]
        self.singles = [field for field in self.schema.compared.named if not isinstance(field, SetField)]
        classes = [name for own in self.heads.values() for name in own]
        self._columns = {name: column for column, name in enumerate(classes) if name != ABSENT}

        self.counts: Counter[str] = Counter()
        """The training rows of each combination, by its `key`."""
        for values, rows in spec["answers"]:
            self.counts[self.key(values)] += rows
        self.combinations = [json.loads(key) for key in self.counts]
        self.options: dict[str, list[Any]] = {}
        """The values of each field that training has."""
        self._places = {}
        for position, field in enumerate(self.singles):
            options = self.options[field.name] = list(dict.fromkeys(c[position] for c in self.combinations))
            self._places[field.name] = np.array([options.index(c[position]) for c in self.combinations])
        self._agreement = {f.name: _agreement(f, self.options[f.name]) for f in self.singles}
        self._is_lenient = any(isinstance(f, ScoreField) and f.within for f in self.singles)
        self._may_be_empty = {
            f.name: any(not values[f.name] for values, _ in spec["answers"]) for f in self.sets
        }
        for field in self.sets:
            labels = {label for values, _ in spec["answers"] for label in values[field.name]}
            self.options[field.name] = sorted(labels, key=str)
        self._labels = {name: [label_of(name, value) for value in own] for name, own in self.options.items()}
        self._classes = set(self.schema.all_labels)

    def key(self, values: Values) -> str:
        return json.dumps([values[field.name] for field in self.singles])

    def logits(self, scores: Sequence[ClassifierScores]) -> dict[str, NDArray]:
        """Return each field's [part, text, value]. A set's are log-odds. A constant value's are zero."""
        parts = np.array([[_joined(item, part, self.heads) for item in scores] for part in PARTS])
        logits = {}
        for field in self.schema.compared.named:
            columns = np.array([self._columns.get(label, -1) for label in self._labels[field.name]], int)
            own = parts[:, :, columns]
            if isinstance(field, SetField):
                own = own - parts[:, :, columns - 1]
            logits[field.name] = own * (columns >= 0)
        return logits

    def constant(self, field: NamedField) -> NDArray[np.bool_]:
        """Say which of a field's values every training row has."""
        return np.array([label not in self._columns for label in self._labels[field.name]], bool)

    def joint(self, field: NamedField, logits: NDArray) -> NDArray:
        """Spread the logits of a field's values over the combinations."""
        return logits[..., self._places[field.name]]

    def decode(self, logits: Mapping[str, NDArray], calibration: FieldsCalibration) -> list[Decoded]:
        fused = {}
        for name, parts in logits.items():
            weights = calibration.weights[name] if calibration.weights else (1, 0, 0)
            fused[name] = np.sum([weight * part for weight, part in zip(weights, parts, strict=True)], axis=0)
        texts = len(next(iter(fused.values())))
        chances = np.ones((texts, len(self.combinations)))
        for field in self.singles:
            chances *= self.joint(field, softmax(fused[field.name])) + _TINY
        possible = chances.sum(axis=1)
        chances /= possible[:, None]
        members = {}
        for field in self.sets:
            odds = fused[field.name] + (calibration.biases or {}).get(field.name, 0)
            members[field.name] = np.where(self.constant(field), 1, sigmoid(odds))
        return [
            self._answer(
                chances[i], min(float(possible[i]), 1), {n: own[i] for n, own in members.items()}, calibration
            )
            for i in range(texts)
        ]

    def _answer(
        self, chances: NDArray, possible: float, members: dict[str, NDArray], calibration: FieldsCalibration
    ) -> Decoded:
        best, whole = self._best_combination(chances)
        values, fields = {}, {}
        labels: dict[str, float] = {}
        for field, value in zip(self.singles, self.combinations[best], strict=True):
            name, places = field.name, self._places[field.name]
            own = np.bincount(places, chances)
            values[name], fields[name] = value, float(own[self._agreement[name][places[best]]].sum())
            labels |= dict(zip(self._labels[name], own.tolist(), strict=True))
        for name, own in members.items():
            chosen = self.chosen(name, own, (calibration.cuts or {}).get(name, 0.5))
            values[name] = [self.options[name][place] for place in np.flatnonzero(chosen)]
            fields[name] = float(np.where(chosen, own, 1 - own).prod())
            labels |= dict(zip(self._labels[name], own.tolist(), strict=True))
            whole *= fields[name]
        ordered = {field.name: values[field.name] for field in self.schema.compared.named}
        return Decoded(ordered, whole, possible, fields, labels)

    def chosen(self, name: str, chances: NDArray, cut: float) -> NDArray[np.bool_]:
        """Say which labels are in a set. If training has no empty one, the likeliest label always is."""
        if self._may_be_empty[name]:
            return chances >= cut
        return chances >= np.minimum(chances.max(axis=-1, keepdims=True), cut)

    def _best_combination(self, chances: NDArray) -> tuple[int, float]:
        """Return the combination that is likeliest to agree with the truth, and that chance."""
        if not self._is_lenient:
            return int(chances.argmax()), float(chances.max())
        candidates = np.argsort(-chances, kind="stable")[:_CANDIDATES]
        agree = np.ones((len(candidates), len(chances)), bool)
        for name, places in self._places.items():
            agree &= self._agreement[name][np.ix_(places[candidates], places)]
        totals = (agree * chances).sum(axis=1)
        return int(candidates[totals.argmax()]), float(totals.max())

    def assess(self, scores: Sequence[ClassifierScores], calibration: FieldsCalibration) -> list[Assessment]:
        decoded = self.decode(self.logits(scores), calibration) if scores else []
        return [self._assessment(*pair, calibration) for pair in zip(scores, decoded, strict=True)]

    def _assessment(
        self, scores: ClassifierScores, answer: Decoded, calibration: FieldsCalibration
    ) -> Assessment:
        guessed = {label: answer.labels[label] for label in sorted(self.schema.labels(answer.values))}
        others = [label for label in answer.labels if label in self._classes and label not in guessed]
        others.sort(key=answer.labels.__getitem__, reverse=True)
        unlisted = sum(answer.labels[label] for label in others[_RIVALS:])
        log_odds = sum(weight * sign for weight, sign in zip(calibration.curve, answer.evidence, strict=True))
        return Assessment(
            confidence=float(sigmoid(log_odds)),
            guards=("out_of_distribution",) if calibration.is_novel(scores) else (),
            guess=Guess(UNKNOWN, fields=answer.values),
            read=scores.read,
            rivals={label: answer.labels[label] for label in others[:_RIVALS]},
            parts=FieldChances(answer.fields, guessed, unlisted, [field.name for field in self.sets]),
            own_schema=self.schema,
        )


def _agreement(field: NamedField, options: list[Any]) -> NDArray[np.bool_]:
    """Return [guess, truth]: whether the first of a field's values is right when the second is true."""
    if not isinstance(field, ScoreField):
        return np.eye(len(options), dtype=bool)
    return np.array([[field.agree({field.name: a}, {field.name: b}) for b in options] for a in options])


def _joined(scores: ClassifierScores, part: str, heads: Heads) -> NDArray:
    """Return one part's logits for all heads, end to end. The encoder's are the mean of its windows."""
    if not (own := getattr(scores, part)):
        return np.zeros(sum(map(len, heads.values())))
    joined = np.concatenate([own[head] for head in heads], axis=-1, dtype=float)
    return joined.mean(axis=0) if part == "encoder" else joined
