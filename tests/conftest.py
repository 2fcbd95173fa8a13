"""Fixtures for every folder. They import late, since the base install's tests load this file too."""

import io
import json
import shutil
import sys
from dataclasses import dataclass

import pytest

from sortgate.cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def decisions(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command's entry point in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["sortgate", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stop:
            main()
        code, (out, err) = stop.value.code, capsys.readouterr()
        return Result(1, out, err + code) if isinstance(code, str) else Result(code, out, err)

    return run


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    from bundles import build_bundle

    return build_bundle(tmp_path_factory.mktemp("classify") / "bundle")


@pytest.fixture(scope="session")
def custom_bundle(tmp_path_factory):
    """Trained on columns with names of their own, with titles, groups and label rules."""
    from bundles import build_bundle
    from sortgate.data.settings import DatasetSettings

    dataset = {
        "columns": {
            "text": "body",
            "title": "subject",
            "label": "kind",
            "sublabel": "sub",
            "group": "client",
        },
        "labels": {"merge": {"invoice": ["bill*"]}, "drop": ["spam"]},
        "sublabels": {"merge": {"lease": ["rent-*"]}, "otherwise": "other"},
    }
    folder = tmp_path_factory.mktemp("custom") / "bundle"
    return build_bundle(folder, DatasetSettings.model_validate(dataset), certification_rows=400)


@pytest.fixture(scope="session")
def tag_bundle(tmp_path_factory):
    from bundles import build_tag_bundle

    return build_tag_bundle(tmp_path_factory.mktemp("tag") / "bundle")


@pytest.fixture
def damaged_bundle(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "damaged")
    (copy / "model.onnx").write_bytes((copy / "model.onnx").read_bytes()[:-1])
    return copy
