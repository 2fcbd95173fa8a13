"""Certify a gate's thresholds and the limits on its classes, and trace risk against coverage.

Whether a row is eligible is asked of `decide`, with the threshold under test set to zero. So each
guard that serving applies is part of what is certified, and so are the cuts of `rare`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sortgate.certify import rare
from sortgate.certify.calibration import ece
from sortgate.certify.intervals import EXACT, BinomialTest, proportion
from sortgate.certify.outcomes import Outcome
from sortgate.certify.settings import SweepSettings
from sortgate.certify.walk import (
    Sample,
    candidate_thresholds,
    certify,
    choose_budget,
    likely_reach,
    plan_walk,
)
from sortgate.runtime.certificate import Certificate, Claim, ClassClaim
from sortgate.runtime.decision import UNKNOWN, Thresholds, decide

_MIN_BAND_ROWS = 30
_NO_CUTS = rare.CutRanges()
_LUCKY = 0.2
"""A lucky walk ends at the loosest threshold that has this chance to pass."""
_RANGE_CHANCES = (0.97, 0.9, 0.8, 0.65, 0.5)
"""The chances that a range of cuts may give its class to be certified, from the widest to the narrowest."""
_COST_OF_RANGES, _COST_OF_STEPPING_BACK = 0.02, 0.1
"""The coverage that may be given up for a wider range, and for a stricter threshold that proves a limit."""
_COST_WORTH_MENTIONING = 0.1


def certify_gate(
    validation: Sequence[Outcome],
    certification: Sequence[Outcome],
    settings: SweepSettings,
    test: BinomialTest = EXACT,
    earlier_cuts: rare.Cuts | None = None,
) -> Certificate:
    """Certify the threshold for answers, each class's limit, and the threshold for subclasses if any.

    A renewal passes `earlier_cuts`, which stay wherever its rows are too few to place a cut.
    """
    planning, rows = answer_sample(validation), len(certification)
    budget = choose_budget(planning, rows) if settings.risk_budget == "auto" else settings.risk_budget
    ceiling = settings.ceiling(budget)
    named = rare.named_limits([*validation, *certification], settings.max_missed)
    estimates = _estimate_classes(validation, rows, budget, named, test)
    limits = {estimate.label: estimate.limit for estimate in estimates}
    options = [
        rare.cut_ranges(estimates, rows, test, chance, earlier_cuts or {}) for chance in _RANGE_CHANCES
    ]
    ranges = _widest_affordable(options, validation, rows, budget, test)

    samples = answer_sample(validation, ranges), answer_sample(certification, ranges)
    walk_to = partial(certify, *samples, budget, test, ceiling)
    answer = walk_to(0)
    if answer.threshold is None:
        return Certificate(Thresholds(None), _with_cost_of_cuts(answer, validation, ranges))
    thresholds = Thresholds(answer.threshold, cuts=rare.place_cuts(certification, ranges, limits, test))

    # Every earlier step of the walk is certified too, so a class that its cut leaves unproved may use one.
    claims = rare.class_claims(certification, thresholds, limits, test)
    over = rare.shown_over_limit(claims, test)
    if over:
        stricter = walk_to(max(rare.proving_threshold(certification, thresholds, c, test) for c in over))
        if stricter.threshold is None:
            return Certificate(Thresholds(None), _refused(answer, samples[1], over))
        answer = stricter
    least_accepted = answer.accepted - _COST_OF_STEPPING_BACK * rows
    for claim in rare.worth_proving(claims, estimates, test):
        stricter = walk_to(rare.proving_threshold(certification, thresholds, claim, test))
        if stricter.threshold is not None and least_accepted <= stricter.accepted < answer.accepted:
            answer = stricter
    thresholds = replace(thresholds, answer=answer.threshold)

    certificate = Certificate(
        thresholds,
        _as_served(answer, answer_sample(certification, rare.CutRanges.at(thresholds.cuts))),
        classes=rare.class_claims(certification, thresholds, limits, test),
    )
    if not any(outcome.sublabel for outcome in validation):
        return certificate
    return _with_subclasses(certificate, validation, certification, ranges, settings, test)


def _estimate_classes(
    validation: Sequence[Outcome], rows: int, budget: float, named: Mapping[str, float], test: BinomialTest
) -> list[rare.MissedEstimate]:
    """Estimate the classes' missed shares at the threshold where a lucky walk would end."""
    sample = answer_sample(validation)
    walk = plan_walk(sample, rows, budget, test) if rows else []
    if not walk:
        return []
    reach = likely_reach(sample, rows, budget, test, _LUCKY)
    threshold = walk[0] if reach is None else min(reach, walk[0])
    return list(rare.estimate_missed(validation, threshold, budget, named))


