"""An empty log never takes the place of one that held requests, unless the user says so."""

import shutil
import subprocess
from pathlib import Path

import pytest

from lives import configure, feed, make_task
from sortgate import Router, SortgateError


def git(*arguments):
    subprocess.run(["git", *arguments], check=True, capture_output=True)


@pytest.fixture
def routed(cli, monkeypatch):
    Path("classes.yaml").write_text("invoice: A bill\nletter: Anything else\n")
    cli("init", "inbox", "--classes", "classes.yaml", "--teacher", "none")
    monkeypatch.chdir("inbox")
    assert cli("route", stdin="Dear Ann").code == 0


def test_log_that_git_cleaned_away_is_missed_until_the_user_starts_afresh(cli, routed):
    git("clean", "-xdf")
    for _ in range(2):
        assert "Was it deleted?" in cli("route", stdin="Dear Ann").err
    with pytest.raises(SortgateError, match="sortgate log start"):
        Router(".")
    assert cli("log", "start").code == 0
    assert cli("route", stdin="Dear Ann").decisions[0]["request_id"] == 1
    assert "Nothing was changed" in cli("log", "start").err
    git("clean", "-xdf")
    assert cli("status").code == 1


def test_fresh_clone_starts_with_no_step(cli, routed, monkeypatch):
    git("clone", ".", "../clone")
    monkeypatch.chdir("../clone")
    assert cli("route", stdin="Dear Ann").code == 0


def test_new_task_in_the_place_of_a_deleted_one_starts_empty(cli, routed):
    shutil.rmtree("live")
    cli("init", ".", "--classes", "../classes.yaml", "--teacher", "none")
    assert cli("status").code == 0


@pytest.mark.parametrize("has_note", [True, False])
def test_changed_setting_says_how_to_move_the_log(cli, postgresql, has_note):
    feed(task := make_task(Path.cwd()), ["a letter"])
    cli("log", "export", "log.parquet")
    if not has_note:
        task.last_log.delete()
    configure(Path.cwd(), log=postgresql)
    assert f"the requests so far went to {task.folder / 'log.sqlite'}" in cli("status").err
    cli("log", "import", "log.parquet")
    assert cli("status", "--json").json["requests"] == 1


def test_log_that_never_held_a_request_may_be_changed(cli, postgresql):
    make_task(Path.cwd())
    assert cli("status").code == 0
    configure(Path.cwd(), log=postgresql)
    assert cli("status").code == 0


def test_log_that_another_process_fills_while_it_is_opened_is_not_taken_for_deleted(cli, routed, monkeypatch):
    emptiness = iter([True])
    monkeypatch.setattr("sortgate.live.log.Log.is_empty", lambda _: next(emptiness, False))
    assert cli("route", stdin="Dear Bob").code == 0
