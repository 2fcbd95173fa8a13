import shutil

import pytest

import sortgate
from bundles import make_rows
from lives import make_task, put_in_service
from sortgate.live.task import open_task
from teachers import fake_server

KEY = "sk-of-the-tests"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("sortgate.live.calls._FIRST_WAIT_SECONDS", 0.001)
    with fake_server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """The setting `log`."""
    return request.getfixturevalue("postgresql") if request.param == "postgresql" else None


@pytest.fixture(scope="session")
def easy(bundle):
    """About 1,400 distinct texts that trip none of the model's guards."""
    texts = [row.text for row in make_rows(1500, 6)]
    decisions = sortgate.load(bundle).predict(texts)
    return [text for text, decision in zip(texts, decisions, strict=True) if not decision.reasons]


@pytest.fixture(scope="session")
def served_workspace(tmp_path_factory, bundle):
    with make_task(tmp_path_factory.mktemp("served"), audit_rate=0.1) as task:
        put_in_service(task, bundle, [row.text for row in make_rows(120, 20)])
    return task.workspace


@pytest.fixture
def served(served_workspace, tmp_path):
    """Version 1 is in service after 120 calls, with ample credit and an `audit_rate` of 10%."""
    with open_task(shutil.copytree(served_workspace, tmp_path / "served")) as task:
        yield task
