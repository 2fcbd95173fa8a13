"""Fixtures for every folder. They import late, since the base install's tests load this file too."""

import io
import json
import os
import shutil
import sys
import uuid
from dataclasses import dataclass

import pytest

from sortgate.cli import main

_ENCODER = (
    "models--sentence-transformers--all-MiniLM-L6-v2/snapshots/1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
)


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


@pytest.fixture(scope="session")
def hub_cache(tmp_path_factory):
    """A Hugging Face cache in which the presets' English encoder is a tiny one with random weights."""
    from transformers import PreTrainedTokenizerFast

    from classifiers import make_tokenizer
    from toy import foreign

    cache, tokenizer = tmp_path_factory.mktemp("hub"), make_tokenizer(tmp_path_factory.mktemp("words"))
    folder = cache / _ENCODER
    sizes = {"num_hidden_layers": 6, "max_position_embeddings": 128}
    foreign("bert", tokenizer.backend.get_vocab_size(), **sizes).save_pretrained(folder)
    special = {"mask_token": "[MASK]", "unk_token": "[UNK]"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend, **special).save_pretrained(folder)
    return cache


@pytest.fixture
def tiny_encoder(hub_cache, monkeypatch):
    """Lets the default recipe train in this process, in a moment and with no download."""
    monkeypatch.setenv("SORTGATE_CACHE", str(hub_cache / "sortgate"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(hub_cache / _ENCODER))


@pytest.fixture
def postgresql():
    """The URL of an empty database."""
    from sqlalchemy import create_engine, make_url

    if not (address := os.environ.get("SORTGATE_TEST_POSTGRESQL")):
        pytest.skip("SORTGATE_TEST_POSTGRESQL names no server. .ci/run starts one.")
    url, name = make_url(address), f"test_{uuid.uuid4().hex}"
    engine = create_engine(url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
        yield url.set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()
