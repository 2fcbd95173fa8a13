"""`init --classes`, `route`, `status` and `log`, for a team that calls its LLM itself."""

import csv
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from bundles import make_rows
from lives import add_version, feed, make_task, put_in_service


@pytest.fixture
def workspace(cli, monkeypatch):
    Path("classes.yaml").write_text("invoice: A bill\nletter: Anything else\n")
    assert cli("init", "inbox", "--classes", "classes.yaml", "--teacher", "none").code == 0
    monkeypatch.chdir("inbox")
    Path("in.csv").write_text("id,text\na,Pay by Friday\nb,Dear Ann\nc, \n")


def hand_back(cli, labels):
    asked = {answer["id"]: answer["request_id"] for answer in cli("route", "in.csv").decisions}
    rows = "".join(f"{asked.get(name, 99)};{label}\n" for name, label in labels.items())
    Path("said.csv").write_text(f"Request_ID;Label\n{rows}")
    return cli("log", "answer", "said.csv")


def test_answers_that_are_handed_back_come_out_of_the_next_route(cli, workspace):
    assert "1 answers, and 1 invalid" in hand_back(cli, {"a": "INVOICE", "b": "poem"}).out
    assert cli("route", "in.csv", "-o", "out.csv").code == 0
    rows = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert [(row["id"], row["source"], row["label"], row["reasons"]) for row in rows] == [
        ("a", "teacher", "invoice", "no_gate"),
        ("b", "none", "unknown", "no_gate teacher_invalid"),
        ("c", "none", "unknown", "empty"),
    ]
    assert cli("status", "--json").json["answered"] == {"gate": 0, "teacher": 1, "none": 2}


def test_unknown_id_logs_nothing(cli, workspace):
    result = hand_back(cli, {"a": "invoice", "z": "letter"})
    assert (result.code, "no request 99" in result.err) == (1, True)
    assert cli("status", "--json").json["answered"]["teacher"] == 0


def test_forgotten_text_is_not_exported(cli, workspace):
    hand_back(cli, {"a": "invoice", "b": "letter"})
    cli("log", "forget", cli("route", "in.csv").decisions[0]["request_id"])
    cli("log", "export", "log.parquet")
    assert set(pq.read_table("log.parquet")["text"].to_pylist()) == {None, "Dear Ann"}


def test_route_never_writes_over_its_input(cli, workspace):
    before = Path("in.csv").read_text()
    assert cli("route", "in.csv", "-o", "in.csv").code == 1
    assert Path("in.csv").read_text() == before


def test_outside_a_workspace_the_error_says_how_to_start(cli):
    result = cli("status")
    assert (result.code, "--teacher" in result.err) == (1, True)


@pytest.fixture
def task(tmp_path, bundle):
    with make_task(tmp_path) as task:
        put_in_service(task, bundle, [row.text for row in make_rows(120, 20)])
        yield task


def test_status_states_the_claim_and_each_class(cli, task):
    feed(task, [row.text for row in make_rows(300, 4)])
    result = cli("status")
    said = " ".join(result.out.split())
    assert (result.code, "at most 5% of all answers differ" in said) == (0, True)
    assert "agreement, not accuracy" in said
    assert set(cli("status", "--json").json["missed"]) == {"contract", "invoice", "letter"}


def test_stop_holds_until_a_person_approves_and_a_version_can_be_declined(cli, task, bundle):
    assert "sortgate rollback 1" in cli("stop").out
    add_version(task, bundle)
    assert cli("decline").out == "Declined version 2.\n"
    assert (cli("approve").code, cli("status", "--json").json["state"]) == (1, "gate_stopped")
    add_version(task, bundle)
    assert cli("approve").out == "Version 3 is in service.\n"


def test_mistake_in_the_settings_does_not_keep_the_gate_from_being_stopped(cli, task):
    settings = (path := task.folder / "live.yaml").read_text()
    path.write_text(f"{settings}\nrisk_budgte: [\n")
    result = cli("stop")
    assert (result.code, "live.yaml cannot be read" in result.err) == (0, True)
    path.write_text(settings)
    assert cli("status", "--json").json["state"] == "gate_stopped"


def test_alarm_after_a_rollback_makes_status_exit_1(cli, task, bundle):
    add_version(task, bundle)
    assert (cli("rollback").code, cli("status").code) == (0, 0)
    feed(task, [row.text for row in make_rows(500, 4)], lambda _: "letter")
    assert (cli("status").code, cli("status", "--json").json["state"]) == (1, "alarm")
    assert "before the last alarm" in cli("rollback", 2).err


def test_approve_and_promote_each_name_the_other_when_mistaken_for_it(cli, task):
    assert "sortgate promote" in cli("approve").err
    assert "sortgate approve" in cli("promote", "2").err
