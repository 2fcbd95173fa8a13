import subprocess
import sys
from pathlib import Path

import sortgate

LIBRARY = Path(sortgate.__file__).parent
CORE_TESTS = Path(__file__).parent

# None in sys.modules would not do: SciPy looks there to see whether torch is loaded.
UNINSTALL = """
import sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        absent = name in ("torch", "transformers", "onnx", "onnxruntime", "modal")
        return None if absent else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""


def run_without_heavy_packages(code):
    return subprocess.run([sys.executable, "-c", UNINSTALL + code], capture_output=True, text=True)


def test_core_imports_without_torch_onnxruntime_or_modal():
    files = [file for folder in ("data", "stats", "runtime") for file in (LIBRARY / folder).rglob("*.py")]
    names = [".".join(file.relative_to(LIBRARY.parent).with_suffix("").parts) for file in sorted(files)]
    modules = [name.removesuffix(".__init__") for name in names]
    assert "sortgate.runtime.classify.decode" in modules
    result = run_without_heavy_packages(f"import {', '.join(modules)}, sortgate.export.sweep, sortgate.task")
    assert result.returncode == 0, result.stderr


def test_core_tests_pass_without_torch_onnxruntime_or_modal():
    arguments = [str(CORE_TESTS), "--ignore", __file__, "-q", "-p", "no:cacheprovider"]
    result = run_without_heavy_packages(f"import pytest; sys.exit(pytest.main({arguments}))")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_block_stops_a_module_that_needs_torch():
    assert "No module named 'torch'" in run_without_heavy_packages("import sortgate.training.loop").stderr
