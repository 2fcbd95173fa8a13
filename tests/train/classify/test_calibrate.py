from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from sortgate.data.rows import Row
from sortgate.runtime.classify.decode import ClassifierScores, assess, choose_subclass, needs_encoder
from sortgate.text import Reading
from sortgate.train.classify import calibrate
from sortgate.train.classify.settings import ClassifierCalibrateSettings

HEADS = {"type": {"mail": 9, "deed": 9}, "subclass.mail": {"a": 9, "b": 9}, "subclass.deed": {"a": 9, "b": 9}}
ENCODER_SKILL = {"type": 0, "subclass.mail": 2, "subclass.deed": 0}


def assess_one(scores, heads, calibration):
    return assess([scores], heads, calibration)[0]


def validation():
    """The lexical model knows a little of every head, and the encoder only the subclass of mail."""
    rng, rows, scores = np.random.default_rng(0), [], []
    for i in range(400):
        rows.append(Row(id=str(i), text="", label=("mail", "deed")[i % 2], sublabel="ab"[i // 2 % 2]))
        truth = {head: np.eye(2)[i % 2 if head == "type" else i // 2 % 2] for head in HEADS}
        encoder = {head: ENCODER_SKILL[head] * truth[head] + rng.normal(size=(1, 2)) for head in HEADS}
        lexical = {head: truth[head] + rng.normal(size=2) for head in HEADS}
        scores.append(ClassifierScores(encoder, lexical, i / 399, Reading(1, 1, 1)))
    return rows, scores


def fit(**settings):
    return calibrate.fit(SimpleNamespace(heads=HEADS), *validation(), ClassifierCalibrateSettings(**settings))


def test_the_encoder_joins_only_the_heads_that_it_helps():
    model, baseline = (side.heads for side in fit().values())
    assert model["subclass.mail"].encoder > model["subclass.mail"].lexical > 0.2
    assert [head for head in HEADS if model[head] == baseline[head]] == ["type", "subclass.deed"]


def test_without_fusion_the_encoder_answers_alone():
    assert {weights.lexical for weights in fit(fuse=False)["model"].heads.values()} == {0}


def test_the_novelty_cut_off_is_a_percentile_of_validation_or_off():
    assert fit(novelty_percentile=10)["model"].min_known_pairs == pytest.approx(0.1)
    assert fit(novelty_percentile=0)["model"].min_known_pairs is None


@pytest.mark.parametrize("least", [0, 0.8, 0.95])
def test_cascade_spares_the_encoder_and_loses_at_most_one_answer(least):
    cascade, always = (fit(cascade_confidence=value)["model"] for value in (least, None))
    assert cascade.heads["subclass.mail"].cascade.min_confidence >= least
    spared = lost = 0
    for row, scores in zip(*validation(), strict=True):
        fast, slow = (assess_one(scores, HEADS, replace(c, prior_shift=0)) for c in (cascade, always))
        for sign, calibration in ((1, always), (-1, cascade)):
            answer, _ = choose_subclass(scores, "subclass.mail", HEADS, replace(calibration, prior_shift=0))
            lost += sign * ((row.label, row.sublabel) == ("mail", answer))
        assert (slow.read is not None) == (slow.guess.label == "mail")
        spared += fast.read != slow.read
    assert 0 < spared < 200
    assert lost <= 1


def test_decision_is_the_same_whether_or_not_an_unneeded_encoder_ran():
    calibration = fit()["model"]
    for scores in validation()[1]:
        unread, full = replace(scores, encoder={}, read=None), assess_one(scores, HEADS, calibration)
        assert needs_encoder(unread, HEADS, calibration) == (full.read is not None)
        assert full.read or assess_one(unread, HEADS, calibration) == full


def test_confidence_by_margin_matches_how_often_the_type_is_right():
    (rows, scores), calibration = validation(), fit(confidence="margin")["model"]
    assessed = assess(scores, HEADS, calibration)
    right = np.array([a.guess.label == row.label for a, row in zip(assessed, rows, strict=True)])
    confidence = np.array([a.confidence for a in assessed])
    sure = confidence > np.median(confidence)
    assert calibration.heads["type"].margin_curve
    assert confidence[sure].mean() == pytest.approx(right[sure].mean(), abs=0.04)
    assert confidence[~sure].mean() == pytest.approx(right[~sure].mean(), abs=0.04)


def test_each_stage_of_a_cascade_has_a_confidence_that_matches_how_often_it_is_right():
    rng, heads = np.random.default_rng(0), {"type": HEADS["type"]}
    rows = [Row(id=str(i), text="", label=("mail", "deed")[i % 2]) for i in range(4000)]
    noisy = [[skill * np.eye(2)[i % 2] + rng.normal(size=2) for skill in (1.5, 2)] for i in range(4000)]
    scores = [ClassifierScores({"type": e[None]}, {"type": words}, 1, Reading(1, 1, 1)) for e, words in noisy]
    settings = ClassifierCalibrateSettings(confidence="margin", cascade_confidence=0.97)
    calibration = calibrate.fit(SimpleNamespace(heads=heads), rows, scores, settings)["model"]
    assessed = assess(scores, heads, calibration)
    right = np.array([a.guess.label == row.label for a, row in zip(assessed, rows, strict=True)])
    confidence, alone = np.array([a.confidence for a in assessed]), np.array([not a.read for a in assessed])
    assert 0.3 < alone.mean() < 0.7
    assert confidence[alone].min() >= 0.97
    for stage in (alone, ~alone):
        assert confidence[stage].mean() == pytest.approx(right[stage].mean(), abs=0.01)
