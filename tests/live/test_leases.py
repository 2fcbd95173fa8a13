"""Running a file again, or twice at once."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lives import Coin, configure, deployment, logged, make_task
from sortgate.certify.account import FIRST_DEBTS
from sortgate.cli import route as command
from sortgate.live import leases, tables
from sortgate.live.status import read_status
from teachers import failure, truthful


def write_texts(texts):
    Path("in.csv").write_text("\n".join(["text", *texts]))


def test_rows_that_a_wrong_key_failed_go_through_the_gate_and_count_once(
    cli, served, easy, server, monkeypatch
):
    monkeypatch.chdir(served.workspace)
    task = configure(served.workspace, teacher={"model": "m"})
    write_texts(easy[:200])
    with task.log.write() as connection:  # No version is in service for the first run.
        connection.execute(tables.versions.update().values(state="replaced"))
    server.reply = lambda _: failure(401, "Incorrect API key provided.")
    assert cli("route", "in.csv").code == 1
    assert [problem.kind for problem in read_status(task).problems] == ["teacher_setup", "answers_owed"]

    cli("rollback", "1")
    server.reply, server.bodies = truthful, []
    again = cli("route", "in.csv")
    status = read_status(task)
    assert (again.code, status.problems) == (0, [])
    assert sum(answer["source"] == "teacher" for answer in again.decisions) == len(server.bodies)
    assert status.answered["gate"] == 200 - len(server.bodies) > 0
    assert (status.requests, len(logged(task)), status.answered["none"]) == (320, 320, 0)
    assert status.account.answers == 100_200


def test_failed_audit_keeps_its_draw_and_is_refunded_once(cli, served, easy, server, monkeypatch):
    monkeypatch.chdir(served.workspace)
    task, coin = configure(served.workspace, teacher={"model": "m"}), Coin(audits=True)
    monkeypatch.setattr("sortgate.live.router.random.Random.random", lambda _: coin.random())
    write_texts(easy[:3])
    server.reply = lambda _: failure(401, "Incorrect API key provided.")
    first = cli("route", "in.csv").decisions
    assert [answer["reasons"] for answer in first] == [["audit", "teacher_failed"]] * 3

    server.reply, coin.audits = truthful, False
    again = cli("route", "in.csv").decisions
    assert [(a["request_id"], a["source"]) for a in again] == [(a["request_id"], "teacher") for a in first]
    assert deployment(task).account(0.05).debts[-1] == pytest.approx(FIRST_DEBTS[-1])


def test_second_run_of_a_file_waits_for_the_first_and_pays_nothing(tmp_path, database, server, monkeypatch):
    monkeypatch.chdir(make_task(tmp_path, model="m", log=database).workspace)
    write_texts(f"letter {number}" for number in range(30))
    is_waiting = threading.Event()
    monkeypatch.setattr(command, "_say_waiting", lambda _: is_waiting.set())
    server.reply = lambda text: is_waiting.wait(30) and truthful(text)
    with ThreadPoolExecutor(2) as pool:
        outputs = [tmp_path / "one.jsonl", tmp_path / "other.jsonl"]
        list(pool.map(lambda output: command.route([Path("in.csv")], output), outputs))
    assert len(server.bodies) == 30
    assert outputs[0].read_text() == outputs[1].read_text()


def test_lease_of_another_machine_holds_until_it_lapses(tmp_path, database, monkeypatch):
    log = make_task(tmp_path, log=database).log
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "far")
        assert leases.Holder(log, "files 1").take() is None
    assert leases.Holder(log, "files 1").take().process.endswith(" on far")
    assert leases.Holder(log, "files 2").take() is None
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert leases.Holder(log, "files 1").take() is None
