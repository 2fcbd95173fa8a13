from dataclasses import replace

import pytest

from sortgate.certify.outcomes import Outcome, judge
from sortgate.certify.settings import SweepSettings
from sortgate.certify.sweep import certify_gate, risk_coverage, with_budget
from sortgate.data.rows import Row
from sortgate.runtime.decision import UNKNOWN, Assessment, Guess, Thresholds, decide

SETTINGS = SweepSettings(risk_budget=0.02, sublabel_risk_budget=0.05)


def outcomes(rows, confidence, errors=0, sublabel_errors=0, **guards):
    guess = Guess("contract", "supply", 0.9 * confidence)
    assessment = Assessment(confidence=confidence, guess=guess, **guards)
    return [
        Outcome(
            str(i), str(i), True, "contract", "supply", i >= errors, i >= errors + sublabel_errors, assessment
        )
        for i in range(rows)
    ]


@pytest.mark.parametrize("errors", [0, 500])
def test_row_that_trips_a_guard_is_never_counted_as_accepted(errors):
    rows = outcomes(200, 0.9) + outcomes(500, 0.99, errors, guards=("out_of_distribution",))
    gate = certify_gate(rows, rows, SETTINGS)
    assert (gate.answer.rows, gate.answer.accepted, gate.answer.errors) == (700, 200, 0)
    assert gate.sublabel.accepted == 200
    assert {(point["accepted"], point["coverage"]) for point in risk_coverage(rows, rows)} == {(200, 2 / 7)}


def test_subclass_that_trips_its_own_guard_counts_only_for_the_type():
    rows = outcomes(100, 0.9) + outcomes(100, 0.9, sublabel_guards=("catch_all",))
    gate = certify_gate(rows, rows, SETTINGS)
    assert (gate.answer.accepted, gate.sublabel.accepted) == (200, 100)


def test_no_subclass_is_certified_when_the_type_walk_fails():
    rows = outcomes(100, 0.9)  # Enough for the subclass's 5%, and too few for the type's 2%.
    gate = certify_gate(rows, rows, SETTINGS)
    assert gate.answer.failure
    assert gate.sublabel is None
    assert gate.thresholds == Thresholds(None, None)


def test_failed_subclass_walk_leaves_the_type_certified():
    rows = outcomes(300, 0.9, sublabel_errors=100)
    gate = certify_gate(rows, rows, SETTINGS)
    assert gate.thresholds.answer is not None
    assert gate.thresholds.sublabel is None
    assert "100 wrong" in gate.sublabel.failure


def test_task_without_subclasses_gets_no_subclass_certificate():
    rows = [replace(row, sublabel=None, sublabel_correct=None) for row in outcomes(200, 0.9)]
    gate = certify_gate(rows, rows, SETTINGS)
    assert gate.thresholds.answer is not None
    assert gate.sublabel is None


def test_row_with_no_subclass_to_judge_by_is_no_evidence_for_the_subclass():
    unjudged = [replace(row, sublabel=None, sublabel_correct=None) for row in outcomes(300, 0.9)]
    rows = outcomes(20, 0.9) + unjudged
    sublabel = certify_gate(rows, rows, SETTINGS).sublabel
    assert (sublabel.rows, sublabel.threshold) == (20, None)


@pytest.mark.parametrize(("errors", "end"), [(0, 0), (50, 0.9)])
def test_subclass_floor_is_where_the_type_walk_starts_wherever_it_ends(errors, end):
    validation = outcomes(300, 0.9) + outcomes(100, 0.6, errors=30)
    gate = certify_gate(validation, outcomes(300, 0.9) + outcomes(100, 0.6, errors), SETTINGS)
    assert (gate.thresholds.answer, gate.thresholds.sublabel_floor) == (end, 0.9)
    assert gate.sublabel.accepted == 300


