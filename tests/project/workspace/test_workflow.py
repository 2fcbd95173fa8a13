"""What a workspace holds for pull requests and the model registry."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from own_data import messages, write_csv
from sortgate.project import workspace
from sortgate.project.tasks import init, upgrade

GIT = {"vcs": "git", "commit_id": "abc"}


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
