from dataclasses import replace

import pytest

from sortgate.certify.outcomes import score_rows
from sortgate.certify.scorecard import evaluate
from sortgate.runtime.gate import Gate
from sortgate.runtime.tag.decode import Parse
from sortgate.text import Document
from sortgate.train.export import check_parity
from sortgate.train.tag import calibrate, measures
from sortgate.train.tag.settings import TaggerCalibrateSettings


@pytest.fixture
def gate(tagger):
    return Gate(tagger.model_bundle)


def test_encoder_baseline_and_their_fusion_all_learn(tagger):
    evaluation = evaluate(tagger.test, tagger.model_bundle, tagger.baseline_bundle)
    assert tagger.curve[-1]["accuracy"] == 1
    assert evaluation.model.correct.all()
    assert evaluation.baseline.correct.all()
    assert 0.9 < evaluation.model.confidence.mean() < 1
    assert "All 40 test rows are right" in measures.details(evaluation, quote=True).warnings[0]


def test_the_graph_matches_pytorch(tagger):
    sequences = tagger.model.sequences([row.document for row in tagger.test])
    parity = check_parity(tagger.network, tagger.model.graph, sequences)
    assert set(parity["per_output"]) == {"emissions", "transitions"}


def test_offsets_index_the_callers_string(gate):
    text = "\ufeff  send\u00a0１２\t red  ﬁgs\r\n"
    [decision] = gate.predict([text])
    assert [(s.label, text[s.start : s.end]) for s in decision.spans] == [
        ("amount", "１２"),
        ("item", "red  ﬁgs"),
    ]


@pytest.mark.parametrize(
    ("text", "reason"),
    [(" \u200b", "empty"), ("12 figs " * 20, "oversized"), ("x" * 10**7, "oversized")],
    ids=["blank", "many tokens", "many characters"],
)
def test_a_string_that_cannot_be_read_whole_escalates(gate, text, reason):
    [decision] = gate.predict([text])
    assert (decision.route, decision.reasons, decision.spans) == ("escalate", (reason,), ())


def test_unfamiliar_text_escalates(gate):
    assert "out_of_distribution" in gate.predict(["Ünrelated W0RDS; \ud800 [SEP] 🙂"])[0].reasons


def test_decision_does_not_depend_on_batch_mates(gate, tagger):
    documents = [row.document for row in tagger.test]
    for alone, together in zip(
        (gate.predict([d])[0] for d in documents), gate.predict(documents), strict=True
    ):
        assert alone == replace(together, confidence=pytest.approx(together.confidence, abs=1e-6))


def test_measures_count_planted_mistakes(tagger):
    """Ten rows lose their amount, so the tagger is confidently wrong on one word of each."""
    rows = [replace(row, spans=row.spans[1:]) if i < 10 else row for i, row in enumerate(tagger.test)]
    figures = measures.figures(evaluate(rows, tagger.model_bundle, tagger.baseline_bundle))
    found = {figure.name: figure.model.value for figure in figures}
    assert found["accuracy"] == found["accuracy_no_commas"] == 0.75
    assert found["span_f1"] == pytest.approx(2 * 70 / (70 + 80))
    assert found["token_confident_wrong"] == found["parse_confident_wrong"] == 1

    doubtful = replace(tagger.model_bundle.calibration, temperature=50, cascade_confidence=None)
    counts = measures.confident_wrong_counts(
        rows, score_rows(tagger.model, rows), tagger.model.labels, doubtful
    )
    assert counts["token"].sum(axis=0).tolist() == counts["parse"].sum(axis=0).tolist() == [0, 10]


def test_student_answers_what_it_is_sure_of_and_serving_decides_as_calibration_did(tagger, monkeypatch):
    model, calibration = tagger.model, tagger.model_bundle.calibration
    strange = ["figs 12 send 7", "oil", "7 7 7 today please", "12 figs " * 20, "send 5 oil" + " " * 200]
    documents = [*(row.document for row in tagger.test), *map(Document, strange)]
    everything = model.assess(model.score(documents), calibration)

    run, read = model.graph.run, []
    monkeypatch.setattr(model.graph, "run", lambda sequences: run(read.extend(sequences) or sequences))
    served = model.assess(model.score(documents, calibration), calibration)
    assert 0 < len(read) <= len(strange)
    assert [item.spans for item in served[:40]] == [row.spans for row in tagger.test]
    assert everything == [
        replace(item, confidence=pytest.approx(item.confidence, abs=1e-6)) for item in served
    ]


def test_student_that_validation_shows_to_be_wrong_never_answers(tagger):
    scores = score_rows(tagger.model, tagger.test)
    fooled = [item._replace(student=Parse((), 0.99)) for item in scores]
    sound, spoilt = (
        calibrate.fit(tagger.model, tagger.test, own, TaggerCalibrateSettings())["model"]
        for own in (scores, fooled)
    )
    assert sound.cascade_confidence == 0.9
    assert spoilt.cascade_confidence > 0.99


@pytest.mark.parametrize(("bare_rows", "guards"), [(0, ("no_spans",)), (4, ())])
def test_parse_without_spans_escalates_unless_real_rows_often_have_none(tagger, bare_rows, guards):
    rows = [replace(row, spans=()) if i < bare_rows else row for i, row in enumerate(tagger.test)]
    scores = score_rows(tagger.model, rows)
    calibration = calibrate.fit(tagger.model, rows, scores, TaggerCalibrateSettings())["model"]
    empty = scores[0]._replace(student=Parse((), 1.0), familiarity=1.0)
    assert tagger.model.assess([empty], replace(calibration, cascade_confidence=0.5))[0].guards == guards
