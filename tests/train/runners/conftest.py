import shutil
from contextlib import chdir

import pytest

from projects import TRAINING, run_stage, write_project


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("trained")):
        write_project()
        for stage in ("sources", "dataset", "tokenizer", "baseline", *TRAINING):
            run_stage(stage)
    return folder


@pytest.fixture(autouse=True)
def project(trained, tmp_path, monkeypatch):
    """A copy of an unbroken, local run in one process."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "project"))
