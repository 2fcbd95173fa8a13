"""Keep each class's missed share, the share of its rows that are accepted as another class, under a limit.

A class may have a *cut*: an input that is guessed to be another class escalates if this class's chance
reaches the cut. That costs far less coverage than a stricter threshold for every input.

1. Validation fixes a range for each cut. The loose end is what its own, shrunk estimate calls for. The
   strict end is where the certification rows are likely to prove the limit.
2. The walk counts a row that lies within a range only if it is wrong. No cuts in the ranges accept more wrong
   rows or fewer right ones, so the walk's bound holds for whichever are served.
3. The class's own certification rows place its cut in the range, by the binomial test. If even the strict end
   fails, a stricter threshold that the walk has passed may prove the limit.

A missed share can only fall as the cut, and then the threshold, become stricter. So however many of those
settings are tested, a false claim needs one fixed test to pass: that of the strictest setting over the limit.

In an answer with several fields, each value of a field is a class such as `urgent=yes`, so a row has several.
A set's labels have a limit only if the user names them. They come with a long tail of a few rows each, which
no model learns, and to protect those would escalate about half of what the gate can accept.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta, betabinom, poisson

from sortgate.certify.intervals import BinomialTest
from sortgate.certify.outcomes import Outcome
from sortgate.errors import SortgateError
from sortgate.runtime.certificate import ClassClaim
from sortgate.runtime.decision import Assessment, Thresholds, decide
from sortgate.schema.field import spelling

_BUDGETS_IN_A_LIMIT = 3
_LEAST_LIMIT, _MOST_LIMIT = 0.15, 0.99
_RARE_SHARE = 0.5
"""A class is rare if it clearly has less than this part of an equal share of the rows."""
_CUTS = 100
_TINY = 1e-9

Cuts = Mapping[str, float]


@dataclass(frozen=True)
class _Policy:
    """How readily coverage is spent on a class. It plays no part in whether a claim is valid."""

    prior_rows: int
    """The model's own chances weigh as much as so many validation rows of the class."""
    caution: float
    """The loose cut keeps the class within its limit with this chance, going by validation."""
    least_rows: int
    """No cut is placed by fewer certification rows of the class than these."""
    enough_chance: float
    """Nor is one placed if the threshold alone has this chance to prove the limit."""


_RARE_OR_NAMED = _Policy(prior_rows=6, caution=0.8, least_rows=19, enough_chance=0.8)
_COMMON = _Policy(prior_rows=20, caution=0.5, least_rows=60, enough_chance=0.5)
"""Among many classes of one size, some always look bad by chance, so each takes more evidence."""


@dataclass(frozen=True)
class CutRanges:
    """The two ends of each cut's range. A class that an end lacks has no cut there."""

    strict: Cuts = field(default_factory=dict)
    loose: Cuts = field(default_factory=dict)

    @classmethod
    def at(cls, cuts: Cuts) -> Self:
        return cls(cuts, cuts)

    def worst_for(self, correct: bool) -> Cuts:
        """Return the end at which a row counts most against the gate: a right one is soonest left out."""
        return self.strict if correct else self.loose


def default_limit(risk_budget: float) -> float:
    return min(max(round(_BUDGETS_IN_A_LIMIT * risk_budget, 9), _LEAST_LIMIT), _MOST_LIMIT)


def named_limits(outcomes: Sequence[Outcome], max_missed: Mapping[str, float]) -> dict[str, float]:
    """Return `sweep.max_missed` under the classes' own spellings."""
    classes = {spelling(label): label for label in classes_of(outcomes)} if max_missed else {}
    limits: dict[str, float] = {}
    for name, limit in max_missed.items():
        if not classes:
            raise SortgateError("sweep.max_missed limits classes, and this task has none. Remove it.")
        label = classes.get(spelling(name))
        if label is None:
            raise SortgateError(
                f'sweep.max_missed names "{name}", which is no class. '
                f"The classes are: {', '.join(classes.values())}."
            )
        if label in limits:
            raise SortgateError(f'sweep.max_missed names "{label}" twice, in two spellings. Remove one.')
        limits[label] = limit
    return limits


def classes_of(outcomes: Sequence[Outcome]) -> list[str]:
    """Return every class that a row has, or that the model gave a chance. A tagger has none."""
    classes: set[str] = set()
    for outcome in outcomes:
        classes.update(outcome.labels, outcome.assessment.guessed, outcome.assessment.rivals)
    return sorted(classes)


def _count(outcomes: Sequence[Outcome]) -> Counter[str]:
    return Counter(label for outcome in outcomes for label in outcome.labels)


