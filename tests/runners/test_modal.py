"""What the real client can show without its server."""

import os
from importlib import metadata

import modal
import pytest

from projects import job, run_stage, set_params
from sortgate.errors import SortgateError
from sortgate.training.runners.modal import Modal, pinned_packages


def test_missing_credentials_stop_the_stage_before_any_upload(monkeypatch):
    for name in [name for name in os.environ if name.startswith("MODAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(modal.config, "_user_config", {})
    monkeypatch.setattr(modal.client._Client, "_open", lambda _: pytest.fail("It opened a connection."))
    set_params(runner="modal", modal={"budget_usd": 1})
    with pytest.raises(SortgateError, match=r"Run `modal token new`.*Token missing"):
        run_stage("pretrain")


def test_client_accepts_the_function_with_a_gpu_for_each_process(monkeypatch):
    set_params(modal={"gpu": "H100", "secrets": ["hub"]})
    set_params("pretrain", processes=2)
    given, function = {}, modal.App.function
    monkeypatch.setattr(modal.App, "function", lambda app, **own: given.update(own) or function(app, **own))
    _, defined = Modal().define({"budget_usd": 5, "usd_per_hour": 10}, job("pretrain"))
    assert isinstance(defined, modal.Function)
    assert (given["gpu"], len(given["secrets"])) == ("H100:2", 1)
    assert 1800 < given["timeout"] < 2000


def test_image_pins_what_training_needs_at_the_installed_versions():
    pins = dict(pin.split("==") for pin in pinned_packages())
    assert pins["torch"] == metadata.version("torch").partition("+")[0]
    assert {"accelerate", "numpy", "pyarrow", "regex"} <= pins.keys()
    assert not {"sortgate", "pytest", "modal"} & pins.keys()
