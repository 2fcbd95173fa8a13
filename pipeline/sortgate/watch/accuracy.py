"""True error rates, from people's labels on a random sample.

The intervals hold however often one looks. People may skip just the hard rows, so a skipped row counts as
right for the lower end, and as wrong for the upper.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sortgate.certify.binomial import ANYTIME
from sortgate.live.labelling import Labelling
from sortgate.live.log.schema import OPEN
from sortgate.watch.labels import GivenLabel
from sortgate.watch.sample import Pool

_EACH_SIDE = replace(ANYTIME, alpha=0.025)


@dataclass(frozen=True)
class ErrorRate:
    rows: int
    """That have a verdict."""
    rate: float | None
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    gate: ErrorRate
    """Among the requests that the version then in service accepted."""
    teacher: ErrorRate
    """Had it answered every request."""
    whole: ErrorRate
    """Of the answers that callers got."""
    labelled: int
    skipped: int
    uncounted: int
    """Labels and skips outside the random sample."""
    last_request: int
    last_time: float
    """The sample is of the traffic up to here."""


def measure(pool: Pool, given: Mapping[int, GivenLabel]) -> Accuracy | None:
    if not (sample := [given[request] for request in pool.sample(given)]):
        return None
    skipped = sum(label.answer is None for label in sample)
    return Accuracy(
        gate=_error_rate([_gate_error(label) for label in sample if label.row.accepted]),
        teacher=_error_rate([*map(_teacher_error, sample)]),
        whole=_error_rate([*map(_whole_error, sample)]),
        labelled=len(sample) - skipped,
        skipped=skipped,
        uncounted=len(given) - len(sample),
        last_request=sample[-1].row.id,
        last_time=sample[-1].row.time,
    )


def _gate_error(label: GivenLabel) -> float | None:
    guess = label.row.guess
    return None if label.answer is None else not (guess and Labelling.load(guess).agrees_with(label.answer))


def _teacher_error(label: GivenLabel) -> float | None:
    """An invalid answer is wrong. One that has yet to come is unknown."""
    return None if label.answer is None or label.row.call in OPEN else label.row.labelling != label.answer


def _whole_error(label: GivenLabel) -> float | None:
    """An audit got the teacher's answer. Of the accepted requests that it stands for, most got the gate's."""
    gate, teacher, rate = _gate_error(label), _teacher_error(label), label.row.audit_rate
    if gate is None or teacher is None:
        return None
    return rate * teacher + (1 - rate) * gate if label.row.accepted else teacher


def _error_rate(errors: Sequence[float | None]) -> ErrorRate:
    """The bets are convex in the error, so they are valid for one between 0 and 1 too."""
    known = [error for error in errors if error is not None]
    rows, wrong, unknown = len(errors), sum(known), len(errors) - len(known)
    return ErrorRate(
        rows=len(known),
        rate=wrong / len(known) if known else None,
        low=_EACH_SIDE.lower_bound(rows, wrong),  # type: ignore[arg-type]
        high=_EACH_SIDE.upper_bound(rows, wrong + unknown),  # type: ignore[arg-type]
    )
