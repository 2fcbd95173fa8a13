"""From a model's assessment to a route. The sweep, the report and serving all call `decide`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sortgate.schema import CLASSES, SPANS, UNKNOWN, Answered, Schema, Values
from sortgate.text import Reading, Span


@dataclass(frozen=True)
class Guess:
    """A classifier's best answer, whether or not a gate accepted it."""

    label: str
    sublabel: str | None = None
    sublabel_confidence: float | None = None
    fields: Values | None = None
    """For a task with several fields, those that are learnt. Its `label` is "unknown"."""

    def to_dict(self) -> dict[str, Any]:
        if self.fields is not None:
            return {"fields": dict(self.fields)}
        return {name: value for name, value in vars(self).items() if name != "fields"}


@dataclass(frozen=True)
class FieldChances:
    """How sure a model is of the parts of an answer that has several fields."""

    fields: Mapping[str, float]
    """The chance that each field is right."""
    labels: Mapping[str, float]
    """The chance of each label that the guess has, such as `urgent=yes`."""
    unlisted: float
    """The sum of the chances of the labels that are neither in the guess nor among its rivals."""
    sets: Sequence[str] = ()
    """The fields that are sets."""


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """A calibrated answer, and the guards that it trips, before any threshold is applied."""

    confidence: float = 0.0
    guards: tuple[str, ...] = ()
    guess: Guess | None = None
    sublabel_guards: tuple[str, ...] = ()
    spans: tuple[Span, ...] | None = None
    read: Reading | None = None
    rivals: Mapping[str, float] = field(default_factory=dict, compare=False)
    """The chances of the few next likeliest types, by which rare classes are protected."""
    parts: FieldChances | None = field(default=None, compare=False)
    own_schema: Schema | None = field(default=None, compare=False, repr=False)
    """The model's, if it has several fields. It is not written to files."""

    @property
    def schema(self) -> Schema:
        return self.own_schema or (CLASSES if self.spans is None else SPANS)

    @property
    def guessed(self) -> Mapping[str, float]:
        """The labels of the guess, with their chances: its type, or one for each of its fields' values."""
        if self.parts:
            return self.parts.labels
        return {self.guess.label: self.confidence} if self.guess else {}

    @property
    def values(self) -> Values | None:
        """The whole answer, or None if the model gave none."""
        source = self.guess if self.spans is None else self
        return self.schema.read(source) if source else None

    @property
    def whole_confidence(self) -> float:
        """The chance that all of the answer is right, its subclass too."""
        deeper = self.guess.sublabel_confidence if self.guess else None
        return self.confidence if deeper is None else deeper

    @property
    def unlisted_sum(self) -> float:
        """The chances of all the types that are neither the guess nor among the rivals."""
        return (
            self.parts.unlisted if self.parts else max(1 - self.confidence - sum(self.rivals.values()), 0.0)
        )

    @property
    def unlisted_chance(self) -> float:
        """The most chance that a type can have if it is neither the guess nor among the rivals."""
        return min([self.unlisted_sum, *self.rivals.values()])

    def chance(self, label: str) -> float:
        """Return the chance of a type other than the guess. For an unlisted one, it is an upper bound."""
        return self.rivals.get(label, self.unlisted_chance)


@dataclass(frozen=True)
class Thresholds:
    """The least confidence at which each gate accepts. None is a gate without a certificate."""

    answer: float | None
    sublabel: float | None = None
    sublabel_floor: float = 0.0
    """The confidence in the type that a subclass needs too. It is fixed before certification."""
    whole: bool = False
    """Type and subclass were certified as one answer, so an unaccepted subclass escalates both."""
    cuts: Mapping[str, float] = field(default_factory=dict, hash=False)
    """For each protected class, the chance of it from which a guess of any other class escalates."""


@dataclass(frozen=True, kw_only=True)
class Decision(Answered):
    """What to do with one input. `label` and `sublabel` are "unknown" unless their gate accepted them."""

    id: str
    route: Literal["accept", "escalate"]
    confidence: float = 0.0
    guess: Guess | None = None
    reasons: tuple[str, ...] = ()
    """Why the input escalates or, if it is accepted, why its subclass is unknown."""
    read: Reading | None = None
    """None if the lexical model answered alone."""
    detail: str | None = None
    """What was wrong with an input or a bundle that could not be read."""

    def to_dict(self) -> dict[str, Any]:
        fields = {"id": self.id, "route": self.route} | super().to_dict() | {"reasons": list(self.reasons)}
        if self.guess:
            fields["guess"] = self.guess.to_dict()
        if self.read:
            fields["read"] = {**vars(self.read)}
        return fields


def decide(id: str, assessment: Assessment, thresholds: Thresholds) -> Decision:
    """Accept or escalate one input, and give the reasons."""
    guess, reasons = assessment.guess, assessment.guards
    if guess or assessment.spans or not reasons:  # An input that was never scored has no confidence to test.
        reasons += _threshold_reasons(assessment.confidence, thresholds.answer)
    if not reasons and _may_be_protected_class(assessment, thresholds.cuts):
        reasons = ("rare_class",)
    accepted = not reasons
    if accepted:
        reasons = _subclass_reasons(assessment, thresholds)
        if reasons and thresholds.whole:
            accepted = False

    label = sublabel = UNKNOWN
    if accepted and guess:
        label = guess.label
        if guess.sublabel is not None and guess.sublabel_confidence is not None and not reasons:
            sublabel = guess.sublabel
    fields = None
    if schema := assessment.own_schema:
        fields = schema.to_cells(assessment.values if accepted else None, "")["fields"]
    return Decision(
        id=id,
        route="accept" if accepted else "escalate",
        label=label,
        sublabel=sublabel,
        confidence=assessment.confidence,
        guess=guess,
        spans=assessment.spans,
        fields=fields,
        reasons=reasons,
        read=assessment.read,
    )


def _may_be_protected_class(assessment: Assessment, cuts: Mapping[str, float]) -> bool:
    if assessment.guess is None:
        return False
    guessed = assessment.guessed
    return any(label not in guessed and assessment.chance(label) >= cut for label, cut in cuts.items())


def _subclass_reasons(assessment: Assessment, thresholds: Thresholds) -> tuple[str, ...]:
    """Say why the guessed subclass is not accepted. There is no reason if none was guessed."""
    guess = assessment.guess
    if guess is None or guess.sublabel is None or guess.sublabel_confidence is None:
        return ()
    sure_of_type = assessment.confidence >= thresholds.sublabel_floor
    confidence = guess.sublabel_confidence if sure_of_type else -math.inf
    reasons = assessment.sublabel_guards + _threshold_reasons(confidence, thresholds.sublabel)
    return tuple(f"sublabel_{reason}" for reason in reasons)


def _threshold_reasons(confidence: float, threshold: float | None) -> tuple[str, ...]:
    if threshold is None:
        return ("not_certified",)
    return () if confidence >= threshold else ("low_confidence",)  # NaN is never confident.
