"""`upgrade` and `stage`: what happens to a workspace when the installed code changes."""

import shutil
import sys
from pathlib import Path

import pytest

from own_data import messages, write_csv
from sortgate import SortgateError
from sortgate.project import workspace
from sortgate.project.tasks import init, upgrade
from sortgate.project.workspace import run_stage


@pytest.fixture
def package(monkeypatch):
    """A workspace in the current folder, made by a copy of the package that a test may edit."""
    copy = shutil.copytree(workspace._PACKAGE, Path("package").absolute())
    monkeypatch.setattr(workspace, "_PACKAGE", copy)
    monkeypatch.setattr(sys, "argv", [])
    init(Path(), str(write_csv(Path("claims.csv"), messages(60))), None, None, {})
    return copy


def test_only_the_stages_that_run_the_changed_code_go_stale(package):
    assert upgrade(Path()) == []
    (package / "kinds/classify/baseline.py").write_text("# A new release.")
    assert upgrade(Path()) == ["code/classify/baseline"]
    assert upgrade(Path()) == []


def test_a_stage_refuses_code_that_the_workspace_has_not_adopted(package):
    (package / "data/fetch.py").write_text("# A new release.")
    with pytest.raises(SortgateError, match="sortgate upgrade"):
        run_stage("sources", "claims")


def test_a_stage_runs_the_installed_script(package):
    shutil.copytree(".", "data/claims/sources/data", ignore=lambda _, names: set(names) - {"claims.csv"})
    run_stage("dataset", "claims")
    assert Path("data/claims/manifest.json").is_file()


@pytest.mark.parametrize(
    ("stage", "task", "message"), [("train", "claims", "it has: sources"), ("sweep", "mail", "yaml: claims")]
)
def test_a_wrong_name_is_given_the_right_ones(package, stage, task, message):
    with pytest.raises(SortgateError, match=message):
        run_stage(stage, task)


def test_upgrade_names_a_section_that_dvc_would_miss(package):
    file = Path("params.yaml")
    file.write_text(file.read_text().replace("tokenizer: {}", ""))
    with pytest.raises(SortgateError, match=r"lacks tasks\.claims\.tokenizer"):
        upgrade(Path())


def test_upgrade_leaves_another_project_s_pipeline_alone():
    Path("dvc.yaml").write_text("stages: {}")
    with pytest.raises(SortgateError, match="sortgate init"):
        upgrade(Path())
    assert Path("dvc.yaml").read_text() == "stages: {}"