def _widest_affordable(
    options: Sequence[rare.CutRanges],
    validation: Sequence[Outcome],
    rows: int,
    budget: float,
    test: BinomialTest,
) -> rare.CutRanges:
    """Choose among ranges of cuts, from wide to narrow. A wider one makes the walk's test harder.

    It may cost as much coverage as the cuts themselves do, and a little more.
    """
    if not options[0].strict:
        return options[0]

    def coverage(tested: Sample, served: Sample) -> float:
        reach = likely_reach(tested, rows, budget, test)
        return 0.0 if reach is None else served.count(reach)[0] / len(validation)

    # The gate that ships will have about the cuts that give an even chance, which are the narrowest range's.
    uncut, typical = (
        answer_sample(validation),
        answer_sample(validation, rare.CutRanges.at(options[-1].strict)),
    )
    best = coverage(typical, typical)
    least = best - max(coverage(uncut, uncut) - best, 0) - _COST_OF_RANGES
    for ranges in options:
        if coverage(answer_sample(validation, ranges), typical) > max(least, 0):
            return ranges
    return rare.CutRanges.at(options[-1].loose)


def _as_served(claim: Claim, served: Sample) -> Claim:
    """Restate a claim with the counts under the cuts that ship, which are no worse than those tested."""
    if claim.threshold is None:
        return claim
    accepted, errors = served.count(claim.threshold)
    return replace(claim, accepted=accepted, errors=errors)


def _with_cost_of_cuts(claim: Claim, validation: Sequence[Outcome], ranges: rare.CutRanges) -> Claim:
    """Add to a failure how many rows the cuts escalate, since that may be its cause."""
    without, under = (answer_sample(validation, cuts).count(0)[0] for cuts in (_NO_CUTS, ranges))
    if without - under < _COST_WORTH_MENTIONING * len(validation) or not ranges.strict:
        return claim
    cost = (
        f"Protecting {', '.join(ranges.strict)} from being missed escalates "
        f"{(without - under) / len(validation):.0%} of the rows; sweep.max_missed sets a class's limit."
    )
    return replace(claim, failure=f"{claim.failure} {cost}")


def _refused(claim: Claim, sample: Sample, over: Sequence[ClassClaim]) -> Claim:
    """Withdraw a claim, because every threshold that passed misses some class too often."""
    failure = (
        f"Train on more rows of {', '.join(each.label for each in over)}, or set sweep.max_missed. "
        "The gate would accept these classes as others clearly more often than their limits allow: "
        f"{', '.join(map(str, over))}."
    )
    assert claim.start_threshold is not None
    counts = sample.count(claim.start_threshold)
    return Claim(claim.risk_budget, None, claim.start_threshold, claim.rows, *counts, failure)


