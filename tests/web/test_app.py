import json

import pytest
from fastapi.testclient import TestClient

import sortgate
from bundles import build_tag_bundle, make_rows
from sortgate.web.app import create_app
from sortgate.web.schema import MAX_TEXTS

ROW = make_rows(1, 9, titles=True)[0]
JSON = {"content-type": "application/json"}


@pytest.fixture
def client(bundle):
    return TestClient(create_app(sortgate.load(bundle)))


def test_strings_and_objects_get_the_decisions_of_the_python_api(client, bundle):
    texts = [ROW.text, {"text": ROW.text, "title": ROW.title, "id": 7}, "", "half a pair \ud83d"]
    documents = [ROW.text, sortgate.Document(ROW.text, ROW.title, "7"), *texts[2:]]
    response = client.post("/predict", content=json.dumps({"texts": texts}), headers=JSON)
    assert response.json() == {"decisions": [d.to_dict() for d in sortgate.load(bundle).predict(documents)]}
    assert client.get("/ready").status_code == 200


def test_tagger_answers_with_spans(tmp_path):
    client = TestClient(create_app(sortgate.load(build_tag_bundle(tmp_path / "bundle"))))
    address, empty = client.post("/predict", json={"texts": ["7 Elm St, Dover", ""]}).json()["decisions"]
    assert ([span["text"] for span in address["spans"]], empty["spans"]) == (["7", "Elm St", "Dover"], [])


def test_broken_bundle_escalates_everything_and_is_alive_but_not_ready(tmp_path):
    with pytest.warns(RuntimeWarning):
        client = TestClient(create_app(sortgate.load(tmp_path, fail_open=True)))
    decisions = client.post("/predict", json={"texts": ["a", "b"]}).json()["decisions"]
    assert [(d["route"], d["reasons"]) for d in decisions] == [("escalate", ["bundle_unavailable"])] * 2
    assert (client.get("/health").status_code, client.get("/ready").status_code) == (200, 503)
    assert "sortgate_ready 0.0" in client.get("/metrics").text


def test_metrics_count_routes_reasons_and_refusals(client):
    client.post("/predict", json={"texts": [{"text": ROW.text, "title": ROW.title}, "", " "]})
    client.post("/predict", json={})
    assert set(client.get("/metrics").text.splitlines()) >= {
        'sortgate_decisions_total{route="accept"} 1.0',
        'sortgate_decisions_total{route="escalate"} 2.0',
        'sortgate_reasons_total{reason="empty",route="escalate"} 2.0',
        'sortgate_errors_total{status="422"} 1.0',
    }


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ('{"texts": "SECRET"}', "body.texts has the wrong type"),
        ('{"texts": ["a", {"text": ["SECRET"]}]}', "body.texts.1.text has the wrong type"),
        ('{"texts": [{"text": "a", "SECRET": 1}]}', "body.texts.0 has an unknown key"),
        ('{"text": "SECRET"}', "body.texts is missing"),
        ("SECRET", "not JSON"),
        (b'{"texts": ["SECRET caf\xe9"]}', "UTF-8"),
    ],
)
def test_refusal_says_what_is_wrong_without_repeating_the_request(client, body, why):
    response = client.post("/predict", content=body, headers=JSON)
    assert response.status_code == 422
    assert why in response.json()["detail"]
    assert "SECRET" not in response.text


@pytest.mark.parametrize(("count", "status"), [(0, 200), (MAX_TEXTS, 200), (MAX_TEXTS + 1, 413)])
def test_limit_on_texts(client, count, status):
    assert client.post("/predict", json={"texts": [""] * count}).status_code == status


def test_failure_of_the_model_keeps_the_text_out_of_the_log(client, monkeypatch, caplog):
    def fail(self, documents):
        raise ValueError(next(iter(documents)).text)

    monkeypatch.setattr(sortgate.Gate, "predict", fail)
    response = client.post("/predict", json={"texts": [ROW.text]})
    assert response.status_code == 500
    assert "ValueError" in caplog.text
    assert ROW.text not in caplog.text + response.text


def test_openapi_describes_every_route_and_the_decision(client):
    schema = client.get("/openapi.json").json()
    assert set(schema["paths"]) == {"/predict", "/health", "/ready", "/metrics"}
    assert {"route", "spans", "reasons"} <= set(schema["components"]["schemas"]["Decision"]["properties"])


def test_ids_count_on_across_chunks(client, bundle):
    texts = [f"{ROW.text} {'word ' * 8_000}"] * 7
    decisions = client.post("/predict", json={"texts": texts}).json()["decisions"]
    assert decisions == [d.to_dict() for d in sortgate.load(bundle).predict(texts)]


def test_body_of_very_many_values_is_refused_and_a_text_of_commas_is_not(client):
    refusal = client.post("/predict", json={"texts": [{}] * 200_000})
    assert (refusal.status_code, "JSON values" in refusal.text) == (413, True)
    assert client.post("/predict", json={"texts": ['",{' * 200_000]}).status_code == 200


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer SECRE", "Basic SECRET", b"Bearer \xe9"])
def test_token_guards_all_but_health_and_ready(bundle, header):
    headers = {"authorization": header} if header else {}
    client = TestClient(create_app(sortgate.load(bundle), token="SECRET"), headers=headers)
    refusal = client.post("/predict", json={"texts": ["a"]})
    assert (refusal.status_code, refusal.headers["www-authenticate"]) == (401, "Bearer")
    assert "SECRE" not in refusal.text
    paths = ["/health", "/ready", "/metrics", "/openapi.json"]
    assert [client.get(path).status_code for path in paths] == [200, 200, 401, 401]
    right = {"authorization": "bearer SECRET"}
    assert client.post("/predict", json={"texts": ["a"]}, headers=right).status_code == 200
    assert 'sortgate_errors_total{status="401"} 3.0' in client.get("/metrics", headers=right).text
