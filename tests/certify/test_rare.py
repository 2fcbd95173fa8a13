import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom, binomtest

from benchmarks.certificate import COMMON, RARE, RARE_CLASSES, RareClass, protect
from sortgate.certify import rare
from sortgate.certify.intervals import ANYTIME, EXACT, BinomialTest
from sortgate.certify.outcomes import Outcome, read_outcomes, write_outcomes
from sortgate.certify.settings import SweepSettings
from sortgate.certify.sweep import answer_sample, certify_gate, risk_coverage
from sortgate.certify.walk import certify
from sortgate.errors import SortgateError
from sortgate.runtime.certificate import Certificate, ClassClaim
from sortgate.runtime.decision import UNKNOWN, Assessment, Guess, Thresholds, decide

FRAUD = RARE_CLASSES["2% rare, easy"]
ANY_CUT = rare.CutRanges(strict={RARE: 0.0})
NAIVE = BinomialTest(lambda accepted, errors, budget: np.zeros(errors.shape))
"""A wrong rule, which passes whenever the observed share is within the limit."""


def gate(population, validation_rows, rows, seed=0, **settings):
    rng = np.random.default_rng(seed)
    validation, certification = population.draw(validation_rows, rng), population.draw(rows, rng)
    return certify_gate(validation, certification, SweepSettings(risk_budget=0.05, **settings))


def claim_of(certificate, label=RARE):
    return next(claim for claim in certificate.classes if claim.label == label)


def called_common(label, chances):
    """Rows of one class that are all guessed to be the common one, with these chances of the rare one."""
    return [
        Outcome("", "", True, label, None, label == COMMON, None, assessment)
        for chance in np.asarray(chances).tolist()
        for assessment in [Assessment(confidence=1 - chance, guess=Guess(COMMON), rivals={RARE: chance})]
    ]


def at_most_5_percent(events):
    return binomtest(int(sum(events)), len(events), 0.05, alternative="greater").pvalue > 0.01


def test_rare_class_that_the_budget_overlooks_is_protected_and_certified():
    certificate = gate(FRAUD, 1500, 3000)
    coverage, _, missed = FRAUD.truth(certificate.thresholds)
    assert FRAUD.truth(replace(certificate.thresholds, cuts={}))[2] > 0.35
    assert missed < 0.15
    assert coverage > 0.85
    assert claim_of(certificate).certified
    assert "fraud 15% (" in certificate.describe()[1]


def test_class_with_too_few_rows_is_protected_and_not_called_certified():
    certificates = [gate(FRAUD, 1500, 400, seed) for seed in range(8)]
    assert np.mean([FRAUD.truth(each.thresholds)[2] for each in certificates]) < 0.15
    assert not any(claim_of(each).certified for each in certificates)
    proved, unproved, _ = certificates[0].describe_classes()
    assert (RARE in proved, RARE in unproved) == (False, True)
    assert unproved.startswith("No limit is certified")


@pytest.mark.parametrize(("budget", "limit"), [(0.02, 0.15), (0.05, 0.15), (0.1, 0.3)])
def test_default_limit_is_three_budgets_and_at_least_15_percent(budget, limit):
    rows = FRAUD.draw(600, np.random.default_rng(0))
    certificate = certify_gate(rows, rows, SweepSettings(risk_budget=budget))
    assert {claim.limit for claim in certificate.classes} == {limit}


def test_named_limit_is_matched_in_any_case_and_spacing_and_is_kept():
    certificate = gate(RareClass(0.05, 3.0), 2000, 4000, max_missed={" FRAUD": 0.04})
    assert (claim_of(certificate).limit, claim_of(certificate).certified) == (0.04, True)
    assert claim_of(certificate).missed < 0.04 * claim_of(certificate).rows
    assert claim_of(certificate, COMMON).limit == 0.15


@pytest.mark.parametrize(
    ("names", "message"),
    [(["frud"], '"frud", which is no class. The classes are: fraud, normal'), (["Fraud", "fraud"], "twice")],
)
def test_limit_for_an_unknown_or_repeated_class_is_refused(names, message):
    with pytest.raises(SortgateError, match=message):
        gate(FRAUD, 200, 200, max_missed=dict.fromkeys(names, 0.05))


def test_tagger_has_no_classes_to_limit():
    rows = [Outcome("", "", True, None, None, True, None, Assessment(confidence=0.9, spans=()))] * 200
    assert certify_gate(rows, rows, SweepSettings()).classes == ()
    with pytest.raises(SortgateError, match="this task has none"):
        certify_gate(rows, rows, SweepSettings(max_missed={"street": 0.1}))