def _with_subclasses(
    certificate: Certificate,
    validation: Sequence[Outcome],
    certification: Sequence[Outcome],
    ranges: rare.CutRanges,
    settings: SweepSettings,
    test: BinomialTest,
) -> Certificate:
    """Add the subclass's threshold to a certificate whose answers are certified.

    The rule under test must be fixed beforehand, and serving must drop no row from it. A subclass is never
    surer than its type, so that holds if its threshold, or its floor, is no lower than the type's threshold.
    """
    answer, rows = certificate.answer, len(certification)
    assert answer.threshold is not None
    assert answer.start_threshold is not None
    asked = settings.sublabel_risk_budget
    budget = max(answer.risk_budget, 0.05) if asked == "auto" else asked
    ceiling = settings.ceiling(budget) if asked == "auto" else budget

    types = answer_sample(validation, ranges)
    even, likely = (likely_reach(types, rows, answer.risk_budget, test, chance) for chance in (0.5, 0.8))
    walk = plan_walk(sublabel_sample(validation, 0, ranges), rows, budget, test, ceiling)
    if walk and even is not None and walk[0] >= even:
        floor = 0.0  # The subclass's walk starts above where the type's will probably end.
    elif likely is None:
        floor = answer.start_threshold
    else:
        floor = min(likely, answer.start_threshold)

    loosest = answer.threshold if answer.threshold > floor else 0
    samples = sublabel_sample(validation, floor, ranges), sublabel_sample(certification, floor, ranges)
    claim = certify(*samples, budget, test, ceiling, loosest)
    thresholds = replace(certificate.thresholds, sublabel=claim.threshold, sublabel_floor=floor)
    served = sublabel_sample(certification, floor, rare.CutRanges.at(thresholds.cuts))
    return replace(certificate, thresholds=thresholds, sublabel=_as_served(claim, served))


def with_budget(settings: SweepSettings, certificate: Certificate) -> SweepSettings:
    """Fix the budget that was chosen, so that a baseline or a renewal is held to the same one."""
    was_auto = settings.risk_budget == "auto" or settings.budget_was_auto
    budget = certificate.answer.risk_budget
    return settings.model_copy(update={"risk_budget": budget, "budget_was_auto": was_auto, "trials": {}})


def answer_sample(outcomes: Sequence[Outcome], ranges: rare.CutRanges = _NO_CUTS) -> Sample:
    """Score each row by its confidence, or by -inf if a guard or a cut escalates it."""
    decisions = [
        decide(o.id, o.assessment, Thresholds(0, cuts=ranges.worst_for(o.correct))) for o in outcomes
    ]
    scores = [d.confidence if d.route == "accept" else -np.inf for d in decisions]
    return Sample(np.array(scores), np.array([not o.correct for o in outcomes], bool))


def sublabel_sample(outcomes: Sequence[Outcome], floor: float, ranges: rare.CutRanges = _NO_CUTS) -> Sample:
    """Do the same for subclasses, leaving out the rows whose subclass was not labelled."""
    scores, wrong = [], []
    for outcome in outcomes:
        if outcome.sublabel_correct is None:
            continue
        thresholds = Thresholds(0, 0, floor, cuts=ranges.worst_for(outcome.sublabel_correct))
        decision = decide(outcome.id, outcome.assessment, thresholds)
        guess = decision.guess if decision.sublabel != UNKNOWN else None
        scores.append(guess.sublabel_confidence if guess else -np.inf)
        wrong.append(not outcome.sublabel_correct)
    return Sample(np.array(scores), np.array(wrong, bool))


def risk_coverage(
    validation: Sequence[Outcome], certification: Sequence[Outcome], certified: Thresholds | None = None
) -> list[dict[str, Any]]:
    """Measure each candidate threshold on the certification rows, under the certified gate's cuts.

    A threshold's band is the rows that it accepts.
    """
    cuts = rare.CutRanges.at(certified.cuts) if certified else _NO_CUTS
    sample, candidates = (
        answer_sample(certification, cuts),
        candidate_thresholds(answer_sample(validation, cuts)),
    )
    if certified and certified.answer is not None:
        candidates = sorted({*candidates, certified.answer}, reverse=True)
    curve = []
    for threshold in candidates:
        band = sample.scores >= threshold
        risk = proportion(sample.wrong[band])
        if risk:
            measured = risk.rows >= _MIN_BAND_ROWS
            curve.append(
                {
                    "threshold": threshold,
                    "accepted": risk.rows,
                    "coverage": float(band.mean()),
                    "risk": risk.value,
                    "wilson_high": risk.high,
                    "exact_high": EXACT.upper_bound(*sample.count(threshold)),
                    "band_ece": ece(sample.scores[band], ~sample.wrong[band]) if measured else None,
                }
            )
    return curve
