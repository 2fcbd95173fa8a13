import shutil
import sqlite3
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import Engine, event

import sortgate
from bundles import make_rows
from lives import SPANS, add_version, configure, make_task, truth
from sortgate.live import lifecycle
from sortgate.live.status import read_status
from sortgate.web.route import create_workspace_app
from sortgate.web.schema import MAX_TEXTS

EASY, ODD = make_rows(1, 9)[0].text, "Pay this invoice, or zebras will juggle"


@pytest.fixture
def serve(monkeypatch):
    def serve(task, **options):
        app = create_workspace_app(task, **options)
        return stack.enter_context(TestClient(app, base_url="http://127.0.0.1:8000"))

    monkeypatch.setattr("sortgate.web.route.STATUS_SECONDS", 0)
    with ExitStack() as stack:
        yield serve


def route(client, *texts):
    return client.post("/route", json={"texts": texts}).json()["answers"]


def hand_back(client, *pairs):
    return client.post("/answers", json={"answers": [{"request_id": n, "answer": a} for n, a in pairs]})


def figures(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        " ".join([sample.name.removeprefix("sortgate_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_each_text_is_answered_in_order_by_the_gate_the_teacher_or_neither(serve, gated):
    answers = route(serve(gated), *[EASY] * 70, {"text": ODD, "id": "odd"}, "")
    assert [a["id"] for a in answers] == [*map(str, range(70)), "odd", "71"]
    assert [a["request_id"] for a in answers] == [*range(121, 193)]
    assert [(a["source"], a["label"], a["version"]) for a in answers[-3:]] == [
        ("gate", "contract", 1),
        ("teacher", "invoice", 1),
        ("none", "unknown", 1),
    ]


def test_route_has_the_limits_of_predict(serve, gated):
    client = serve(gated)
    assert client.post("/route", json={"texts": [""] * (MAX_TEXTS + 1)}).status_code == 413
    assert client.post("/route", json={"texts": "a"}).status_code == 422
    assert (route(client), read_status(gated).requests) == ([], 120)


def test_predict_uses_the_version_in_service_and_logs_nothing(serve, gated):
    client, gate = serve(gated), sortgate.load(gated.folder / "versions/1")
    decisions = client.post("/predict", json={"texts": [EASY, ODD]}).json()["decisions"]
    assert decisions == [decision.to_dict() for decision in gate.predict([EASY, ODD])]
    assert read_status(gated).requests == 120

    lifecycle.stop(gated)
    refusal = client.post("/predict", json={"texts": [EASY]})
    assert (refusal.status_code, client.get("/ready").status_code) == (503, 200)
    assert refusal.json()["detail"].startswith("No version is in service (gate_stopped)")


def test_predict_has_the_pipelines_bundle_before_anything_is_routed(serve, tmp_path, untitled_bundle):
    shutil.copytree(untitled_bundle, (task := make_task(tmp_path)).pipeline_bundle)
    assert serve(task).post("/predict", json={"texts": [EASY]}).json()["decisions"][0]["route"] == "accept"


def test_version_that_does_not_open_leaves_all_to_the_teacher(serve, gated):
    for copy in gated.folder.glob("versions/*/model.onnx"):
        copy.write_bytes(b"damaged")
    client = serve(gated)
    [decision] = client.post("/predict", json={"texts": [EASY]}).json()["decisions"]
    assert (decision["reasons"], route(client, EASY)[0]["source"]) == (["bundle_unavailable"], "teacher")


def test_version_goes_into_service_with_no_restart(serve, tmp_path, untitled_bundle):
    client = serve(task := make_task(tmp_path, model="python:lives:truth", risk_budget=0.3))
    texts = [row.text for row in make_rows(600, 20)]
    assert {(a["source"], a["version"]) for a in route(client, *texts[:200])} == {("teacher", None)}
    add_version(task, untitled_bundle)
    assert ("gate", 1) in {(a["source"], a["version"]) for a in route(client, *texts[200:])}
    assert client.post("/predict", json={"texts": [EASY]}).json()["decisions"][0]["route"] == "accept"


def test_first_answer_that_is_handed_back_counts_and_an_invalid_one_is_no_guess(serve, tmp_path):
    client = serve(task := make_task(tmp_path))
    assert {answer["reasons"][-1] for answer in route(client, "a", "b", "c")} == {"ask_teacher"}
    given = (1, ["contract", "lease"]), (1, "letter"), (2, "poem"), (3, None)
    answers = hand_back(client, *given).json()["answers"]
    assert [(a["request_id"], a["sublabel"], a["source"]) for a in answers[:2]] == [
        (1, "lease", "teacher")
    ] * 2
    assert [(a["label"], a["reasons"][-1]) for a in answers[2:]] == [("unknown", "teacher_invalid")] * 2
    assert read_status(task).answered == {"gate": 0, "teacher": 1, "none": 2}


def test_spans_that_are_handed_back_are_placed_in_the_text(serve, tmp_path):
    client = serve(make_task(tmp_path, SPANS))
    [asked] = route(client, text := "7 Elm St, Dover")
    [answer] = hand_back(client, (asked["request_id"], truth(text))).json()["answers"]
    assert [(span["start"], span["end"]) for span in answer["spans"]] == [(0, 1), (2, 8), (10, 15)]


@pytest.mark.parametrize(
    ("second", "why"),
    [
        ({"request_id": 2, "answer": "letter"}, "body.answers: Request 2 was not for the teacher"),
        ({"request_id": 10**30, "answer": "letter"}, "body.answers: The log has no request"),
        ({"request_id": 1}, 'body.answers.1.answer is missing. Send {"answers"'),
    ],
)
def test_one_wrong_item_refuses_all_the_answers(serve, tmp_path, second, why):
    route(client := serve(task := make_task(tmp_path)), "a", "")
    refusal = client.post("/answers", json={"answers": [{"request_id": 1, "answer": "letter"}, second]})
    assert (refusal.status_code, read_status(task).answered["teacher"]) == (422, 0)
    assert refusal.json()["detail"].startswith(why)


def test_server_with_a_teacher_of_its_own_takes_no_answers(serve, gated):
    assert hand_back(serve(gated), (1, "letter")).status_code == 409


def test_metrics_have_the_figures_of_status(serve, gated, coin):
    client = serve(task := configure(gated.workspace, teacher={"prices": {"per_call": 0.5}}))
    route(client, EASY, EASY, ODD, "")
    coin.audits = True
    route(client, EASY)
    expected = {
        "ready": 1,
        "alarm": 0,
        "version": 1,
        "service_info teacher serving t python:lives:truth": 1,
        "inputs_total": 125,
        "answers gate": 2,
        "answers teacher": 122,
        "escalations empty": 1,
        "spent_usd_total": 61,
        "saved_calls": 2,
        "saved_by_cache": 0,
        "account_answers": 100_004,
        "account_debt": read_status(task).account.debt,
        "audits": 1,
        "disagreement": 0,
        "disagreement_high": read_status(task).disagreement.high,
        "route_seconds_count": 2,
    }
    assert figures(client).items() >= expected.items()


def test_alarm_after_a_rollback_shows_in_the_gauge(serve, gated, untitled_bundle, coin, monkeypatch):
    coin.audits = True
    monkeypatch.setattr("lives.truth", lambda _: "letter")
    add_version(gated, untitled_bundle)
    lifecycle.roll_back(gated)
    route(client := serve(gated), *(row.text for row in make_rows(20, 9)))
    found = figures(client)
    assert (found["alarm"], found["versions alarm"]) == (1, 1)
    assert not found.keys() & {"version", "risk_bound", "spent_usd_total"}


def test_one_reading_of_the_log_answers_for_a_while(serve, gated, monkeypatch):
    monkeypatch.setattr("sortgate.web.route.STATUS_SECONDS", 1000)
    before = figures(client := serve(gated))["inputs_total"]
    route(client, EASY)
    assert (before, figures(client)["inputs_total"], read_status(gated).requests) == (120, 120, 121)


def test_unusable_log_gives_503_with_the_cause_until_it_is_back(serve, tmp_path):
    def fail(cursor, *_):
        raise sqlite3.OperationalError("disk I/O error")

    route(client := serve(make_task(tmp_path)), "a")
    with ExitStack() as outage:
        event.listen(Engine, "do_execute", fail)
        outage.callback(event.remove, Engine, "do_execute", fail)
        refusals = [client.post(path, json={"texts": ["a"]}) for path in ("/route", "/predict")]
        for refusal in (*refusals, hand_back(client, (1, "letter")), client.get("/ready")):
            assert (refusal.status_code, "disk I/O error" in refusal.json()["detail"]) == (503, True)
        assert (figures(client)["ready"], "alarm" in figures(client)) == (0, False)
    assert (route(client, "a")[0]["request_id"], client.get("/ready").status_code) == (2, 200)


def test_without_a_token_a_web_page_cannot_route(serve, gated):
    def statuses(header, *values):
        return {client.post("/route", json={"texts": [ODD]}, headers={header: v}).status_code for v in values}

    client = serve(gated)
    assert statuses("origin", "https://shop.example", "null") == {403}
    assert statuses("host", "shop.example:8000", "127.0.0.1.example", "[::1") == {403}
    assert read_status(gated).requests == 120
    assert statuses("host", "LOCALHOST:8000", "[::1]:8000") == {200}
    assert client.get("/ready", headers={"host": "shop.example"}).status_code == 200


def test_token_is_needed_to_route_and_is_enough_behind_a_proxy(serve, gated):
    client = serve(gated, token="SECRET")
    assert [client.post(path, json={}).status_code for path in ("/route", "/answers")] == [401, 401]
    headers = {"authorization": "Bearer SECRET", "host": "gate.example", "origin": "https://shop.example"}
    assert client.post("/route", json={"texts": [EASY]}, headers=headers).status_code == 200


def test_openapi_describes_the_routes_and_the_answer(serve, gated):
    schema = serve(gated).get("/openapi.json").json()
    assert {"/route", "/answers", "/predict"} <= set(schema["paths"])
    assert {"source", "request_id"} <= set(schema["components"]["schemas"]["Answer"]["properties"])
