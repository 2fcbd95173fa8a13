"""`fit` with the live recipe: nothing certifies, and the rows that were drawn at random validate."""

import json
import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from transformers import PreTrainedTokenizerFast

from bundles import make_rows
from imports import run_without
from own_data import messages, write_csv
from projects import STAGES, pinned
from sortgate import load
from sortgate.certify.outcomes import assess_rows
from sortgate.data.fetch import digest
from sortgate.data.readers import read_rows
from sortgate.data.rows import AUDITED, TRAIN_ONLY, Row
from sortgate.errors import SortgateError
from sortgate.runtime.bundle import open_bundle, read_certificate
from sortgate.runtime.encoder import Embeddings, Graph
from sortgate.runtime.files import read_json
from sortgate.task import load_tasks
from sortgate.train.classify.settings import ClassifierParams
from sortgate.train.fit import fit
from toy import foreign


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SORTGATE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def make_params(tokenizer, tmp_path_factory):
    """The default recipe, on a small random encoder that is pinned in a folder."""

    def make(architecture="bert", epochs=0, **sections):
        folder = tmp_path_factory.mktemp("encoder")
        foreign(architecture, tokenizer.backend.get_vocab_size()).save_pretrained(folder)
        special = {"mask_token": "[MASK]", "unk_token": "[UNK]"}
        PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend, **special).save_pretrained(folder)
        section = {
            "kind": "classify",
            "sources": {"log": {"path": "never-read.parquet"}},
            "dataset": {
                "columns": {"label": "label"},
                "split": {"train": 1, "validation": 0, "certification": 0, "test": 0},
            },
            "encoder": {"pin": {"path": str(folder), "sha256": digest(folder)}, "layers": 2},
            "inputs": {"window_tokens": 16, "overlap_tokens": 4},
            "baseline": {"learner": "ridge", "min_rows": 1, "characters": 500, "class_names": True},
            "finetune": {"probe": True, "epochs": epochs},
            "calibrate": {"confidence": "margin", "nearest_percentile": 1, "cascade_confidence": None},
        }
        return ClassifierParams.model_validate(section | sections)

    return make


@pytest.fixture
def params(make_params):
    return make_params()


def rows_of(labels):
    rng = random.Random(0)
    texts = (f"{label} " + " ".join(f"word{rng.randrange(50)}" for _ in range(6)) for label in labels)
    return [Row(id=str(i), text=text, label=labels[i], split=AUDITED) for i, text in enumerate(texts)]


def assessments(bundle, rows, embeddings=None):
    opened = open_bundle(bundle, embeddings=embeddings)
    return assess_rows(opened.model, rows, None)


def guesses(bundle, rows):
    opened = open_bundle(bundle)
    return [assessment.guess.label for assessment in assess_rows(opened.model, rows, opened.calibration)]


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


def test_held_out_rows_do_not_flatter_a_model_of_random_labels_that_repeat(params, tmp_path):
    rng = random.Random(0)
    rows = [replace(row, label=rng.choice("ab"), sublabel=None, group="") for row in make_rows(200, seed=1)]
    copies = [replace(row, id=f"again-{row.id}", text=row.text.upper()) for row in rows]
    held_out = fit(rows + copies, params, tmp_path / "bundle").held_out
    assert np.mean([outcome.correct for outcome in held_out]) < 0.62
    assert np.mean([outcome.assessment.confidence for outcome in held_out]) < 0.62


def test_each_text_is_embedded_once_over_fits_and_predictions(params, tmp_path, monkeypatch):
    rows, fresh, memo = make_rows(80, seed=1), make_rows(10, seed=2), Embeddings()
    first = fit(rows, params, tmp_path / "first", embeddings=memo).bundle
    expected = assessments(first, fresh)
    assert assessments(first, fresh, memo) == expected

    run, embedded = Graph.run, []
    monkeypatch.setattr(Graph, "run", lambda graph, new: embedded.extend(new) or run(graph, new))
    second = fit(rows + fresh, params, tmp_path / "second", embeddings=memo).bundle
    assert assessments(first, fresh, memo) == expected
    assert embedded == []
    assert digest(first / "model.onnx") == digest(second / "model.onnx")


def test_memo_of_another_encoder_changes_nothing(params, tmp_path):
    rows, memo = make_rows(60, seed=1), Embeddings()
    shallow = params.model_copy(update={"encoder": params.encoder.model_copy(update={"layers": 1})})
    fit(rows, shallow, tmp_path / "shallow", embeddings=memo)
    shared, alone = fit(rows, params, tmp_path / "a", embeddings=memo), fit(rows, params, tmp_path / "b")
    assert digest(shared.bundle) == digest(alone.bundle)


def test_decision_does_not_depend_on_the_batch(params, tmp_path):
    bundle, fresh = fit(make_rows(80, seed=1), params, tmp_path / "bundle").bundle, make_rows(30, seed=2)
    fresh += [replace(row, text=row.text[:20]) for row in fresh]
    opened = open_bundle(bundle)
    together = assess_rows(opened.model, fresh, None)
    assert {assessment.read.windows for assessment in together} == {1, 2}
    assert together == [assess_rows(opened.model, [row], None)[0] for row in fresh]


