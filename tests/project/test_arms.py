import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from sortgate.errors import SortgateError
from sortgate.project import experiments
from sortgate.project.experiments import override, read_arms
from sortgate.project.tools import git

ROOT = Path(__file__).parents[2]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "params.yaml", tmp_path)

    def run(text, *names):
        Path("arms.yaml").write_text(text)
        return read_arms(Path("arms.yaml"), names)

    return run


def test_the_repositorys_own_arms_are_valid(read):
    assert read((ROOT / "arms.yaml").read_text())


def test_keys_may_be_dotted_or_nested_and_arms_chosen_by_name(read):
    text = "a: {epochs: 4}\nb: {tasks.licenses: {finetune: {dropout: 0.1}}}"
    assert read(text, "b") == {"b": {"tasks.licenses.finetune.dropout": 0.1}}


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("a: {epohcs: 4}", (), '(?s)the arm a .* Did you mean "epochs"'),
        ("a: {tasks.licenses.finetune.batch_size: 0}", (), "greater than 0"),
        ("a: {epochs: 4}", ("b",), 'no arm "b"'),
        ("a: {epochs: 4}\na: {epochs: 5}", (), "duplicate key"),
        ("--temp: {epochs: 4}", (), "cannot name an arm"),
        ("- epochs=4", (), "must give each arm a name"),
        ("", (), "must give each arm a name"),
    ],
)
def test_a_mistake_shows_before_anything_is_queued(read, text, names, message):
    with pytest.raises(SortgateError, match=message):
        read(text, *names)


@pytest.mark.parametrize(
    "value", [None, True, 5e-05, "4", "a,b", "it's $(x)", [0.5, 1], [r"\bex\d+\\", "é:"]]
)
def test_dvcs_parser_reads_back_the_value_that_was_written(value):
    parsed = OverridesParser.create().parse_override(override("a.b", value))
    assert (parsed.key_or_group, parsed.value(), parsed.is_sweep_override()) == ("a.b", value, False)


def test_an_arm_is_done_even_if_a_commit_was_made_while_it_ran(read, monkeypatch):
    def commit():
        git("-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "--allow-empty", "--message=x")
        return git("rev-parse", "HEAD")

    git("init")
    baseline, queued = commit(), []

    def dvc(*arguments, show=False):
        if "--queue" in arguments:
            queued.append({"name": "a", "executor": {"state": "queued"}})
        if "--run-all" in arguments:
            git("update-ref", f"refs/exps/{baseline[:2]}/{baseline[2:]}/{queued.pop()['name']}", baseline)
            commit()
        return json.dumps([{"experiments": queued}])

    monkeypatch.setattr(experiments, "dvc", dvc)
    assert [arm.state for arm in experiments.launch(read("a: {epochs: 4}"), run=True)] == ["done"]
    assert git("rev-parse", "HEAD") != baseline


def test_a_stage_in_a_copy_of_the_repository_runs_the_copys_code(tmp_path):
    for folder in ("stages", "pipeline"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "pipeline/sortgate/errors.py").write_text("raise SystemExit('the copy')")
    command = [sys.executable, "-m", "stages.sweep", "licenses"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr == "the copy\n"