def missed_rows(outcomes: Sequence[Outcome], thresholds: Thresholds) -> dict[str, list[Outcome]]:
    """Return the rows that the gate accepts as another class, by their own class."""
    missed = defaultdict(list)
    for outcome in outcomes:
        if not outcome.correct and _is_accepted(outcome, thresholds):
            for label in outcome.missed:
                missed[label].append(outcome)
    return missed


def _is_accepted(outcome: Outcome, thresholds: Thresholds) -> bool:
    return decide(outcome.id, outcome.assessment, thresholds).route == "accept"


@dataclass(frozen=True)
class MissedEstimate:
    """What validation says of one class's missed share under each cut: a beta distribution."""

    label: str
    limit: float
    share: float
    """The class's share of the rows."""
    policy: _Policy
    cuts: NDArray[np.float64]
    """From strict to loose. The last is infinite, and stands for no cut."""
    missed: NDArray[np.float64]
    """The rows missed under each cut, with their share of the prior's rows."""
    rows: float

    def loose_cut(self) -> float:
        """Return the loosest cut under which the estimate is within the limit."""
        within = beta.cdf(self.limit, self.missed, self.rows - self.missed)
        return self._loosest(within >= self.policy.caution)

    def strict_cut(self, rows: int, test: BinomialTest, chance: float) -> float | None:
        """Return the loosest cut with which so many certification rows have this chance to prove the limit.

        Return None if the class's part of them is too small to be worth a test.
        """
        own = int(self.share * rows)
        tolerated = tolerated_misses(own, self.limit, test)
        if tolerated < 0 or own < self.policy.least_rows:
            return None
        passing = np.arange(tolerated + 1)[:, None]
        chances = betabinom.pmf(passing, own, self.missed, self.rows - self.missed).sum(axis=0)
        return math.inf if chances[-1] >= self.policy.enough_chance else self._loosest(chances >= chance)

    def _loosest(self, good: NDArray[np.bool_]) -> float:
        return float(self.cuts[good].max(initial=self.cuts[0]))


def estimate_missed(
    validation: Sequence[Outcome], threshold: float, risk_budget: float, named: Mapping[str, float]
) -> Iterator[MissedEstimate]:
    """Estimate each class's missed share at the threshold, under a hundred cuts and under none.

    A few rows of a class are noise, so their misses are shrunk towards what the model's calibrated chances
    predict, to which every row contributes.
    """
    classes = sorted({*classes_of(validation), *named})
    counts = _count(validation)
    scored = [outcome for outcome in validation if outcome.assessment.guess]
    accepted = np.array([_is_accepted(outcome, Thresholds(threshold)) for outcome in scored], bool)
    missed = [outcome.missed for outcome in scored]
    has_fields = any(outcome.field_labels for outcome in validation)
    field_of = {label: label.partition("=")[0] if has_fields else "" for label in classes}
    peers = Counter(field_of.values())
    sets = {name for o in scored if o.assessment.parts for name in o.assessment.parts.sets}
    columns = _chances([outcome.assessment for outcome in scored], classes)
    for label, (guessed, chance, expected) in zip(classes, columns, strict=True):
        if field_of[label] in sets and label not in named:
            continue
        exposed = np.flatnonzero(accepted & ~guessed)
        exposed = exposed[np.argsort(chance[exposed], kind="stable")]
        predicted = np.append(0, expected[exposed].cumsum()) / max(expected.sum(), _TINY)
        # The cuts are at even steps of the predicted missed share, and closer together near zero.
        steps = np.searchsorted(predicted[1:], predicted[-1] * np.linspace(0, 1, _CUTS) ** 2)
        cuts = np.unique(np.append(chance[exposed[steps[steps < len(exposed)]]], np.inf))
        prior = predicted[np.searchsorted(chance[exposed], cuts)]
        # The count rises evenly from one miss to the next, or a cut just short of a miss would flatter.
        misses = np.append(0, predicted[1:][np.array([label in missed[row] for row in exposed], bool)])
        observed = np.interp(prior, misses, np.arange(len(misses)))
        is_rare = poisson.cdf(counts[label], _RARE_SHARE * len(validation) / peers[field_of[label]]) < 0.05
        policy = _RARE_OR_NAMED if is_rare or label in named else _COMMON
        rows = counts[label] + policy.prior_rows
        yield MissedEstimate(
            label=label,
            limit=named.get(label, default_limit(risk_budget)),
            share=counts[label] / len(validation),
            policy=policy,
            cuts=cuts,
            missed=(observed + policy.prior_rows * prior).clip(_TINY, rows - _TINY),
            rows=rows,
        )


