"""A workspace's files survive a kill and a full disk, and follow the installed code."""

import errno
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from own_data import messages, write_csv
from sortgate import SortgateError
from sortgate.project import workspace
from sortgate.project.tasks import init, upgrade
from sortgate.project.tools import git
from sortgate.project.workspace import run_stage

FILES = {"params.yaml": "ours", "data/claims/.gitignore": "/*", "dvc.yaml": "ours too"}
WORKSPACE = Path("ws")
GIT = {"vcs": "git", "commit_id": "abc"}


def killed_at(step):
    """Just before that rename or call of git. It forks, as a new Python for each step would take a minute."""
    steps = itertools.count()

    def watch(event, _):
        if event in ("os.rename", "subprocess.Popen") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def create():
        sys.addaudithook(watch)
        workspace.create(WORKSPACE, FILES, "Start")

    (process := multiprocessing.get_context("fork").Process(target=create)).start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


@pytest.mark.parametrize("inside_a_repository", [False, True])
def test_whenever_it_is_killed_a_second_run_ends_with_one_clean_commit(inside_a_repository, monkeypatch):
    home, step, killed = Path.cwd(), 0, True
    while killed:
        (home / str(step) / WORKSPACE).mkdir(parents=True)
        monkeypatch.chdir(home / str(step))
        (WORKSPACE / "notes.md").write_text("mine")
        if inside_a_repository:
            git("init")
        killed, step = killed_at(step), step + 1
        workspace.recover(WORKSPACE)
        if not (WORKSPACE / "params.yaml").exists():
            assert {path.name for path in WORKSPACE.iterdir() if path.suffix != ".partial"} == {"notes.md"}
            workspace.create(WORKSPACE, FILES, "Start")
        assert git("log", "--format=%s", folder=WORKSPACE) == "Start"
        assert git("status", "--short", folder=WORKSPACE) == "?? notes.md"
    assert step > 12


def test_init_starts_again_after_a_kill():
    assert killed_at(11)
    assert (WORKSPACE / "dvc.yaml").exists()
    init(WORKSPACE, str(write_csv(Path("claims.csv"), messages(60))), None, None, {})
    assert "claims" in git("show", "HEAD:params.yaml", folder=WORKSPACE)
    assert git("status", "--short", folder=WORKSPACE) == ""


@pytest.mark.parametrize("name", ["params.yaml", "dvc.lock"])
def test_what_the_user_did_after_the_kill_is_kept(name):
    assert killed_at(11)
    (WORKSPACE / name).write_text("mine")
    workspace.recover(WORKSPACE)
    assert ((WORKSPACE / name).read_text(), (WORKSPACE / "dvc.yaml").exists()) == ("mine", True)


def test_a_full_disk_leaves_the_files_as_they_were(monkeypatch):
    def write_half(path, content):
        path.write_text("ha")
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("params.yaml").write_text("mine")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(SortgateError, match="No space left"), workspace.written(Path(), FILES):
        pass
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"params.yaml": "mine"}


def test_a_replaced_file_keeps_its_link_and_its_mode():
    Path("shared.yaml").touch(0o600)
    Path("params.yaml").symlink_to("shared.yaml")
    with workspace.written(Path(), FILES):
        assert (Path("shared.yaml").read_text(), Path("shared.yaml").stat().st_mode & 0o777) == (
            "ours",
            0o600,
        )


@pytest.mark.parametrize(
    ("origin", "default"),
    [
        ({"url": "https://me:token@example.com/sg", "vcs_info": GIT}, "'git+https://example.com/sg@abc'"),
        ({"url": "file:///home/me/sg", "vcs_info": GIT}, "''"),
        ({"url": "https://example.com/sg.whl", "archive_info": {}}, "''"),
        (None, "''"),
    ],
)
def test_the_job_installs_the_same_commit_if_it_can_reach_it_and_holds_no_login(monkeypatch, origin, default):
    installed = SimpleNamespace(read_text=lambda name: origin and json.dumps(origin))
    monkeypatch.setattr(workspace.metadata, "distribution", lambda name: installed)
    job = YAML(typ="safe").load(workspace.render_workflow())["jobs"]["check"]
    assert job["env"]["SORTGATE_SOURCE"] == f"${{{{ vars.SORTGATE_SOURCE || {default} }}}}"


def test_each_task_is_an_artifact_and_an_edited_workflow_is_kept():
    table = str(write_csv(Path("claims.csv"), messages(60)))
    init(Path("ws"), table, None, None, {})
    assert "sortgate check" in Path("ws", workspace.WORKFLOW).read_text()
    Path("ws", workspace.WORKFLOW).write_text("mine")
    init(Path("ws"), table, "null", None, {})
    artifacts = YAML(typ="safe").load(Path("ws/dvc.yaml"))["artifacts"]
    assert artifacts == {
        name: {"type": "model", "path": f"data/{name}/bundle"} for name in ("claims", "null")
    }
    assert upgrade(Path("ws")) == []
    assert Path("ws", workspace.WORKFLOW).read_text() == "mine"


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
    (package / "train/classify/baseline.py").write_text("# A new release.")
    stale = upgrade(Path())
    assert "code/classify/baseline" in stale
    assert not {"code/classify/dataset", "code/tag/baseline"} & set(stale)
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
