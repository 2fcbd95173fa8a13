"""A workspace's files survive a kill and a full disk."""

import errno
import itertools
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import pytest

from own_data import messages, write_csv
from sortgate import SortgateError
from sortgate.project import workspace
from sortgate.project.tasks import init
from sortgate.project.tools import git

FILES = {"params.yaml": "ours", "data/claims/.gitignore": "/*", "dvc.yaml": "ours too"}
WORKSPACE = Path("ws")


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
