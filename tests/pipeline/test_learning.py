"""From class names alone to a tagged gate in service, through the wheel and real DVC runs."""

import json

import pytest

from installs import use_scratch_encoder
from own_data import TOPICS, messages, write_csv

pytestmark = [pytest.mark.pipeline, pytest.mark.xdist_group("learning")]

CLASSES = "billing:\n  invoice: A bill\n  refund: Money back\nclaim: [fire, water]\n"
TEACHER = f"""
def teach(text):
    return next(pair for pair, words in {TOPICS}.items() if set(words.split()) & set(text.split()))
"""
KILLED = """
import os, runpy, sortgate.live.record as record
record.{function} = lambda *_: os._exit(9)
runpy.run_module("sortgate", run_name="__main__")
"""


@pytest.fixture(scope="module")
def steps(full, home):
    """What each step printed, and the status after it."""
    cwd, rows, seen = home / "inbox", messages(1500), {}
    (home / "classes.yaml").write_text(CLASSES)
    start = "init inbox --classes classes.yaml --teacher python:llm:teach --risk-budget 0.1"
    full.run("sortgate", *start.split(), cwd=home)
    (cwd / "llm.py").write_text(TEACHER)
    for number in range(3):
        write_csv(cwd / f"{number}.csv", rows[500 * number : 500 * (number + 1)])

    def step(name, *command, succeeds=True):
        said = full.run(*command, cwd=cwd, succeeds=succeeds)
        status = full.run("sortgate", "status", "--json", cwd=cwd).stdout
        seen[name] = said.stdout, json.loads(status)

    step("early", "sortgate", "learn")
    step("first", "sortgate", "route", "0.csv")
    step("offline", "sortgate", "learn", succeeds=False)  # The encoder cannot be fetched.
    use_scratch_encoder(cwd)
    step("learn", "sortgate", "learn")
    step("trial", "sortgate", "route", "1.csv")
    step("killed", "python", "-c", KILLED.format(function="tag_in_production"), "learn", succeeds=False)
    settings = cwd / "live/inbox/live.yaml"
    settings.write_text(settings.read_text().replace("growth: ", "growth: 9"))
    step("tagged", "sortgate", "route", "2.csv", "--learn")
    step("stopped", "sortgate", "stop")
    step("back", "sortgate", "rollback", "1")
    return seen


def test_learn_says_why_it_does_nothing(steps):
    assert "has 0 new answers" in steps["early"][0]


def test_failed_training_spends_no_trial(steps):
    assert steps["offline"][1]["versions"] == []
    assert "Trial 1 takes" in steps["learn"][0]


def test_version_serves_only_after_its_trial(steps):
    assert [steps[name][1]["version"] for name in ("first", "learn", "trial")] == [None, None, 1]


def test_gate_gives_the_teachers_answers_in_the_order_of_the_input(steps):
    answers = [json.loads(line) for line in steps["tagged"][0].splitlines()]
    assert [(a["label"], a["sublabel"]) for a in answers] == [*TOPICS] * 125
    assert sum(answer["source"] == "gate" for answer in answers) > 400


def test_kill_before_the_tag_leaves_the_gate_in_service_and_the_next_learn_tags_it(steps, full, home):
    [killed], [tagged] = (steps[name][1]["versions"] for name in ("killed", "tagged"))
    assert (killed["state"], killed["tag"], tagged["tag"]) == ("serving", None, "inbox@v1.0.0")
    assert full.run("git", "tag", cwd=home / "inbox").stdout.split() == ["inbox#prod#1", "inbox@v1.0.0"]


def test_tagged_commit_reproduces_the_bundle_that_serves_and_holds_no_text(steps, full, home):
    cwd = home / "inbox"
    full.run("sortgate", "check", cwd=cwd)
    assert "trial 1" in full.run("sortgate", "inspect", "data/inbox/bundle", cwd=cwd).stdout.lower()
    built, served = (
        full.predict(cwd / bundle, cwd / "2.csv") for bundle in ("data/inbox/bundle", "live/inbox/versions/1")
    )
    assert built == served
    full.run("git", "grep", "--fixed-strings", messages(1)[0]["text"], "HEAD", cwd=cwd, succeeds=False)


def test_stop_is_undone_by_rollback(steps):
    assert [steps[name][1]["state"] for name in ("stopped", "back")] == ["gate_stopped", "serving"]
