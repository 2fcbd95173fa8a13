"""From arms to prod and back. HEAD holds an undertrained model, and the work tree the arm `better`."""

import json
import shutil
import sys
from pathlib import Path

import gto.api
import pytest

from installs import install
from own_data import messages, write_csv
from sortgate.inputs import Columns, read
from sortgate.project.runs import find_run
from sortgate.project.study import measure
from sortgate.task import load_tasks

pytestmark = [pytest.mark.pipeline, pytest.mark.xdist_group("pipeline")]

ARMS = """
broken: {tasks.claims.sweep.risk_budget: 0.001}
crashes: {tasks.claims.sources.data.path: no-such-file.csv}
"""


class Project:
    def __init__(self, install, folder):
        self.install, self.folder = install, folder

    def __call__(self, command, succeeds=True):
        result = self.install.run(*command.split(), cwd=self.folder, succeeds=succeeds)
        return result.stdout if succeeds else result.stdout + result.stderr

    def state(self):
        listings = ("git status --porcelain", "git diff", "git diff --cached", "git show-ref --head --tags")
        return [*map(self, listings), (self.folder / "data/claims/bundle/bundle.json").read_text()]

    def decisions(self, bundle="data/claims/bundle"):
        return self(f"sortgate predict {bundle} ../fresh.csv")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new, 1))


@pytest.fixture(scope="module")
def slim(wheel, home):
    """What a pull request's job installs: no torch."""
    return install(wheel, home / "slim", "experiments")


@pytest.fixture
def project(runs, slim, home, tmp_path):
    shutil.copy(home / "claims.csv", tmp_path)
    write_csv(tmp_path / "fresh.csv", messages(440)[400:], text="Body")
    return Project(slim, Path(shutil.copytree(home / "one", tmp_path / "one", symlinks=True)))


def test_the_whole_story(project, full, tmp_path):
    run = Project(full, project.folder)
    better = run.decisions()
    run("git stash")
    run("dvc checkout")
    baseline = run.decisions()
    assert baseline != better

    (run.folder / "arms.yaml").write_text(ARMS)
    table = [line.split()[:4] for line in run("sortgate arms", succeeds=False).splitlines()]
    assert ["broken", "done", "claims", "FAIL"] in table
    assert ["crashes", "failed"] in table

    compared = json.loads(run("sortgate compare HEAD better broken --format json"))
    first, second = ({d["figure"]: d["verdict"] for d in c["differences"]} for c in compared["comparisons"])
    assert compared["comparisons"][0]["params"] == {"epochs": [None, 4]}
    assert "better" in first.values()
    assert second["coverage"] == "worse"
    assert compared["ranking"]["claims"][::2] == ["better", "broken"]

    before = run.state()
    refusal = run("sortgate promote broken", succeeds=False)
    assert "It fails: claims certificate" in refusal
    assert run.state() == before

    undo = run("sortgate promote better").splitlines()[-1].partition(":")[2]
    assert (run.decisions(), run("git status --porcelain")) == (better, "?? arms.yaml\n")
    assert gto.api.find_versions_in_stage(str(run.folder), "claims", "prod")[0].version == "v1.0.0"

    run(f"dvc remote add --default --local shared {tmp_path / 'remote'}")
    run("dvc push")
    run("git clone . ../clone")
    clone = Project(full, tmp_path / "clone")
    clone(f"dvc remote add --default --local shared {tmp_path / 'remote'}")
    clone("sortgate check")
    clone("dvc artifacts get . claims --stage prod --out from-registry")
    clone("dvc pull")
    assert clone.decisions() == clone.decisions("from-registry") == better

    run(undo)
    run("dvc artifacts get . claims --stage prod --out from-registry")
    assert run.decisions() == run.decisions("from-registry") == baseline
    assert "tagged claims#prod#3." in run("sortgate rollback claims@v1.0.0")
    assert run.decisions() == better


def test_an_arm_is_promoted_straight_from_the_work_tree_and_other_files_are_left_alone(project):
    (project.folder / "notes.md").write_text("staged")
    project("git add notes.md")
    project("sortgate promote better")
    assert project("git status --porcelain") == "A  notes.md\n"
    assert "epochs: 4" in project("git show claims@v1.0.0:params.yaml")
    assert "in prod already" in project("sortgate promote better", succeeds=False)


def test_promotion_overwrites_neither_an_edit_nor_newer_code(project):
    project.edit("params.yaml", "batch_size: 16", "batch_size: 8")
    before = project.state()
    assert "uncommitted edits to params.yaml" in project("sortgate promote better", succeeds=False)
    assert project.state() == before

    project("git restore --staged --worktree .")
    (project.folder / "code/classify/finetune").write_text("newer")
    project("git commit --all --message Upgrade")
    assert "HEAD has changed code/classify/finetune" in project("sortgate promote better", succeeds=False)


def test_a_commit_that_a_hook_refuses_leaves_everything_as_it_was(project):
    project("git stash")
    hook = project.folder / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho not today >&2; exit 1")
    hook.chmod(0o755)
    before = project.state()
    assert "not today" in project("sortgate promote better", succeeds=False)
    assert project.state() == before


def test_an_arm_with_a_stale_lock_is_refused(project):
    project.edit("params.yaml", "batch_size: 16", "batch_size: 8")
    project("git commit --all --message Stale")
    refusal = project("sortgate promote HEAD", succeeds=False)
    assert "the param tasks.claims.finetune changed" in refusal


