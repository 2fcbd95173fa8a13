"""The real router, log and training, with an encoder that needs no download."""

import json

import pytest

from bundles import make_addresses
from own_data import messages, write_csv
from sortgate.inputs import Columns
from sortgate.live import recipe, replay_page
from sortgate.live.replay import read_stream, replay

pytestmark = pytest.mark.usefixtures("tiny_encoder")


def stream_of(folder, rows):
    return read_stream(write_csv(folder / "past.csv", rows), Columns(), "llm", "label", print)


def test_gate_takes_over_and_a_new_teacher_is_learnt(tmp_path):
    rows = [row | {"llm": row["label" if n < 800 else "sublabel"]} for n, row in enumerate(messages(2400))]
    result = replay(stream_of(tmp_path, rows), 0.2, seed=1)  # Seed 0 audits the first changed answer.
    figures = result.figures()

    assert not any(step.differed for step in (*result.steps[:800], *result.steps[1600:]))
    assert figures["saved"] == sum(step.differed is not None for step in result.steps) / 2400
    assert figures["disagreement_of_all"] == sum(bool(step.differed) for step in result.steps) / 2400
    assert 0 < figures["disagreement_of_all"] < 0.2
    assert figures["final_coverage"] == sum(step.accepted for step in result.steps[-1000:]) / 1000 > 0.5
    assert figures["missed"]["billing"] == 0 < figures["missed"]["fire"]
    assert figures["teacher_accuracy"] == 800 / 2400 < figures["accuracy"]
    assert "&lt;b&gt;" in replay_page.render(result, "<b>")


def test_table_is_predicted_with_its_certificate(tmp_path):
    result = replay(
        stream_of(tmp_path, [row | {"llm": row["label"]} for row in messages(1000)]), 0.1, as_table=True
    )
    assert (result.certificate.allowed, result.figures()["disagreement"]) == (100, 0)
    assert result.figures()["saved"] > 0.55


@pytest.mark.parametrize("as_table", [False, True])
def test_tagger_is_learnt_too(tmp_path, monkeypatch, as_table):
    monkeypatch.setattr(recipe, "_FINETUNING_STEPS", 10)
    path = tmp_path / "past.jsonl"
    rows = [{"text": row.text, "llm": [*map(vars, row.spans)]} for row in make_addresses(400, 4)]
    path.write_text("\n".join(map(json.dumps, rows)))
    figures = replay(read_stream(path, Columns(), "llm", None, print), 0.2, as_table=as_table).figures()
    assert figures["disagreement"] == 0
    assert figures["saved"] > 0.1
