import subprocess
import sys
from pathlib import Path

import pytest

import sortgate

LIBRARY = Path(sortgate.__file__).parent
HEAVY = ("torch", "transformers", "onnx", "onnxruntime", "modal")

# None in sys.modules would not do: SciPy looks there to see whether torch is loaded.
UNINSTALL = """
import sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        absent = name in HEAVY
        return None if absent else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""


@pytest.fixture
def run_without_heavy_packages():
    def run(code):
        script = f"HEAVY = {HEAVY}{UNINSTALL}{code}"
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    return run


def test_core_imports_without_torch_onnxruntime_or_modal(run_without_heavy_packages):
    files = [
        file
        for folder in ("data", "certify", "runtime", "schema")
        for file in (LIBRARY / folder).rglob("*.py")
    ]
    names = [".".join(file.relative_to(LIBRARY.parent).with_suffix("").parts) for file in sorted(files)]
    modules = [name.removesuffix(".__init__") for name in names]
    assert "sortgate.runtime.classify.decode" in modules
    result = run_without_heavy_packages(f"import {', '.join(modules)}, sortgate.task")
    assert result.returncode == 0, result.stderr


def test_the_block_stops_a_module_that_needs_torch(run_without_heavy_packages):
    assert "No module named 'torch'" in run_without_heavy_packages("import sortgate.train.loop").stderr


@pytest.mark.parametrize(("given", "expected"), [(None, "1"), ("0", "0")])
def test_onnx_runtime_s_telemetry_is_off_before_it_loads_unless_the_user_chose(
    run_without_heavy_packages, monkeypatch, given, expected
):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if given:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    result = run_without_heavy_packages("import os, sortgate; print(os.environ['ORT_DISABLE_TELEMETRY'])")
    assert result.stdout.strip() == expected
