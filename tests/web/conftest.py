import shutil
from types import SimpleNamespace

import pytest

from bundles import build_bundle, make_rows
from lives import Coin, make_task, put_in_service
from sortgate.data.settings import DatasetSettings
from sortgate.live.task import open_task


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    dataset = DatasetSettings.model_validate({"columns": {"label": "label", "title": "title"}})
    return build_bundle(tmp_path_factory.mktemp("served") / "bundle", dataset)


@pytest.fixture(scope="session")
def untitled_bundle(tmp_path_factory):
    return build_bundle(tmp_path_factory.mktemp("routed") / "bundle")


@pytest.fixture(scope="session")
def gated_workspace(tmp_path_factory, untitled_bundle):
    task = make_task(tmp_path_factory.mktemp("gated"), model="python:lives:truth", teacher={"concurrency": 2})
    put_in_service(task, untitled_bundle, [row.text for row in make_rows(120, 20)])
    task.close()
    return task.workspace


@pytest.fixture
def coin(monkeypatch):
    """The coin of every router that the test opens."""
    coin = Coin()
    monkeypatch.setattr("sortgate.live.router.random", SimpleNamespace(Random=lambda: coin))
    return coin


@pytest.fixture
def gated(gated_workspace, tmp_path, coin):
    """Version 1 is in service after 120 calls, and the coin asks for no audit."""
    with open_task(shutil.copytree(gated_workspace, tmp_path / "gated")) as task:
        yield task
