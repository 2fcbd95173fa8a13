from pathlib import Path

import pytest

import sortgate
from imports import run_without

LIBRARY = Path(sortgate.__file__).parent
HEAVY = ("torch", "transformers", "onnx", "onnxruntime", "modal")


def test_core_imports_without_torch_onnxruntime_or_modal():
    files = [
        file
        for folder in ("data", "certify", "runtime", "schema")
        for file in (LIBRARY / folder).rglob("*.py")
    ]
    names = [".".join(file.relative_to(LIBRARY.parent).with_suffix("").parts) for file in sorted(files)]
    modules = [name.removesuffix(".__init__") for name in names]
    assert "sortgate.runtime.classify.decode" in modules
    result = run_without(HEAVY, f"import {', '.join(modules)}, sortgate.task")
    assert result.returncode == 0, result.stderr


def test_the_block_stops_a_module_that_needs_torch():
    assert "No module named 'torch'" in run_without(HEAVY, "import sortgate.train.loop").stderr


@pytest.mark.parametrize(("given", "expected"), [(None, "1"), ("0", "0")])
def test_onnx_runtime_s_telemetry_is_off_before_it_loads_unless_the_user_chose(monkeypatch, given, expected):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if given:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    result = run_without(HEAVY, "import os, sortgate; print(os.environ['ORT_DISABLE_TELEMETRY'])")
    assert result.stdout.strip() == expected
