"""What the real client can show without its server."""

import os
from contextlib import suppress
from importlib import metadata
from types import SimpleNamespace

import modal
import pytest

from projects import job, run_stage, set_params
from sortgate.errors import SortgateError
from sortgate.train.runners.modal import Modal, pinned_packages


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


@pytest.fixture
def install_torch(monkeypatch):
    def install(version, *requires):
        real, torch = metadata.distribution, SimpleNamespace(version=version, requires=requires)
        library = SimpleNamespace(version="12.6.4", requires=None)
        own = {"torch": torch, **{need.partition("==")[0]: library for need in requires}}
        monkeypatch.setattr(metadata, "distribution", lambda name: own.get(name) or real(name))

    return install


def test_image_leaves_out_the_libraries_of_a_local_cuda_build(install_torch):
    expected = {pin for pin in pinned_packages() if not pin.startswith("torch==")} | {"torch==2.13.0"}
    install_torch("2.13.0+cu126", "nvidia-cublas-cu12==12.6.4", "cuda-bindings==12.6.4", "triton==12.6.4")
    assert set(pinned_packages()) == expected


@pytest.mark.parametrize("version", ["2.15.0.dev20261201+cu130", "2.14.0a0+git1234abc"])
def test_a_build_that_no_index_has_is_refused_before_any_upload(install_torch, version):
    install_torch(version)
    with pytest.raises(SortgateError, match="Install a release of torch"):
        Modal()


def test_ctrl_c_ends_the_stage_after_one_launch_though_the_client_swallows_it(monkeypatch):
    launches = []

    def remote(request):
        launches.append(request)
        assert len(launches) == 1
        raise KeyboardInterrupt

    app = SimpleNamespace(run=lambda: suppress(KeyboardInterrupt))
    monkeypatch.setattr(Modal, "define", lambda *_: (app, SimpleNamespace(remote=remote)))
    for name in ("connect", "names", "upload"):
        monkeypatch.setattr(Modal, name, lambda *_: set())
    set_params(runner="modal", modal={"budget_usd": 1})
    with pytest.raises(KeyboardInterrupt):
        run_stage("pretrain")