def test_serving_accepts_exactly_the_rows_that_were_certified():
    sure = outcomes(400, 0.95, 1, 3) + outcomes(50, 0.97, 20, guards=("thin_margin",))
    validation = sure + outcomes(100, 0.8, 10) + outcomes(100, 0.5, 50)
    certification = sure + outcomes(100, 0.8, 1) + outcomes(100, 0.5, 50)
    gate = certify_gate(validation, certification, SETTINGS)
    served = [decide(row.id, row.assessment, gate.thresholds) for row in certification]
    assert sum(decision.route == "accept" for decision in served) == gate.answer.accepted == 500
    assert sum(decision.sublabel != UNKNOWN for decision in served) == gate.sublabel.accepted == 400
    assert (gate.answer.errors, gate.sublabel.errors) == (2, 4)


def test_band_under_thirty_rows_is_not_measured_and_an_empty_one_is_not_shown():
    certification = outcomes(29, 0.9) + outcomes(1, 0.8, errors=1)
    strict, loose, _ = risk_coverage(outcomes(10, 0.99) + certification, certification)
    assert (strict["threshold"], strict["accepted"], strict["band_ece"]) == (0.9, 29, None)
    assert (loose["accepted"], loose["risk"]) == (30, 1 / 30)
    assert loose["band_ece"] == pytest.approx((29 * 0.1 + 0.8) / 30)
    assert min(loose["wilson_high"], loose["exact_high"]) > loose["risk"]


def test_rows_without_their_subclass_are_left_out_whether_the_type_is_right_or_wrong():
    truths = [("contract", "supply"), ("contract", None), ("claim", "fire"), ("claim", None), ("memo", None)]
    rows = [Row(id="", text="", label=label, sublabel=sublabel) for label, sublabel in truths]
    judged = judge(rows, [Assessment(guess=Guess("contract", "supply", 0.9))] * 5)
    assert [outcome.sublabel_correct for outcome in judged] == [True, None, False, None, False]


def test_subclass_is_not_held_to_the_type_walks_strict_start():
    rows = [row for step in range(10) for row in outcomes(400, 0.99 - step / 100, errors=step // 3)]
    gate = certify_gate(rows, rows, SETTINGS)
    assert gate.thresholds.sublabel_floor < gate.answer.start_threshold
    assert gate.sublabel.accepted > 3000


def test_subclass_rule_is_served_as_certified_when_the_type_walk_ends_above_its_floor():
    validation = [row for step in range(10) for row in outcomes(400, 0.99 - step / 20, errors=step // 3)]
    rows = [row for step in range(10) for row in outcomes(400, 0.99 - step / 20, errors=16 * (step > 4))]
    gate = certify_gate(validation, rows, SETTINGS)
    assert gate.thresholds.answer > gate.thresholds.sublabel_floor
    served = sum(decide(row.id, row.assessment, gate.thresholds).sublabel != UNKNOWN for row in rows)
    assert served == gate.sublabel.accepted > 0


def test_only_an_auto_budget_may_be_narrowly_missed_and_it_stays_so_for_a_renewal():
    validation, rows = outcomes(100, 0.9), outcomes(100, 0.9, errors=6)
    auto = SweepSettings(risk_budget="auto", ceiling_ratio=1.5)
    near = certify_gate(outcomes(100, 0.9, errors=5), rows, auto)
    assert near.answer.risk_budget == 0.1 < near.answer.risk_bound <= 0.15
    assert certify_gate(validation, rows, with_budget(auto, near)).answer.missed
    named = SweepSettings(risk_budget=0.1, ceiling_ratio=1.5)
    assert certify_gate(validation, rows, named).thresholds.answer is None
    assert certify_gate(validation, rows, with_budget(named, near)).thresholds.answer is None


@pytest.mark.parametrize(
    ("budget", "sublabel_budget", "ships"),
    [("auto", "auto", True), ("auto", 0.05, False), (0.05, "auto", False)],
)
def test_subclass_may_narrowly_miss_its_budget_only_if_the_user_named_neither(budget, sublabel_budget, ships):
    settings = SweepSettings(risk_budget=budget, sublabel_risk_budget=sublabel_budget, ceiling_ratio=1.5)
    gate = certify_gate(outcomes(400, 0.9), outcomes(400, 0.9, sublabel_errors=16), settings)
    assert (gate.sublabel.risk_budget, gate.thresholds.sublabel is not None) == (0.05, ships)