def _chances(assessments: Sequence[Assessment], classes: Sequence[str]) -> Iterator[tuple[NDArray, ...]]:
    """Yield three columns for each class: if it was guessed, its chance for `decide`, and its likely chance.

    The last two differ where an assessment does not list the class. It is likely to have an even part
    of what is left.
    """
    guesses = [item.guessed for item in assessments]
    unlisted = np.array([item.unlisted_chance for item in assessments])
    left = np.array([item.unlisted_sum for item in assessments])
    even_part = left / np.maximum([len(classes) - len(a.guessed) - len(a.rivals) for a in assessments], 1)
    listed: dict[str, dict[int, float]] = defaultdict(dict)
    for row, item in enumerate(assessments):
        for label, chance in {**item.rivals, **guesses[row]}.items():
            listed[label][row] = chance
    for label in classes:
        chances, expected, rows = unlisted.copy(), even_part.copy(), list(listed[label])
        chances[rows] = expected[rows] = list(listed[label].values())
        yield np.array([label in guess for guess in guesses], bool), chances, expected


def cut_ranges(
    estimates: Sequence[MissedEstimate], rows: int, test: BinomialTest, chance: float, earlier: Cuts
) -> CutRanges:
    """Return ranges in which each class has this chance to be certified on so many rows.

    A class with too few of them has one cut: validation's, or its earlier one if that is stricter.
    """
    strict, loose = {}, {}
    for estimate in estimates:
        label, needed = estimate.label, estimate.strict_cut(rows, test, chance)
        if needed is None:
            strict[label] = loose[label] = min(estimate.loose_cut(), earlier.get(label, math.inf))
        else:
            loose[label] = estimate.loose_cut()
            strict[label] = min(needed, loose[label])
    return CutRanges(_finite(strict), _finite(loose))


def _finite(cuts: Cuts) -> dict[str, float]:
    return {label: cut for label, cut in cuts.items() if cut < math.inf}


def tolerated_misses(rows: int, limit: float, test: BinomialTest) -> int:
    """Return the most misses with which so many rows of a class prove the limit, or -1 if they cannot."""
    return int(test.passes(rows, np.arange(rows + 1), limit).sum()) - 1


def place_cuts(
    certification: Sequence[Outcome], ranges: CutRanges, limits: Mapping[str, float], test: BinomialTest
) -> dict[str, float]:
    """Put each cut at the first miss that its class's test does not tolerate, as far as its range allows.

    Only the guards count as escalating a row here, since the threshold is chosen on the same rows.
    """
    counts = _count(certification)
    missed, cuts = missed_rows(certification, Thresholds(0)), {}
    for label, strict in ranges.strict.items():
        tolerated = tolerated_misses(counts[label], limits[label], test)
        chances = sorted(outcome.assessment.chance(label) for outcome in missed[label])
        proved = chances[tolerated] if 0 <= tolerated < len(chances) else math.inf
        cuts[label] = min(max(proved, strict), ranges.loose.get(label, math.inf))
    return _finite(cuts)


def class_claims(
    certification: Sequence[Outcome], thresholds: Thresholds, limits: Mapping[str, float], test: BinomialTest
) -> tuple[ClassClaim, ...]:
    """Test each class's limit on the gate as it is served."""
    counts = _count(certification)
    missed, claims = missed_rows(certification, thresholds), []
    for label, limit in limits.items():
        rows, misses = counts[label], len(missed[label])
        claims.append(ClassClaim(label, limit, rows, misses, bool(test.passes(rows, misses, limit))))
    return tuple(claims)


def shown_over_limit(claims: Sequence[ClassClaim], test: BinomialTest) -> list[ClassClaim]:
    """Return the classes whose rows show that they are over their limits.

    The classes share the test's 5%, or one of many would often be over by chance.
    """
    shared = replace(test, alpha=test.alpha / max(len(claims), 1))
    return [
        claim for claim in claims if shared.passes(claim.rows, claim.rows - claim.missed, 1 - claim.limit)
    ]


def worth_proving(
    claims: Sequence[ClassClaim], estimates: Sequence[MissedEstimate], test: BinomialTest
) -> list[ClassClaim]:
    """Return the uncertified claims of rare or named classes that have enough rows to be certified."""
    favoured = {estimate.label for estimate in estimates if estimate.policy is _RARE_OR_NAMED}
    unproved = [claim for claim in claims if claim.label in favoured and not claim.certified]
    return [c for c in unproved if c.rows >= _RARE_OR_NAMED.least_rows and test.passes(c.rows, 0, c.limit)]


def proving_threshold(
    certification: Sequence[Outcome], thresholds: Thresholds, claim: ClassClaim, test: BinomialTest
) -> float:
    """Return the threshold just above the first miss that an uncertified class's test does not tolerate."""
    missed = missed_rows(certification, thresholds)[claim.label]
    confidences = sorted((outcome.assessment.confidence for outcome in missed), reverse=True)
    tolerated = max(tolerated_misses(claim.rows, claim.limit, test), 0)
    return math.nextafter(confidences[tolerated], math.inf)
