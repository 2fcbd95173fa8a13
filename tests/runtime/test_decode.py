from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from sortgate.runtime.classify.decode import ClassifierScores, Fusion, assess, encoder_alone
from sortgate.runtime.decision import Guess, Reading, Thresholds, decide

HEADS = {
    "type": {"contract": 100, "memo": 50, "Other": 30, "unknown": 20},
    "subclass.contract": {"supply": 80, "lease": 5, "rare": 4, "other": 11},
}
GUARDED = replace(
    encoder_alone(HEADS),
    min_familiarity=0.0,
    min_known_pairs=0.5,
    min_agreement=0.6,
    min_margin=0.1,
    min_sublabel_rows=5,
    catch_all=["other"],
)
FIRST, SECOND, THIRD, FOURTH = 5 * np.eye(4)


def assess_one(scores, heads, calibration):
    return assess([scores], heads, calibration)[0]


def scores(*windows, subclass=FIRST, lexical=(0, 0, 0, 0), known_pairs=0.5):
    encoder = {"type": np.array(windows), "subclass.contract": np.array([subclass] * len(windows))}
    lexical = {"type": np.array(lexical), "subclass.contract": np.zeros(4)}
    return ClassifierScores(encoder, lexical, known_pairs, Reading(len(windows), 10, 10))


def test_confidence_is_the_softmax_of_the_fused_mean_logits():
    weights = Fusion(encoder=0.5, lexical=2, prior=0.3, temperature=1.5)
    calibration = replace(GUARDED, heads=GUARDED.heads | {"type": weights})
    assessment = assess_one(scores([1, 0, 0, 0], [3, 2, 0, 0], lexical=[0, 2, 0, -1]), HEADS, calibration)
    logits = 0.5 * np.array([2, 1, 0, 0]) + 2 * np.array([0, 2, 0, -1]) + 0.3 * np.log([100, 50, 30, 20])
    assert assessment.guess == Guess("memo")
    assert assessment.confidence == pytest.approx(softmax(logits / 1.5)[1])


def test_subclass_confidence_is_that_of_type_and_subclass_together():
    guess = assess_one(scores([2, 0, 0, 0], subclass=[0, 1, 0, 0]), HEADS, GUARDED).guess
    assert (guess.label, guess.sublabel) == ("contract", "lease")
    assert guess.sublabel_confidence == pytest.approx(softmax([2, 0, 0, 0])[0] * softmax([1, 0, 0, 0])[0])


@pytest.mark.parametrize(
    ("document", "guards"),
    [
        (scores(FIRST), ()),
        (scores(FIRST, lexical=[-0.1, -1, -1, -1]), ("out_of_distribution",)),
        (scores(FIRST, lexical=[9, 0, 0, 0], known_pairs=0.4), ("out_of_distribution",)),
        (scores(2 * FIRST, SECOND), ("windows_disagree",)),
        (scores(FIRST, FIRST, FIRST, SECOND, SECOND), ()),
        (scores(np.log([0.5, 0.41, 0.05, 0.04])), ("thin_margin",)),
        (scores(np.log([0.5, 0.39, 0.07, 0.04])), ()),
        (scores(THIRD), ("catch_all",)),
    ],
)
def test_each_guard_trips_on_its_own_condition(document, guards):
    assert assess_one(document, HEADS, GUARDED).guards == guards
    assert assess_one(document, HEADS, encoder_alone(HEADS)).guards == ()


def test_type_named_unknown_always_escalates():
    assert assess_one(scores(FOURTH), HEADS, encoder_alone(HEADS)).guards == ("catch_all",)


@pytest.mark.parametrize(
    ("subclass", "guards"), [(SECOND, ()), (THIRD, ("too_few_examples",)), (FOURTH, ("catch_all",))]
)
def test_rare_or_catch_all_subclass_trips_only_the_subclass_gate(subclass, guards):
    assessment = assess_one(scores(FIRST, subclass=subclass), HEADS, GUARDED)
    assert (assessment.guards, assessment.sublabel_guards) == ((), guards)


def test_prior_shift_changes_the_choice_but_does_not_inflate_its_probability():
    document = scores(100 * FIRST, subclass=np.log([0.6, 0.3, 0.05, 0.05]))
    assert assess_one(document, HEADS, GUARDED).guess.sublabel == "supply"
    shifted = assess_one(document, HEADS, replace(GUARDED, prior_shift=-0.5)).guess
    assert (shifted.sublabel, shifted.sublabel_confidence) == ("lease", pytest.approx(0.3))


def test_huge_logits_do_not_overflow():
    assert assess_one(scores(1e4 * FIRST), HEADS, GUARDED).confidence == 1


def test_nan_from_the_graph_escalates():
    assessment = assess_one(scores([np.nan, 0, 0, 0]), HEADS, GUARDED)
    assert decide("a", assessment, Thresholds(0, 0)).route == "escalate"


@pytest.mark.parametrize(
    ("signs", "guards"),
    [
        ({}, ()),
        ({"characters": 6}, ("out_of_distribution",)),
        ({"letters": 0}, ("out_of_distribution",)),
        ({"known_words": 0.1, "known_runs": 0.6}, ("out_of_distribution",)),
        ({"known_words": 0.1, "known_runs": 0.95}, ()),
        ({"nearest": 0.2}, ("out_of_distribution",)),
        ({"passage_leads": np.array([0, -1, 0.6, -1])}, ("passages_disagree",)),
        ({"passage_leads": np.array([0, 0.6, -1, -1])}, ()),
    ],
)
def test_guards_on_length_nearness_and_passages(signs, guards):
    calibration = replace(
        GUARDED,
        min_characters=10,
        min_letters=3,
        min_known_wording=0.5,
        min_nearest=0.3,
        max_passage_leads=[[-1, 1, 0.5, 0]] * 4,
    )
    document = replace(scores(FIRST), **{"characters": 10, "letters": 3, "nearest": 0.3} | signs)
    assert assess_one(document, HEADS, calibration).guards == guards


def with_curve(curve):
    return replace(GUARDED, heads=GUARDED.heads | {"type": Fusion(encoder=1, margin_curve=curve)})


def test_margin_curve_gives_the_confidence_and_the_rivals_share_the_rest():
    calibration = with_curve([0.5, -0.25])
    assessment = assess_one(scores([1, 4, 2, 0]), HEADS, calibration)
    assert assessment.confidence == pytest.approx(1 / (1 + np.exp(0.25 - 0.5 * 2)))
    assert list(assessment.rivals) == ["Other", "contract", "unknown"]
    assert list(assessment.rivals.values()) == pytest.approx((1 - assessment.confidence) * softmax([2, 1, 0]))


@pytest.mark.parametrize("curve", [None, [0.5, -0.25]])
def test_assessment_does_not_depend_on_the_batch(curve):
    calibration, rng = with_curve(curve), np.random.default_rng(0)
    batch = [scores(*rng.normal(size=(1 + i % 3, 4))) for i in range(37)]
    assert assess(batch, HEADS, calibration) == [assess_one(item, HEADS, calibration) for item in batch]