def many_classes(rows, rng, classes=60):
    """A calibrated model of equally common classes, right on about 85% of the rows."""
    truth = rng.integers(classes, size=rows)
    chances = softmax(3.5 * (rng.normal(size=(rows, classes)) + 3.5 * np.eye(classes)[truth]), axis=1)
    outcomes = []
    for label, row in zip(truth.tolist(), chances, strict=True):
        guess, *rivals = np.argsort(-row)[:4].tolist()
        listed = {str(rival): row[rival] for rival in rivals}
        assessment = Assessment(confidence=row[guess], guess=Guess(str(guess)), rivals=listed)
        outcomes.append(Outcome("", "", True, str(label), None, guess == label, None, assessment))
    return outcomes


def test_many_classes_of_one_size_lose_next_to_no_coverage():
    rng, lost = np.random.default_rng(0), []
    for _ in range(5):
        validation, rows = many_classes(700, rng), many_classes(1200, rng)
        plain = certify(answer_sample(validation), answer_sample(rows), 0.05)
        protected = certify_gate(validation, rows, SweepSettings(risk_budget=0.05)).answer
        lost.append((plain.accepted - protected.accepted) / len(rows))
    assert np.mean(lost) < 0.01


def test_certificate_counts_the_rows_that_serving_accepts_under_the_cuts():
    def with_subclass(outcome):
        guess = replace(outcome.assessment.guess, sublabel="card", sublabel_confidence=0.5)
        assessment = replace(outcome.assessment, guess=guess)
        return replace(outcome, sublabel="card", sublabel_correct=outcome.correct, assessment=assessment)

    rng = np.random.default_rng(0)
    validation, rows = (list(map(with_subclass, FRAUD.draw(count, rng))) for count in (1500, 3000))
    certificate = certify_gate(validation, rows, SweepSettings(risk_budget=0.05))
    served = [decide("", row.assessment, certificate.thresholds) for row in rows]
    accepted = [row for row, decision in zip(rows, served, strict=True) if decision.route == "accept"]
    assert any(decision.reasons == ("rare_class",) for decision in served)
    assert certificate.answer.accepted == len(accepted)
    assert certificate.answer.errors == sum(not row.correct for row in accepted)
    assert certificate.sublabel.accepted == sum(decision.sublabel != UNKNOWN for decision in served) > 0
    assert claim_of(certificate).missed == sum(row.label == RARE and not row.correct for row in accepted)
    curve = risk_coverage(validation, rows, certificate.thresholds)
    assert {p["threshold"]: p["accepted"] for p in curve}[certificate.thresholds.answer] == len(accepted)


@pytest.mark.parametrize(("chance", "ships"), [(0.35, True), (0.0, False)])
def test_class_that_only_certification_shows_to_be_missed_raises_the_threshold_or_stops_the_gate(
    chance, ships
):
    rng = np.random.default_rng(0)
    found = Outcome("", "", True, RARE, None, True, None, Assessment(confidence=0.99, guess=Guess(RARE)))
    validation = called_common(COMMON, 0.4 * rng.random(1000) ** 30) + [found] * 600
    misses = called_common(RARE, [chance] * 20)
    rows = called_common(COMMON, 0.4 * rng.random(4000) ** 30) + [found] * 20 + misses
    certificate = certify_gate(validation, rows, SweepSettings(risk_budget=0.05))
    if ships:
        assert certificate.thresholds.answer > 0.65
        assert (claim_of(certificate).missed, claim_of(certificate).certified) == (0, True)
    else:
        assert certificate.thresholds == Thresholds(None)
        assert "fraud 15% (20 of 40 rows missed)" in certificate.answer.failure
        allowed = certify_gate(validation, rows, SweepSettings(risk_budget=0.05, max_missed={RARE: 0.7}))
        assert allowed.thresholds.answer is not None


def test_failure_names_the_class_whose_cut_escalates_most_rows():
    rng = np.random.default_rng(0)
    rows = called_common(COMMON, rng.uniform(0, 0.04, 290)) + called_common(RARE, rng.uniform(0, 0.002, 10))
    assert "Protecting fraud" in certify_gate(rows, rows, SweepSettings(risk_budget=0.1)).answer.failure


def test_renewal_on_too_few_rows_of_a_class_keeps_its_earlier_cut():
    rng, settings = np.random.default_rng(0), SweepSettings(risk_budget=0.05)
    validation, rows = FRAUD.draw(1500, rng), FRAUD.draw(600, rng)
    assert certify_gate(validation, rows, settings, ANYTIME).thresholds.cuts[RARE] > 0.002
    assert certify_gate(validation, rows, settings, ANYTIME, {RARE: 0.002}).thresholds.cuts[RARE] == 0.002


def test_rivals_and_class_claims_are_read_back_as_they_were_written(tmp_path):
    rows = FRAUD.draw(50, np.random.default_rng(0))
    write_outcomes(tmp_path / "rows", rows)
    assert [o.assessment.rivals for o in read_outcomes(tmp_path / "rows")] == [
        o.assessment.rivals for o in rows
    ]
    certificate = gate(FRAUD, 1000, 1000)
    assert Certificate.from_json(json.loads(json.dumps(asdict(certificate)))) == certificate


