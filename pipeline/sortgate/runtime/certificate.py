"""What a bundle claims about its gate, as certificate.json holds it, and in words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from sortgate.runtime.decision import Thresholds

CONFIDENCE = 0.95
_MOST_LISTED = 10
SCOPE = (
    "This covers new, distinct inputs drawn like the certification rows. It says nothing of other "
    "populations, or of a stream in which one input repeats often. It holds for one attempt: trying models "
    "until one certifies weakens it, and `sortgate evaluate --recertify` on fresh labels restores it."
)
TRIAL_SCOPE = (
    "This is agreement with the teacher, not accuracy. It counts requests, repeats included, on traffic like "
    "that of the trial. The 95% covers every version of this gate together, past and future."
)


@dataclass(frozen=True)
class Claim:
    """One threshold, and the counts that certify it."""

    risk_budget: float
    threshold: float | None
    """The loosest threshold that passed. If it is None, nothing is certified and everything escalates."""
    start_threshold: float | None
    rows: int
    accepted: int
    """The rows accepted at `threshold` or, if there is none, at `start_threshold`, where the walk failed."""
    errors: int
    failure: str | None = None
    confidence: float = CONFIDENCE
    risk_bound: float | None = None
    """What is certified: the budget, or more if the budget was missed. None if nothing is."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Read a claim. One of format 1 has no `risk_bound`, since it never missed its budget."""
        claim = cls(**fields)
        return claim if claim.failure else replace(claim, risk_bound=claim.bound)

    @property
    def bound(self) -> float:
        """What is certified or, if nothing is, what was asked for."""
        return self.risk_bound or self.risk_budget

    @property
    def missed(self) -> str | None:
        """A sentence that says that a looser bound than the budget is certified, or None if it was met."""
        if self.bound <= self.risk_budget:
            return None
        return f"The budget of {percent(self.risk_budget)} was missed: {percent(self.bound)} is certified."

    def describe(self, things: str) -> str:
        if self.threshold is None:
            return f"No {things} are certified. {self.failure}"
        claim = (
            f"With {self.confidence:.0%} confidence, at most {percent(self.bound)} of accepted {things} are "
            f"wrong. The threshold, {self.threshold:.4g}, accepted {self.accepted:,} of {self.rows:,} "
            f"certification rows with {self.errors:,} wrong."
        )
        return f"{self.missed} {claim}" if self.missed else claim


@dataclass(frozen=True)
class ClassClaim:
    """A limit on a class's missed share: the share of its rows that the gate accepts as another class."""

    label: str
    limit: float
    rows: int
    """The class's certification rows."""
    missed: int
    certified: bool

    def __str__(self) -> str:
        return f"{self.label} {percent(self.limit)} ({self.missed:,} of {self.rows:,} rows missed)"


@dataclass(frozen=True)
class Trial:
    """A test on live audits, where a wrong answer is one that differs from the teacher's."""

    number: int
    alpha: float
    """Its part of the 5% that all of a gate's trials share."""
    teacher: str


@dataclass(frozen=True)
class Certificate:
    thresholds: Thresholds
    answer: Claim
    sublabel: Claim | None = None
    """None if it was not attempted."""
    trial: Trial | None = None
    """None if people's labels certified it."""
    classes: tuple[ClassClaim, ...] = ()
    """Empty for a tagger, for a gate that accepts nothing, and in bundles of formats 1 and 2."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        sublabel = Claim.from_json(fields["sublabel"]) if fields["sublabel"] else None
        trial = Trial(**fields["trial"]) if fields.get("trial") else None
        classes = tuple(ClassClaim(**claim) for claim in fields.get("classes", ()))
        thresholds, answer = Thresholds(**fields["thresholds"]), Claim.from_json(fields["answer"])
        return cls(thresholds, answer, sublabel, trial, classes)

    @property
    def scope(self) -> str:
        return TRIAL_SCOPE if self.trial else SCOPE

    def describe(self) -> list[str]:
        if (trial := self.trial) and not (claim := self.answer).failure:
            return [
                f"With {claim.confidence:.0%} confidence, at most {percent(claim.bound)} of accepted answers "
                f"differ from those of the teacher, {trial.teacher}. In trial {trial.number}, the threshold "
                f"{claim.threshold:.4g} accepted {claim.accepted:,} of {claim.rows:,} audits, and "
                f"{claim.errors:,} of them differed."
            ]
        lines = [self.answer.describe("answers")]
        if self.sublabel:
            lines.append(self.sublabel.describe("subclasses"))
        if self.thresholds.sublabel is not None:
            lines.append("A subclass is right only if its type is too. Both claims hold together at 90%.")
        return lines + self.describe_classes()

    def describe_classes(self) -> list[str]:
        """Say which classes' limits are certified and which are not, and which classes have a cut."""
        lines, cuts = [], self.thresholds.cuts
        proved = [claim for claim in self.classes if claim.certified]
        unproved = [claim for claim in self.classes if not claim.certified]
        if proved:
            lines.append(
                f"With {self.answer.confidence:.0%} confidence for each of these classes, at most this share "
                f"of its inputs is missed, that is, accepted as another class: {_some(proved)}."
            )
        if unproved:
            unproved.sort(key=lambda claim: -claim.missed / max(claim.rows, 1))
            lines.append(
                "No limit is certified on how often these classes are missed, that is, accepted as another "
                "class. They are protected only as far as validation could show, since their certification "
                f"rows do not prove these limits: {_some(unproved)}."
            )
        if cuts:
            chances = [f"{label} {cut:.2g}" for label, cut in cuts.items()]
            lines.append(
                "A guess of another class escalates as rare_class if one of these has at least this chance: "
                f"{_some(chances)}."
            )
        return lines


def _some(items: Sequence[object]) -> str:
    listed = ", ".join(map(str, items[:_MOST_LISTED]))
    return f"{listed}, and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else listed


def percent(share: float) -> str:
    return f"{share * 100:g}%"
