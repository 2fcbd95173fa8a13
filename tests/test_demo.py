"""The demonstration, with a tiny encoder and an LLM that answers at once."""

import pytest

from sortgate import demo


@pytest.fixture
def quick(hub_cache, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(hub_cache))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("SORTGATE_CACHE", str(hub_cache / "sortgate"))
    monkeypatch.setattr(demo, "LLM_SECONDS", 0.1)
    monkeypatch.setattr(demo, "ENOUGH_SAVED", 20)


def test_the_proxy_learns_by_itself_and_the_demo_reports_what_the_log_holds(cli, quick, monkeypatch):
    said = cli("demo", "shown").out
    monkeypatch.chdir("shown")
    [task] = cli("status", "--json").json["tasks"]
    saved, calls = task["status"]["answered"]["gate"], task["status"]["requests"]
    assert saved >= 20
    assert f"The gate answered {saved} of {calls:,} calls." in said


def test_a_demo_that_saves_nothing_fails(cli, quick, monkeypatch):
    monkeypatch.setattr(demo, "LONGEST_SECONDS", 0)
    result = cli("demo", "shown")
    assert (result.code, "No model went into service" in result.err) == (1, True)


def test_a_folder_that_is_in_use_is_left_alone(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not an empty folder" in cli("demo", ".").err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
