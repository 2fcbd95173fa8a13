"""From class names alone to a gate in service with no torch, and on through DVC, from the wheel."""

import json

import pytest

from installs import install
from own_data import TOPICS, messages, write_csv

pytestmark = [pytest.mark.pipeline, pytest.mark.xdist_group("learning")]

CLASSES = "billing:\n  invoice: A bill\n  refund: Money back\nclaim: [fire, water]\n"
TEACHER = f"""
def teach(text):
    return next(pair for pair, words in {TOPICS}.items() if set(words.split()) & set(text.split()))
"""


@pytest.fixture(scope="module")
def steps(wheel, full, home, hub_cache):
    """What each step printed, and the status after it."""
    cwd, rows, seen = home / "inbox", messages(1400), {}
    light = install(wheel, home / "light", "teacher")
    offline = ("env", f"HF_HUB_CACHE={hub_cache}", "HF_HUB_OFFLINE=1")
    (home / "classes.yaml").write_text(CLASSES)
    start = "init inbox --classes classes.yaml --teacher python:llm:teach --risk-budget 0.2"
    light.run("sortgate", *start.split(), cwd=home)
    (cwd / "llm.py").write_text(TEACHER)
    write_csv(cwd / "table.csv", rows[:800])
    write_csv(cwd / "traffic.csv", rows[800:])

    def step(name, environment, command):
        seen[name] = environment.run(*offline, *command.split(), cwd=cwd)

    light.run("python", "-c", "from importlib.util import find_spec; assert not find_spec('torch')", cwd=cwd)
    step("table", light, "sortgate route table.csv --learn")
    step("traffic", light, "sortgate route traffic.csv")
    step("learn", light, "sortgate learn")
    step("untouched", light, "git status --short --untracked-files=no")
    step("pin", light, "sortgate log pin")
    params = (cwd / "params.yaml").read_text()  # With the same recipe, DVC would give the model in service.
    (cwd / "params.yaml").write_text(params.replace("min_rows: 1", "min_rows: 2"))
    step("repro", full, "dvc repro")
    step("add", full, "git add --all -- . :!table.csv :!traffic.csv")
    step("commit", full, "git commit --message Train")
    step("promote", full, "sortgate promote HEAD")
    step("status", light, "sortgate status --json")
    return seen


def answers(step):
    return [json.loads(line) for line in step.stdout.splitlines()]


def test_table_is_labelled_in_its_own_order_and_the_run_says_what_it_does(steps):
    assert [(a["label"], a["sublabel"]) for a in answers(steps["table"])] == [*TOPICS] * 200
    assert sum(answer["source"] == "gate" for answer in answers(steps["table"])) > 450
    for words in ('column "text"', "at most 800 calls", "Round 1", "at most 160 of these 800", "claim 400"):
        assert words in steps["table"].stderr


def test_the_tables_model_serves_live_traffic_once_the_account_has_credit(steps):
    reasons = [answer["reasons"] for answer in answers(steps["traffic"])]
    assert reasons.count(["no_credit"]) >= 150
    assert reasons.count([]) > 200


def test_learning_edits_no_tracked_file(steps):
    assert steps["learn"].stdout.startswith("Version 2 is in service")
    assert steps["untouched"].stdout == ""


def test_pinned_log_is_trained_by_dvc_and_promoted_and_git_holds_no_text(steps, full, home):
    assert json.loads(steps["status"].stdout)["version"] == 3
    text = messages(1)[0]["text"]
    full.run("git", "grep", "--fixed-strings", text, "HEAD", cwd=home / "inbox", succeeds=False)
