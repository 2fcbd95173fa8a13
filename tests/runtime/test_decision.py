import json
import math
from dataclasses import replace

import pytest

from sortgate.runtime.decision import UNKNOWN, Assessment, Guess, Thresholds, decide
from sortgate.text import Span

THRESHOLDS = Thresholds(answer=0.8, sublabel=0.7, sublabel_floor=0.9)
RARE = ("rare_class",)
SPANS = (Span("street", 4, 13, "N Main St"),)


def classified(confidence=0.95, sublabel_confidence=0.85, **guards):
    return Assessment(confidence=confidence, guess=Guess("contract", "supply", sublabel_confidence), **guards)


def outcome(assessment, thresholds=THRESHOLDS):
    decision = decide("a", assessment, thresholds)
    return decision.route, decision.label, decision.sublabel, decision.reasons


def test_confidence_exactly_at_each_threshold_is_accepted():
    assert outcome(classified(0.9, 0.7)) == ("accept", "contract", "supply", ())
    assert outcome(classified(0.8))[:2] == ("accept", "contract")


@pytest.mark.parametrize(
    ("assessment", "thresholds", "reasons"),
    [
        (classified(0.799), THRESHOLDS, ("low_confidence",)),
        (classified(math.nan), Thresholds(0, 0), ("low_confidence",)),
        (classified(1.0), Thresholds(None, 0), ("not_certified",)),
        (classified(guards=("out_of_distribution",)), THRESHOLDS, ("out_of_distribution",)),
        (classified(guards=("windows_disagree", "catch_all")), THRESHOLDS, ("windows_disagree", "catch_all")),
        (classified(0.5, guards=("thin_margin",)), THRESHOLDS, ("thin_margin", "low_confidence")),
        (Assessment(guards=("empty",)), THRESHOLDS, ("empty",)),
        (Assessment(guards=("oversized",)), Thresholds(None), ("oversized",)),
    ],
)
def test_escalation_gives_every_reason_and_no_label(assessment, thresholds, reasons):
    assert outcome(assessment, thresholds) == ("escalate", UNKNOWN, UNKNOWN, reasons)
    assert decide("a", assessment, thresholds).guess == assessment.guess


@pytest.mark.parametrize(
    ("assessment", "thresholds", "reason"),
    [
        (classified(sublabel_confidence=0.699), THRESHOLDS, "sublabel_low_confidence"),
        (classified(sublabel_confidence=math.nan), THRESHOLDS, "sublabel_low_confidence"),
        (classified(), Thresholds(0.8), "sublabel_not_certified"),
        (classified(sublabel_guards=("catch_all",)), THRESHOLDS, "sublabel_catch_all"),
        (classified(sublabel_guards=("too_few_examples",)), THRESHOLDS, "sublabel_too_few_examples"),
    ],
)
def test_doubtful_subclass_stays_unknown_while_the_type_is_accepted(assessment, thresholds, reason):
    assert outcome(assessment, thresholds) == ("accept", "contract", UNKNOWN, (reason,))


def test_subclass_needs_its_type_above_the_floor_even_at_a_threshold_of_zero():
    thresholds = Thresholds(answer=0.8, sublabel=0, sublabel_floor=0.9)
    assert outcome(classified(0.89), thresholds)[1:] == ("contract", UNKNOWN, ("sublabel_low_confidence",))


def test_type_without_subclasses_is_accepted_with_no_reason():
    assert outcome(Assessment(confidence=0.95, guess=Guess("memo"))) == ("accept", "memo", UNKNOWN, ())


@pytest.mark.parametrize(
    ("cuts", "route"),
    [
        ({"fraud": 0.03}, "escalate"),
        ({"fraud": 0.031}, "accept"),
        ({"contract": 0.0}, "accept"),
        ({"unlisted": 0.004}, "escalate"),
        ({"unlisted": 0.006}, "accept"),
    ],
)
def test_guess_escalates_if_another_class_has_a_chance_that_reaches_its_cut(cuts, route):
    assessment = classified(rivals={"fraud": 0.03, "memo": 0.015})  # That leaves 0.005 for the unlisted.
    expected = ("accept", "contract", "supply", ()) if route == "accept" else (route, UNKNOWN, UNKNOWN, RARE)
    assert outcome(assessment, replace(THRESHOLDS, cuts=cuts)) == expected


def test_rare_class_is_the_reason_only_for_an_input_that_would_be_accepted():
    thresholds = replace(THRESHOLDS, cuts={"fraud": 0.01})
    assert outcome(classified(0.5, rivals={"fraud": 0.4}), thresholds)[3] == ("low_confidence",)


@pytest.mark.parametrize("spans", [SPANS, ()], ids=["spans", "no spans"])
def test_parse_has_to_clear_a_certified_threshold(spans):
    assert outcome(Assessment(confidence=0.9, spans=spans))[0] == "accept"
    assert outcome(Assessment(confidence=0.1, spans=spans))[0] == "escalate"
    assert outcome(Assessment(confidence=0.9, spans=spans), Thresholds(None))[0] == "escalate"


def test_classifier_decision_has_the_documented_json_form():
    assert decide("a.pdf", classified(0.994, 0.61), THRESHOLDS).to_dict() == {
        "id": "a.pdf",
        "route": "accept",
        "label": "contract",
        "sublabel": "unknown",
        "confidence": 0.994,
        "guess": {"label": "contract", "sublabel": "supply", "sublabel_confidence": 0.61},
        "reasons": ["sublabel_low_confidence"],
    }


def test_tagger_decision_has_the_documented_json_form():
    decision = decide("7", Assessment(confidence=0.71, spans=SPANS), THRESHOLDS)
    assert json.loads(json.dumps(decision.to_dict())) == {
        "id": "7",
        "route": "escalate",
        "confidence": 0.71,
        "reasons": ["low_confidence"],
        "spans": [{"label": "street", "start": 4, "end": 13, "text": "N Main St"}],
    }
