"""From a model's assessment to a route. The sweep, the report and serving all call `decide`."""

from collections.abc import Mapping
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
    """The chances of the few next likeliest types, by which a router protects rare classes."""

    @property
    def schema(self) -> Schema:
        return CLASSES if self.spans is None else SPANS

    @property
    def values(self) -> Values | None:
        """The whole answer, or None if the model gave none."""
        source = self.guess if self.spans is None else self
        return self.schema.read(source) if source else None


@dataclass(frozen=True)
class Thresholds:
    """The least confidence at which each gate accepts. None is a gate without a certificate."""

    answer: float | None
    sublabel: float | None = None
    sublabel_floor: float = 0.0
    """The confidence in the type that a subclass needs too. It is fixed before certification."""
    whole: bool = False
    """Type and subclass were certified as one answer, so a doubt about the subclass escalates both."""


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
        return fields | {name: {**vars(fields[name])} for name in ("guess", "read") if name in fields}


def decide(id: str, assessment: Assessment, thresholds: Thresholds) -> Decision:
    guess = assessment.guess
    reasons = assessment.guards
    if guess or assessment.spans or not reasons:  # An input that was never scored has no confidence to doubt.
        reasons += _doubt(assessment.confidence, thresholds.answer)
    accepted = not reasons

    label = sublabel = UNKNOWN
    if accepted and guess:
        label = guess.label
        if guess.sublabel is not None and guess.sublabel_confidence is not None:
            sure_of_type = assessment.confidence >= thresholds.sublabel_floor
            doubt = _doubt(guess.sublabel_confidence if sure_of_type else -1, thresholds.sublabel)
            reasons = tuple(f"sublabel_{reason}" for reason in assessment.sublabel_guards + doubt)
            sublabel = UNKNOWN if reasons else guess.sublabel
            if reasons and thresholds.whole:
                accepted, label = False, UNKNOWN
    return Decision(
        id=id,
        route="accept" if accepted else "escalate",
        label=label,
        sublabel=sublabel,
        confidence=assessment.confidence,
        guess=guess,
        spans=assessment.spans,
        reasons=reasons,
        read=assessment.read,
    )


def _doubt(confidence: float, threshold: float | None) -> tuple[str, ...]:
    if threshold is None:
        return ("not_certified",)
    return () if confidence >= threshold else ("low_confidence",)  # NaN is never confident.
