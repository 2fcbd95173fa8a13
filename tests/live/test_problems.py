"""Each problem shows in `status`, /ready, /metrics and the page, and goes once its advice is followed."""

import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from lives import Coin, configure, deployment, feed, make_task, truth
from sortgate import Router, SortgateError
from sortgate.live import leases, lifecycle
from sortgate.live.learn import learn
from sortgate.live.status import read_status
from sortgate.live.task import open_task
from sortgate.web.overview import read_task_list
from sortgate.web.route import create_workspace_app
from sortgate.web.tasks import WatchedTasks
from teachers import completion, failure, route, truthful
from web.loopback import until

LETTERS = [f"letter {number}" for number in range(1100)]


def problems(task):
    return [(problem.kind, problem.urgent) for problem in read_status(task).problems]


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr("sortgate.web.route.STATUS_SECONDS", 0)
    monkeypatch.setattr("sortgate.live.maintenance._ROUND_SECONDS", 0.05)
    with ExitStack() as stack:
        yield lambda folder: stack.enter_context(
            TestClient(create_workspace_app(open_task(folder)), base_url="http://127.0.0.1:8000")
        )


@pytest.fixture
def pass_time(monkeypatch):
    def pass_time(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return pass_time


def test_wrong_key_shows_in_all_four_places_until_a_call_succeeds(cli, server, serve, database):
    task = make_task(Path.cwd(), model="m", log=database)
    client, server.reply = serve(task.workspace), lambda _: failure(401, "Incorrect API key provided.")
    client.post("/route", json={"texts": ["a letter"]})

    status, listed = cli("status"), cli("status", "--json").json["problems"]
    assert (status.code, listed[0]["kind"]) == (1, "teacher_setup")
    assert "Incorrect API key provided." in status.out
    ready = client.get("/ready")
    assert (ready.status_code, "Incorrect" in ready.text) == (200, False)
    assert [each["advice"] for each in ready.json()["problems"]] == [each["advice"] for each in listed]
    assert 'sortgate_problem{kind="teacher_setup"} 1.0\n' in client.get("/metrics").text
    with closing(WatchedTasks(task.workspace)) as tasks:
        assert read_task_list(tasks)[0].problems == [f"{p['detail']} {p['advice']}" for p in listed]

    server.reply = truthful
    client.post("/route", json={"texts": ["a letter"]})
    assert cli("status").code == 0
    assert "sortgate_urgent_problems 0.0\n" in client.get("/metrics").text


@pytest.mark.parametrize(
    ("reply", "kind"), [(completion("No idea."), "answers_invalid"), (failure(503), "teacher_failing")]
)
def test_several_inputs_in_a_row_with_no_answer_are_urgent_and_one_is_not(tmp_path, server, reply, kind):
    task, server.reply = make_task(tmp_path, model="m", teacher={"retries": 0}), lambda _: reply
    route(task, LETTERS[0])
    assert not any(urgent for _, urgent in problems(task))
    route(task, *LETTERS[1:6])
    assert problems(task)[0] == (kind, True)


@pytest.mark.parametrize("cap", [{"daily_calls": 2}, {"daily_usd": 0.025}])
def test_cap_is_a_problem_until_it_is_raised(tmp_path, cap):
    task = make_task(tmp_path, model="python:lives:truth", teacher={"prices": {"per_call": 0.01}} | cap)
    route(task, LETTERS[0])
    assert problems(task) == []
    route(task, *LETTERS[1:4])
    assert problems(task) == [("cap_reached", True)]
    route(task := configure(tmp_path, teacher=dict.fromkeys(cap, 100)), LETTERS[4])
    assert problems(task) == []


def test_audits_that_are_not_handed_back_are_urgent_once_they_stop_the_gate(served, easy, pass_time):
    with Router(served) as router:
        router.coin = Coin(audits=True)
        audits = router.route(easy[:3])
        assert problems(served) == []
        pass_time(1000)
        assert problems(served) == [("answers_owed", False)]
        with lifecycle.changing(served) as (_, now):
            now.account(0.05).answers = 700
        assert problems(served) == [("answers_owed", True)]
        for audit, text in zip(audits, easy, strict=False):
            router.hand_back(audit.request_id, truth(text))
    assert problems(served) == []


def test_training_is_overdue_only_if_traffic_goes_on_without_it(tmp_path, pass_time):
    feed(task := make_task(tmp_path), LETTERS[:400])
    pass_time(7 * 86_400)
    assert problems(task) == []
    feed(task, LETTERS[400:401])
    assert problems(task) == [("training_overdue", True)]
    leases.Holder(task.log, f"{leases.ROUTER} 1").take(settings=task.settings_digest, learns=True)
    assert problems(task) == []


def test_failed_training_is_a_problem_until_one_ends_well(tmp_path):
    feed(task := make_task(tmp_path, learn={"preset": "unheard-of"}), LETTERS[:200])
    with pytest.raises(SortgateError, match=r"learn\.preset"):
        learn(task)
    assert problems(task) == [("training_failed", True)]
    assert "same answer" in learn(configure(tmp_path, learn={"preset": None}))
    assert problems(task) == []


@pytest.mark.parametrize("file", ["model.onnx", "certificate.json"])
def test_damaged_bundle_is_a_problem_until_it_is_copied_again(served, bundle, file):
    assert problems(served) == []
    (served.folder / "versions/1" / file).write_text("{}")
    assert problems(served) == [("bundle_unavailable", True)]
    shutil.copy(bundle / file, served.folder / "versions/1")
    assert problems(served) == []


def test_replica_without_the_bundle_stands_aside_only_for_one_that_has_it(served, serve, tmp_path):
    shutil.rmtree(Path(shutil.copytree(served.workspace, tmp_path / "far"), "live/t/versions"))
    for file in tmp_path.glob("far/live/t/log.sqlite*"):
        file.unlink()
    (tmp_path / "far/live/t/log.sqlite").symlink_to(served.folder / "log.sqlite")
    far = serve(tmp_path / "far")
    until(lambda: problems(served) == [("bundle_unavailable", True)])
    assert far.get("/ready").status_code == 200

    near = serve(served.workspace)
    until(lambda: far.get("/ready").status_code == 503)
    assert near.get("/ready").status_code == 200

    late = configure(served.workspace, learn={"store": "shared"})
    assert ("not_published", False) in problems(late)
    learn(late)
    until(lambda: far.get("/ready").status_code == 200)
    assert deployment(served).serving.location.startswith(str(served.workspace / "shared"))


def test_server_with_older_settings_is_listed_and_stays_ready(tmp_path, serve):
    task = make_task(tmp_path)
    client = serve(tmp_path)
    with (task.folder / "live.yaml").open("a") as file:
        file.write("# A comment changes nothing.\n")
    assert client.get("/ready").json() == {"status": "ready", "problems": []}
    until(lambda: problems(configure(tmp_path, audit_rate=0.5)) == [("settings_outdated", False)])
    ready = client.get("/ready")
    assert (ready.status_code, ready.json()["problems"][0]["kind"]) == (200, "settings_outdated")


def test_alarm_is_urgent(served):
    with lifecycle.changing(served) as (connection, now):
        lifecycle.raise_alarm(connection, now, now.monitor_name(served))
    assert problems(served) == [("alarm", True)]