def test_damaged_or_unwritable_cache_gives_the_same_bundle(params, tmp_path, monkeypatch):
    rows = make_rows(40, seed=1)
    expected = digest(fit(rows, params, tmp_path / "bundle").bundle)
    [graph] = Path(os.environ["SORTGATE_CACHE"]).rglob("*.onnx")
    graph.write_bytes(graph.read_bytes()[:-1])
    assert digest(fit(rows, params, tmp_path / "bundle").bundle) == expected
    monkeypatch.setenv("SORTGATE_CACHE", str(graph))
    assert digest(fit(rows, params, tmp_path / "bundle").bundle) == expected


@pytest.mark.parametrize(
    "changes", [{"architecture": "roberta"}, {"epochs": 1}, {"graph": {"try_int8": False}}], ids=str
)
def test_other_recipes_on_a_pin_learn_too(make_params, tmp_path, changes):
    bundle, fresh = fit(make_rows(80, 1), make_params(**changes), tmp_path / "b").bundle, make_rows(20, 2)
    assert guesses(bundle, fresh) == [row.label for row in fresh]


WITHOUT_TORCH = """
from pathlib import Path
from sortgate.data.rows import Row
from sortgate.train.classify.settings import ClassifierParams
from sortgate.task import load_tasks
from sortgate.train.fit import fit

rows = [Row(id=str(i), text=f"invoice{{i % 2}} word{{i}}", label=str(i % 2)) for i in range(40)]
print(len(fit(rows, ClassifierParams.model_validate_json({params!r}), Path({bundle!r})).held_out))
"""


@pytest.mark.parametrize(
    ("changes", "said"),
    [({}, "40"), ({"epochs": 1}, "sortgate[train]"), ({"architecture": "roberta"}, "is not a BERT")],
    ids=str,
)
def test_without_pytorch_a_frozen_bert_trains_and_other_recipes_name_the_extra(
    make_params, tmp_path, changes, said
):
    script = WITHOUT_TORCH.format(params=make_params(**changes).model_dump_json(), bundle=str(tmp_path / "b"))
    result = run_without(("torch", "transformers", "accelerate", "sentencepiece", "dvc"), script)
    assert said in (result.stdout or result.stderr).splitlines()[-1], result.stderr


ALL_STAGES = """
import runpy
names = "sources dataset tokenizer baseline pretrain finetune graph calibrate sweep export report"
for stage in names.split():
    sys.argv = [stage, "t"]
    runpy.run_path(f"{stages}/{{stage}}.py", run_name="__main__")
"""


def test_without_pytorch_the_stages_give_the_bundle_that_fit_does(make_params, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(Path("rows.csv"), messages(200))
    split = {"train": 0.7, "validation": 0, "certification": 0.2, "test": 0.1}
    dataset = {"columns": {"label": "label", "sublabel": "sublabel"}, "split": split}
    params = make_params(sources={"data": pinned("rows.csv")}, dataset=dataset)
    Path("params.yaml").write_text(json.dumps({"tasks": {"t": params.model_dump(mode="json")}}))
    result = run_without(("torch", "transformers"), ALL_STAGES.format(stages=STAGES))
    assert result.returncode == 0, result.stderr

    params = load_tasks()["t"].params
    rows = read_rows({"data": Path("data/t/sources/data")}, params.dataset)
    assert digest(fit(rows, params, Path("bundle"), name="t").bundle) == digest(Path("data/t/bundle"))
    assert read_json(Path("metrics/t.json"))["t"]["parity_max_diff"] is None


def test_few_rows_stop_bare_numbers_and_another_language_in_the_same_alphabet(make_params, tmp_path):
    params = make_params(calibrate={"ood_percentile": 0, "novelty_percentile": 0, "escalate_short": True})
    rows = [
        Row(id=str(i), text=f"{row['text']} 100 250", label=row["label"], split=AUDITED)
        for i, row in enumerate(messages(120))
    ]
    fit(rows[:100], params, tmp_path / "bundle")
    strangers = ["100 250 100 250 100 250 100 250 100 250 100 250 100 250 100 250"]
    strangers += ["necesito que me devuelvan el dinero de la factura de este mes, por favor"]
    found = load(tmp_path / "bundle").predict([*strangers, *(row.text for row in rows[100:])])
    stopped = ["out_of_distribution" in each.reasons for each in found]
    assert all(stopped[:2])
    assert sum(stopped[2:]) <= 2


def test_sixty_rows_give_a_bundle_that_escalates_everything(make_params, tmp_path):
    rows = [replace(row, split=None) for row in rows_of(["invoice", "letter"] * 30)]
    split = {"train": 0.7, "validation": 0, "certification": 0.22, "test": 0.08}
    fit(rows, make_params(dataset={"columns": {"label": "label"}, "split": split}), tmp_path / "bundle")
    assert "Label " in read_certificate(tmp_path / "bundle").answer.failure
    decisions = load(tmp_path / "bundle").predict([row.text for row in rows])
    assert {decision.route for decision in decisions} == {"escalate"}
