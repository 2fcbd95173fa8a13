"""`fit` with the live recipe: nothing certifies, and the rows that were drawn at random validate."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from bundles import make_rows
from sortgate.data.rows import AUDITED, TRAIN_ONLY, Row
from sortgate.errors import SortgateError
from sortgate.runtime.bundle import open_bundle
from sortgate.train.classify.settings import ClassifierParams
from sortgate.train.fit import fit


@pytest.fixture(scope="module")
def params():
    return ClassifierParams.model_validate(
        {
            "kind": "classify",
            "sources": {"log": {"path": "never-read.parquet"}},
            "dataset": {
                "columns": {"label": "label"},
                "split": {"train": 1, "validation": 0, "certification": 0, "test": 0},
            },
            "encoder": {"layers": 1, "width": 32},
            "inputs": {"window_tokens": 32, "overlap_tokens": 4},
            "baseline": {"c_values": [0.25], "opening_weights": [0.7], "min_rows": 1, "class_names": True},
            "finetune": {"probe": True, "epochs": 0},
        }
    )


def rows_of(labels):
    rng = random.Random(0)
    texts = (f"{label} " + " ".join(f"word{rng.randrange(50)}" for _ in range(6)) for label in labels)
    return [Row(id=str(i), text=text, label=labels[i], split=AUDITED) for i, text in enumerate(texts)]


def guesses(bundle, rows):
    opened = open_bundle(bundle)
    scores = opened.model.score([row.document for row in rows], opened.calibration)
    return [assessment.guess.label for assessment in opened.model.assess(scores, opened.calibration)]


def test_only_random_rows_are_held_out_and_nothing_but_the_bundle_is_left(
    params, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    audited = [replace(row, split=AUDITED) for row in make_rows(60, seed=1)]
    escalated = [replace(row, split=TRAIN_ONLY) for row in make_rows(60, seed=2)]
    fitted = fit(audited + escalated, params, Path("models/first"))

    assert {outcome.id for outcome in fitted.held_out} == {row.id for row in audited}
    assert all(outcome.correct and outcome.assessment.rivals for outcome in fitted.held_out)
    fresh = make_rows(20, seed=3)
    assert guesses(fitted.bundle, fresh) == [row.label for row in fresh]
    assert [path.name for path in tmp_path.iterdir()] == ["models"]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "labels",
    [[f"class{i % 77}" for i in range(100)], ["rare"] * 2 + ["common"] * 98, ["rare"] + ["common"] * 99],
    ids=["77 classes", "two rare rows", "one rare row"],
)
def test_a_hundred_rows_are_enough_however_they_are_spread(params, tmp_path, labels):
    rows = rows_of(labels)
    repeats = [replace(row, id=f"again-{row.id}") for row in rows[-30:]]
    fitted = fit(rows + repeats, params, tmp_path / "bundle")
    assert len(fitted.held_out) == len(rows)
    assert guesses(fitted.bundle, rows[-10:]) == labels[-10:]


def test_rows_that_a_model_picked_cannot_validate(params, tmp_path):
    rows = [replace(row, split=TRAIN_ONLY) for row in make_rows(40, seed=1)]
    with pytest.raises(SortgateError, match="No row can validate"):
        fit(rows, params, tmp_path / "bundle")


def test_a_folder_that_is_no_bundle_is_left_alone(params, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SortgateError, match="is not a bundle"):
        fit(make_rows(40, seed=1), params, tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
