from pathlib import Path

import gto.api
import pytest

from sortgate.project import runs
from sortgate.project.runs import Run
from sortgate.project.tools import git

AWKWARD = ["my models", "modèles", "模型", "a/.hidden", "-x", "v1..2", "a.lock/b", "c++", "a@b#c"]


@pytest.fixture
def enter(monkeypatch):
    """Go to a folder of a repository, and get its one commit."""
    root = Path.cwd()
    git("init")
    git("config", "user.name", "A User")
    git("config", "user.email", "user@example.com")
    git("commit", "--allow-empty", "--message", "Start")
    monkeypatch.setattr(runs.time, "sleep", lambda _: None)

    def enter(folder):
        (root / folder).mkdir(parents=True)
        monkeypatch.chdir(root / folder)
        return Run("HEAD", git("rev-parse", "HEAD"))

    return enter


@pytest.mark.parametrize("folder", [*AWKWARD, "ml/claims_v1.2"])
def test_git_and_gto_take_the_tags_of_any_folder(enter, folder, tmp_path):
    run = enter(folder)
    for tag, commit in runs.plan_tags("claims", run).items():
        runs.create_tag(tag, commit, "Promote")
    name = runs.artifact("claims").replace("=", ":")
    assert gto.api.find_versions_in_stage(str(tmp_path), name, "prod")[0].version == "v1.0.0"
    assert runs.in_production("claims").commit == run.commit
    assert (name != f"{folder}:claims") == bool(runs.fetching_advice("claims", tag)) == (folder in AWKWARD)


def test_folders_that_differ_only_in_what_a_tag_cannot_hold_keep_their_own_models(enter):
    folders = ["a b", "a+b", "a-b", "á b", "模型", "资料"]
    assert len({enter(folder) and runs.artifact("claims") for folder in folders}) == len(folders)


def test_tags_that_an_earlier_version_made_still_count(enter):
    run = enter("modèles")
    for tag in ("modèles=claims@v1.0.0", "modèles=claims#prod#1"):
        runs.create_tag(tag, run.commit, "Promote")
    assert runs.in_production("claims").name == "modèles=claims@v1.0.0"
    assert list(runs.plan_tags("claims", run)) == [f"{runs.artifact('claims')}#prod#2"]
