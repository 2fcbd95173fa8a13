from pathlib import Path

import pytest

from sortgate.errors import SortgateError
from sortgate.task import load_tasks, run

REPOSITORY = Path(__file__).parents[1]
TASK = """
    kind: classify
    sources: {main: {path: claims.csv}}
    dataset: {columns: {label: label}}
    encoder: {layers: 1, width: 32}
    finetune: {epochs: 2, learning_rate: 5e-05}
"""
PARAMS = f"epochs: null\ntasks:\n  claims:{TASK}  letters:{TASK}"

MAILROOM_ML = """
tasks:
  mailroom:
    kind: classify
    sources:
      corpus:
        hub: Lucius-Morningstar/mailroom-finetune
        revision: 19720ceb4e29bc3134a88507aa57cdfac7a64a1b
        files: [parquet/default/*, parquet/ground_truth/*]
    dataset:
      columns: {text: doc_text, title: title, label: expected, sublabel: expected_subclass}
    encoder:
      pin: {hub: answerdotai/ModernBERT-base, revision: 8949b909ec900327062f0ebf497f51aef5e6f0c8}
    inputs: {window_tokens: 8192, overlap_tokens: 512, max_windows: null}
    finetune:
      epochs: 4
      batch_size: 4
      accumulation: 8
      learning_rate: 2e-5
      head_learning_rate: 1e-3
      label_smoothing: 0.05
      sublabel_smoothing: 0
      class_weights: sqrt
      logit_adjustment: 1.0
      selection: {metric: subclass_f1, type_f1_tolerance: 0.005, max_ece: 0.05}
    calibrate: {fuse: false, min_agreement: 0.6, min_margin: 0.1, prior_shifts: [-1, -0.5, 0, 0.5]}
    report:
      gates:
        accuracy: {min: 0.89}
        ece: {max: 0.05}
        sublabel_macro_f1_contract: {min: 0.20}
        sublabel_macro_f1_correspondence: {min: 0.25}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        Path("params.yaml").write_text(content)
        return load_tasks()

    return load


def test_the_repository_s_own_params_are_valid():
    assert "licenses" in load_tasks(REPOSITORY / "params.yaml")


def test_mailroom_ml_recipe_is_expressible(load):
    params = load(MAILROOM_ML)["mailroom"].params
    assert (params.inputs.window_tokens, params.inputs.max_windows) == (8192, None)
    assert (params.finetune.accumulation, params.finetune.learning_rate) == (8, 2e-5)


@pytest.mark.parametrize(("override", "epochs"), [("null", 2), ("4", 4)])
def test_top_level_epochs_overrides_fine_tuning_in_every_task_and_nothing_else(load, override, epochs):
    tasks = load(PARAMS.replace("epochs: null", f"epochs: {override}"))
    found = [
        (t.params.finetune.epochs, t.params.finetune.learning_rate, t.params.pretrain.epochs)
        for t in tasks.values()
    ]
    assert found == [(epochs, 5e-5, 1)] * 2


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("epochs: null", "epoch: 4", 'epoch: no such key. Did you mean "epochs"'),
        ("finetune", "fintune", 'tasks.claims.fintune: no such key. Did you mean "finetune"'),
        ("learning_rate", "lerning_rate", 'finetune.lerning_rate: no such key. Did you mean "learning_rate"'),
        ("claims.csv", "claims.csv, sha265: x", 'sources.main.sha265: no such key. Did you mean "sha256"'),
        ("epochs: 2", "risk_budget: 0.05", "finetune.risk_budget: this key belongs in another section"),
        ("columns: {label: label}", "reader: licenses, options: {min_word: 3}", 'Did you mean "min_words"'),
        ("columns: {label: label}", "reader: licences", "none of: table, .*licenses"),
        ("classify", "clasify", "set tasks.claims.kind to one of: classify"),
        ("epochs: 2", "epochs: 0", "tasks.claims: finetune.epochs may be 0 only with finetune.probe"),
        ("epochs: null", "epochs: 0", "epochs: .*greater than 0"),
        ("{label: label}", "{label: label}, split: {train: 0.6}", "add up to 1.05"),
        ("{label: label}", "{}", "needs dataset.columns.label"),
        ("layers: 1, width: 32", "layers: 1", "give a pin, or the layers and width"),
        ("claims:", "my claims:", "my claims"),
        ("epochs: 2", "epochs: 2, epochs: 3", "duplicate key"),
        ("width: 32}", "width: 32", "params.yaml cannot be read"),
    ],
)
def test_mistake_is_an_error_that_says_where(load, right, wrong, message):
    with pytest.raises(SortgateError, match=message):
        load(PARAMS.replace(right, wrong))


def test_stage_gets_the_task_that_it_names(load, monkeypatch):
    load(PARAMS)
    monkeypatch.setattr("sys.argv", ["stage", "letters"])
    tasks = []
    run(tasks.append)
    assert [(task.name, task.paths.bundle) for task in tasks] == [("letters", Path("data/letters/bundle"))]


def test_stage_does_not_start_while_any_task_has_a_mistake(load, monkeypatch):
    Path("params.yaml").write_text(f"{PARAMS}    sweep: {{risk: 0.05}}\n")
    monkeypatch.setattr("sys.argv", ["stage", "claims"])
    with pytest.raises(SystemExit, match=r"(?s)^error: .*tasks.letters.sweep.risk"):
        run(pytest.fail)
