import shutil

import pytest
from sortgate.live.home import open_home

from bundles import build_bundle, make_rows
from lives import make_home, put_in_service
from sortgate.data.settings import DatasetSettings
from sortgate.live import dispatch


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    dataset = DatasetSettings.model_validate({"columns": {"label": "label", "title": "title"}})
    return build_bundle(tmp_path_factory.mktemp("served") / "bundle", dataset)


@pytest.fixture(scope="session")
def untitled_bundle(tmp_path_factory):
    return build_bundle(tmp_path_factory.mktemp("routed") / "bundle")


@pytest.fixture(scope="session")
def gated_workspace(tmp_path_factory, untitled_bundle):
    home = make_home(tmp_path_factory.mktemp("gated"), model="python:lives:truth", teacher={"concurrency": 2})
    put_in_service(home, untitled_bundle, [row.text for row in make_rows(120, 20)])
    return home.workspace


@pytest.fixture
def gated(gated_workspace, tmp_path, monkeypatch):
    """Version 1 is in service after 120 calls, and the coin never asks for an audit."""
    monkeypatch.setattr(dispatch, "audit_rate", lambda *_: 0.0)
    return open_home(shutil.copytree(gated_workspace, tmp_path / "gated"))
