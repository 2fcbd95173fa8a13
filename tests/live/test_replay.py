"""The real router, log, stages and trials, with an encoder that needs no download."""

import json

import pytest
from sortgate.live.replay.run import replay
from sortgate.live.replay.stream import read_stream

from bundles import make_addresses
from installs import use_scratch_encoder
from own_data import messages, write_csv
from sortgate.inputs import Columns
from sortgate.live import learn
from sortgate.live.replay import page
from sortgate.task import load_tasks


@pytest.fixture(autouse=True)
def scratch_encoder(monkeypatch):
    pin_snapshot = learn.pin_snapshot

    def pin(home, snapshot):
        pin_snapshot(home, snapshot)
        use_scratch_encoder(home.workspace, max_steps=20)
        return load_tasks()[home.task]

    monkeypatch.setattr(learn, "pin_snapshot", pin)


def test_gate_takes_over_and_a_new_teacher_raises_the_alarm_and_is_learnt(tmp_path):
    rows = [row | {"llm": row["label" if n < 1500 else "sublabel"]} for n, row in enumerate(messages(3600))]
    stream = read_stream(write_csv(tmp_path / "past.csv", rows), Columns(), "llm", "label", print)
    result = replay(stream, 0.1)
    figures, turns = result.figures(), [c for c in result.history if c.state in ("serving", "alarm")]

    assert [turn.state for turn in turns] == ["serving", "alarm", "serving"]
    assert turns[0].row < 1500 < turns[1].row
    assert all(step.called for step in result.steps[turns[1].row : turns[2].row])
    assert not any(step.differed for step in (*result.steps[:1500], *result.steps[turns[2].row :]))
    assert figures["saved"] == sum(step.differed is not None for step in result.steps) / 3600
    assert figures["final_coverage"] == sum(step.accepted for step in result.steps[-1000:]) / 1000 > 0.5
    assert figures["teacher_accuracy"] == 1500 / 3600 < figures["accuracy"]
    assert "&lt;b&gt;" in page.render(result, "<b>")


def test_tagger_is_learnt_too(tmp_path):
    path = tmp_path / "past.jsonl"
    rows = [{"text": row.text, "llm": [*map(vars, row.spans)]} for row in make_addresses(1400, 4)]
    path.write_text("\n".join(map(json.dumps, rows)))
    figures = replay(read_stream(path, Columns(), "llm", None, print), 0.1).figures()
    assert (figures["versions"], figures["disagreement"]) == (1, 0)
