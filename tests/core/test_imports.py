import subprocess
import sys
from pathlib import Path

import sortgate

LIBRARY = Path(sortgate.__file__).parent
HEAVY = ["torch", "transformers", "onnx", "onnxruntime", "modal"]

# None in sys.modules makes an import fail as if the package were not installed.
SCRIPT = f"""
import importlib, sys
sys.modules.update(dict.fromkeys({HEAVY}))
for name in sys.argv[1:]:
    importlib.import_module(name)
"""


def import_without_heavy_packages(*modules):
    return subprocess.run([sys.executable, "-c", SCRIPT, *modules], capture_output=True, text=True)


def test_core_imports_without_torch_onnxruntime_or_modal():
    files = [file for folder in ("data", "stats", "runtime") for file in (LIBRARY / folder).rglob("*.py")]
    names = [".".join(file.relative_to(LIBRARY.parent).with_suffix("").parts) for file in sorted(files)]
    modules = [name.removesuffix(".__init__") for name in names]
    assert "sortgate.runtime.classify.decode" in modules
    result = import_without_heavy_packages(*modules, "sortgate.export.sweep", "sortgate.task")
    assert result.returncode == 0, result.stderr


def test_the_block_stops_a_module_that_needs_torch():
    assert "torch" in import_without_heavy_packages("sortgate.training.loop").stderr.splitlines()[-1]
