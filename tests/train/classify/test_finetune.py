"""The default recipe's stages, in this process, with a small random encoder in place of a pretrained one."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import sortgate
from own_data import messages, write_csv
from projects import pinned, run_stage
from sortgate.certify.outcomes import read_outcomes
from sortgate.runtime.files import read_json

STAGES = ["sources", "dataset", "tokenizer", "baseline", "pretrain", "finetune"]
ENDING = ["graph", "calibrate", "sweep", "export", "report"]
DATA = Path("data/t")


def build(rows, stages, validation=0, **finetune):
    write_csv(Path("rows.csv"), rows)
    task = {
        "kind": "classify",
        "sources": {"data": pinned("rows.csv")},
        "dataset": {
            "columns": {"label": "label", "sublabel": "sublabel"},
            "split": {
                "train": 0.7 - validation,
                "validation": validation,
                "certification": 0.22,
                "test": 0.08,
            },
        },
        "encoder": {"layers": 1, "width": 32},
        "baseline": {
            "c_values": [1],
            "characters": 500,
            "opening_words": 0,
            "class_names": True,
            "min_rows": 1,
        },
        "finetune": {"probe": True, "epochs": 0, "precision": "fp32"} | finetune,
        "calibrate": {"nearest_percentile": 1, "escalate_short": True, "cascade_confidence": None},
        "sweep": {"risk_budget": "auto", "sublabel_risk_budget": "auto"},
    }
    Path("params.yaml").write_text(json.dumps({"tasks": {"t": task}}))
    for stage in stages:
        run_stage(stage)
    return [epoch["epoch"] for epoch in read_json(DATA / "finetune/curve.json") if epoch["selected"]]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_few_rows_are_cross_validated_into_a_bundle_that_answers_and_guards():
    rows = [*messages(360), {"text": "nothing like the rest", "label": "", "sublabel": ""}]
    assert build(rows, STAGES + ENDING) == [0]
    splits = read_json(DATA / "manifest.json")["splits"]
    assert len(read_outcomes(DATA / "calibrate/model/validation.parquet")) == splits["train"]["groups"]
    assert (splits["validation"]["rows"], read_json(Path("metrics/t.json"))["t"]["risk_budget"]) == (0, 0.05)

    gate, new = sortgate.load(DATA / "bundle"), messages(400)[360:]
    decisions = gate.predict([row["text"] for row in new])
    assert np.mean([d.label == row["label"] for d, row in zip(decisions, new, strict=True)]) > 0.8
    assert [d.confidence for d in decisions[:5]] == [
        gate.predict([row["text"]])[0].confidence for row in new[:5]
    ]
    assert "out_of_distribution" in gate.predict(["refund"])[0].reasons

    (DATA / "bundle/neighbours.npz").unlink()
    with pytest.raises(sortgate.SortgateError, match=r"neighbours\.npz is missing"):
        sortgate.load(DATA / "bundle")


def test_cross_validation_does_not_flatter_a_model_of_random_labels():
    rng = random.Random(0)
    build([row | {"label": rng.choice("ab")} for row in messages(360)], [*STAGES, "graph", "calibrate"])
    assert np.mean([o.correct for o in read_outcomes(DATA / "calibrate/model/validation.parquet")]) < 0.62


@pytest.mark.parametrize("validation", [0, 0.15])
@pytest.mark.parametrize("rate", [1e-9, 3e-3])
def test_fine_tuning_is_kept_only_where_it_helps(validation, rate):
    """The label is the order of two words, which neither n-grams nor a random encoder's mean can tell."""
    rng, rows = random.Random(0), []
    for row in messages(800):
        first, second = rng.sample(["north", "south"], 2)
        filler = row["text"].split()
        rows.append(
            {
                "text": f"dear {first} the {' '.join(filler[:4])} dear {second} the",
                "label": first,
                "sublabel": "",
            }
        )
    [kept] = build(rows, STAGES, validation, epochs=12, learning_rate=rate, head_learning_rate=rate)
    assert (kept > 0) == (rate > 1e-6)
    held_out = np.load(DATA / "finetune/held_out.npz")
    assert len(held_out["rows"]) == len(held_out["encoder"]) == len(held_out["nearest"])
    assert (len(held_out["rows"]) > 300) == (not validation and not kept)