def test_a_smoke_run_goes_to_prod_neither_by_promotion_nor_by_rollback(project):
    """Even one that is a good model: only the lock's word for it is changed."""
    for name in ("params.yaml", "dvc.lock", "dvc.lock"):
        project.edit(name, "smoke: false", "smoke: true")
    project("git commit --all --message Smoke")
    assert "It fails: claims full run" in project("sortgate promote HEAD", succeeds=False)
    assert "is a smoke run" in project("sortgate rollback HEAD", succeeds=False)
    assert project("git tag") == ""


def test_a_study_measures_an_experiment_as_its_report_did(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    task, names = load_tasks()["claims"], ["accuracy", "ece", "coverage"]
    fresh = list(read(Path("../fresh.csv"), Columns(text="Body", label="label")))
    for run in map(find_run, ("HEAD", "better")):
        found = measure(run, task, names, {"fresh": fresh})
        expected = [run.metrics("claims")[name] for name in names]
        assert [found.draws["test"][name][0] for name in names] == pytest.approx(expected, abs=1e-4)
        assert 0 < found.rows["fresh"]["accuracy"] <= len(fresh)


def test_an_arm_may_not_loosen_a_quality_check(project):
    project("git stash")
    project.edit("params.yaml", "gates: {}", "gates: {accuracy: {min: 0.99}}")
    project("dvc commit --force report@claims")
    project("git commit --all --message Gate")
    project("git checkout -b arm")
    project("git checkout stash -- .")
    project("git commit --message Arm")
    project("git checkout -")
    assert "claims checks kept" in project("sortgate promote arm", succeeds=False)


def test_a_pull_request_that_changes_epochs_without_reproducing_fails_with_the_command(project, tmp_path):
    project("git commit --all --message Longer")
    project("git clone . ../request")
    request = Project(project.install, tmp_path / "request")
    summary = request("sortgate check --base HEAD~")
    assert "all passed" in summary
    assert {"epochs", "claims.accuracy"} <= set(summary.split())

    request.edit("params.yaml", "epochs: 4", "epochs: 5")
    failure = request("sortgate check", succeeds=False)
    assert "the param epochs changed. Run `dvc repro report@claims`" in failure

    request.edit("params.yaml", "credit: ''", 'credit: "<b> | ![x](y)"')
    assert r"\<b\> \| !\[x\](y)" in request("sortgate check --base HEAD", succeeds=False)


def test_check_sees_edited_metrics_changed_code_and_a_partial_run(project):
    project.edit("metrics/claims.json", '"risk_budget"', '"edited": 1, "risk_budget"')
    (project.folder / "code/classify/sweep").write_text("newer")
    project.edit(
        "dvc.lock",
        "path: data/claims/bundle\n      hash: md5\n      md5: ",
        "path: data/claims/bundle\n      hash: md5\n      md5: 0",
    )
    failure = project("sortgate check", succeeds=False)
    assert "metrics/claims.json changed" in failure
    assert "code/classify/sweep changed" in failure
    assert "report ran on an older data/claims/bundle" in failure


def test_compare_and_promote_judge_on_the_new_rows_of_a_labelled_file(project, tmp_path):
    write_csv(tmp_path / "mixed.csv", messages(500)[390:], text="Body")
    [found] = json.loads(project("sortgate compare HEAD better --data ../mixed.csv --format json"))[
        "comparisons"
    ]
    accuracy = found["differences"][0]
    assert (found["rows"], accuracy["b"]["value"] > accuracy["a"]["value"]) == (100, True)
    assert "have seen every row" in project(
        "sortgate compare HEAD better --data ../claims.csv", succeeds=False
    )

    other = {"claim": "billing", "billing": "claim"}
    write_csv(tmp_path / "odd.csv", [r | {"label": other[r["label"]]} for r in messages(900)], text="Body")
    refusal = project("sortgate promote better --data ../odd.csv", succeeds=False)
    assert "odd.csv rows" in refusal
    assert "It fails: claims accuracy" in refusal


def test_a_promotion_that_is_killed_at_each_step_is_finished_by_running_it_again(project):
    better = project.decisions()
    project("git stash")
    project("dvc checkout")
    # It kills git's parent as each of these refs is written: the branch, the version, and prod.
    hook = project.folder / ".git/hooks/reference-transaction"
    hook.parent.mkdir(exist_ok=True)
    kill = f"{sys.executable} -c 'import psutil, sys; psutil.Process(int(sys.argv[1])).parent().kill()' $PPID"
    hook.write_text(f'#!/bin/sh\nif [ $1 = committed ] && grep -qE "refs/(heads|tags)"; then {kill}; fi\n')
    hook.chmod(0o755)
    for _ in range(3):
        assert "error" not in project("sortgate promote better", succeeds=False)
    assert project("git tag").split() == ["claims#prod#1", "claims@v1.0.0"]
    assert "holds another. Run `dvc checkout`" in project("sortgate check", succeeds=False)

    assert "only the checkout was left" in project("sortgate promote better")
    assert (project.decisions(), project("git status --porcelain")) == (better, "")
    project("sortgate check")
    assert "in prod already" in project("sortgate promote better", succeeds=False)
