"""`sortgate study` in a real repository. A stand-in for DVC makes each experiment's ref."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sortgate.cli.experiments import study
from sortgate.errors import SortgateError
from sortgate.project.runs import Run
from sortgate.project.study import Measured
from sortgate.project.tools import git
from sortgate.runtime.files import read_json

ROOT = Path(__file__).parents[2]
FILE = Path("study.yaml")
STUDY = """
task: licenses
params: {finetune: {epochs: 2}}
learning_rates: [0.001, 0.002]
stage_a:
  seeds: [1, 2]
  arms:
    scratch: {control: true}
    long: {control: true, equal_compute: true}
    mlm: {params: {pretrain.objective: mlm}}
    rtd: {params: {pretrain.objective: rtd}}
stage_b: {seeds: [1], arms: {causal: {params: {pretrain.objective: clm_mlm}}}}
measures: [accuracy, ece]
rule: {any_gain: {ece: {needs: interval, worth: 0.01}}, no_regression: [accuracy]}
"""


class Lab:
    """Validation likes mlm, and the higher rate only after pre-training. Test likes what `ece` says."""

    def __init__(self):
        self.params, self.ece, self.runs_left = {}, {"mlm": 0.05, "rtd": 0.01}, 99

    def dvc(self, *arguments, show):
        if not self.runs_left:
            raise KeyboardInterrupt
        self.runs_left -= 1
        name, head = arguments[3].removeprefix("--name="), git("rev-parse", "HEAD")
        pairs = (option.partition("++")[2].split("=") for option in arguments[4:-1])
        self.params[name] = {key.removeprefix("tasks.licenses."): value for key, value in pairs}
        git("update-ref", f"refs/exps/{head[:2]}/{head[2:]}/{name}", head)

    def cached(self, run, path):
        params = self.params[run.name]
        objective = params.get("pretrain.objective", "").strip("'")
        if path.name == "curve.json":
            suits = (params["finetune.learning_rate"] == "0.002") == bool(objective)
            return json.dumps([{"selected": 1, "accuracy": 0.5 + 0.1 * suits + 0.2 * (objective == "mlm")}])
        own = {"pretrain": {"": 0, "rtd": 5}.get(objective, 3), "finetune": int(params["finetune.epochs"])}
        return json.dumps({"flops": own[path.parent.name]})

    def measure(self, run, task, names, outside):
        figures = {"accuracy": 0.9, "ece": self.ece.get(run.name.partition("-")[0], 0.1)}
        draws = {name: np.full(20, value) for name, value in figures.items()}
        return Measured({"test": draws}, {"test": dict.fromkeys(draws, 100)}, 1000)


def commit():
    git("add", "--all")
    git("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--message", "Register")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("params.yaml", "dvc.yaml", "dvc.lock"):
        shutil.copy(ROOT / name, name)
    FILE.write_text(STUDY)
    git("init")
    commit()
    lab = Lab()
    monkeypatch.setattr("sortgate.project.study.dvc", lab.dvc)
    monkeypatch.setattr(Run, "cached", lambda run, path: lab.cached(run, path))
    monkeypatch.setattr("sortgate.project.study.measure", lab.measure)
    return lab


def results(**options):
    study(FILE, **options)
    return read_json(FILE.with_suffix(".json"))


def test_interrupted_study_goes_on_and_chooses_on_validation_alone(lab, capsys):
    lab.runs_left = 5
    with pytest.raises(KeyboardInterrupt):
        study(FILE)
    Path("notes.md").write_text("An unrelated commit.")
    commit()
    lab.runs_left = 4 * 4 + 3 - 5
    found = results()
    assert (found["verdict"], found["challenger"], lab.runs_left) == ("adopt", "mlm", 0)
    assert {name: (arm["learning_rate"], arm["flops"]) for name, arm in found["arms"].items()} == {
        "scratch": (0.001, 2),
        "long": (0.001, 7),
        "mlm": (0.002, 5),
        "rtd": (0.002, 7),
        "causal": (0.002, 5),
    }
    assert [lab.params[name]["pretrain.seed"] for name in found["arms"]["mlm"]["experiments"]] == ["1", "2"]
    assert "Verdict: adopt mlm." in capsys.readouterr().out
    assert "lower is better" in FILE.with_suffix(".svg").read_text()


def test_gain_that_vanishes_at_equal_compute_is_none_and_stage_b_must_then_be_forced(lab):
    lab.ece["long"] = 0.05
    found = results()
    assert (found["verdict"], found["contests"]["scratch"]["verdict"]) == ("no gain", "adopt")
    assert "causal" not in found["arms"]
    forced = results(force_stage_b=True)
    assert (forced["verdict"], forced["arms"]["causal"]["role"]) == ("no gain", "exploratory")


def test_rule_must_be_committed_before_the_first_run(lab):
    lab.runs_left = 1
    with pytest.raises(KeyboardInterrupt):
        study(FILE)
    FILE.write_text(STUDY.replace("worth: 0.01", "worth: 0.02"))
    with pytest.raises(SortgateError, match=r"Commit study\.yaml"):
        study(FILE)
    commit()
    with pytest.raises(SortgateError, match="not pre-registered"):
        study(FILE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds: [1, 2]", "sedes: [1, 2]", 'Did you mean "seeds"'),
        ("seeds: [1, 2]", "seeds: [1, 1]", "a seed is given twice"),
        ("task: licenses", "task: licences", "for the task licences"),
        ("objective: rtd", "objective: electra", "With the arm rtd"),
        ("pretrain.objective: rtd", "finetune.label_smoothing: 0.1", "the same in every arm"),
        ("pretrain.objective: rtd", "tokenizer.vocabulary_size: 9", "the same in every arm"),
        ("pretrain.objective: rtd", "finetune.seed: 9", "sets finetune.seed itself"),
        ("    scratch: {control: true}\n", "", "a control without equal_compute"),
        ("[accuracy, ece]", "[accuracy]", "the rule names ece"),
        ("[accuracy, ece]", "[accuracy, ece, acuracy]", "no measure acuracy"),
        ("rule: {", "rule: {{", "cannot be read"),
    ],
)
def test_mistake_shows_before_the_first_run(lab, old, new, message):
    FILE.write_text(STUDY.replace(old, new))
    commit()
    with pytest.raises(SortgateError, match=message):
        study(FILE)
    assert not lab.params