@pytest.mark.parametrize("rows", [19, 45, 300])
def test_cut_is_at_the_first_miss_that_the_binomial_test_does_not_tolerate(rows):
    chances = np.random.default_rng(0).uniform(0, 0.5, rows)
    r = max(r for r in range(rows) if binom.cdf(r - 1, rows, 0.15) <= 0.05)
    cuts = rare.place_cuts(called_common(RARE, chances), ANY_CUT, {RARE: 0.15}, EXACT)
    assert cuts == {RARE: np.sort(chances)[r - 1]}


def falsely_certified(rows, test):
    """The rows' chances are uniform on [0, 0.5], so a cut's true missed share is twice the cut."""
    cuts = rare.place_cuts(rows, ANY_CUT, {RARE: 0.15}, test)
    (claim,) = rare.class_claims(rows, Thresholds(0, cuts=cuts), {RARE: 0.15}, test)
    return claim.certified and 2 * cuts[RARE] > 0.15


@pytest.mark.parametrize("rows", [20, 60, 200])
def test_certified_limit_is_exceeded_in_at_most_5_percent_of_draws_and_naively_in_more(rows):
    rng = np.random.default_rng(42)
    draws = [called_common(RARE, rng.uniform(0, 0.5, rows)) for _ in range(300)]
    assert at_most_5_percent([falsely_certified(draw, EXACT) for draw in draws])
    assert not at_most_5_percent([falsely_certified(draw, NAIVE) for draw in draws[:100]])


@pytest.mark.parametrize("step", [10, 25])
def test_renewing_as_rows_are_added_keeps_the_limit_and_with_the_exact_test_does_not(step):
    rng = np.random.default_rng(42)
    draws = [called_common(RARE, rng.uniform(0, 0.5, 8 * step)) for _ in range(200)]

    def ever(draw, test):
        return any(falsely_certified(draw[:rows], test) for rows in range(step, 9 * step, step))

    assert at_most_5_percent([ever(draw, ANYTIME) for draw in draws])
    assert not at_most_5_percent([ever(draw, EXACT) for draw in draws])


@pytest.mark.parametrize("rows", [300, 1200])
def test_budget_holds_for_the_strictest_cut_of_a_range_and_not_if_the_walk_ignores_the_cuts(rows):
    """A cut of 0.25 escalates half of the right rows and no wrong one, which takes 2.7% wrong to 5.3%."""
    rng, ranged, ignored = np.random.default_rng(42), [], []
    for _ in range(100):
        errors = rng.binomial(rows, 0.027)
        draw = called_common(RARE, rng.uniform(0, 0.2, errors))
        draw += called_common(COMMON, rng.uniform(0, 0.5, rows - errors))
        ranged.append(EXACT.passes(*answer_sample(draw, rare.CutRanges({RARE: 0.25})).count(0), 0.05))
        ignored.append(EXACT.passes(*answer_sample(draw).count(0), 0.05))
    assert at_most_5_percent(ranged)
    assert not at_most_5_percent(ignored)


def test_no_cut_in_a_range_accepts_more_wrong_rows_or_fewer_right_ones_than_the_walk_counts():
    rows = RARE_CLASSES["14% rare, hard"].draw(1000, np.random.default_rng(0))
    accepted, errors = answer_sample(rows, rare.CutRanges({RARE: 0.05}, {RARE: 0.2})).count(0.6)
    served = [answer_sample(rows, rare.CutRanges.at({RARE: cut})).count(0.6) for cut in (0.05, 0.1, 0.2)]
    assert errors == max(wrong for _, wrong in served)
    assert accepted - errors == min(count - wrong for count, wrong in served)


@pytest.mark.parametrize("rows", [20, 200])
def test_some_of_many_classes_on_their_limit_is_shown_over_it_in_at_most_5_percent_of_draws(rows):
    counts = np.random.default_rng(42).binomial(rows, 0.15, (150, 30)).tolist()
    draws = [[ClassClaim("", 0.15, rows, missed, False) for missed in draw] for draw in counts]
    assert at_most_5_percent([bool(rare.shown_over_limit(draw, EXACT)) for draw in draws])
    singly = [any(rare.shown_over_limit([claim], EXACT) for claim in draw) for draw in draws]
    assert not at_most_5_percent(singly)


@pytest.mark.parametrize("rows", [300, 1500])
def test_whole_procedure_keeps_the_budget_and_the_limit_of_a_class_that_the_model_overlooks(rows):
    draws = 20
    record = protect(RARE_CLASSES["14% rare, overlooked"], draws, rows)
    assert draws * max(record.limit_violated, record.budget_violated) <= binom.ppf(0.99, draws, 0.05)
    assert record.missed < 0.15
    assert record.certified > (0.7 if rows > 1000 else 0)
