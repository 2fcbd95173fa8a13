"""Run Python as if some packages were not installed."""

import subprocess
import sys

# None in sys.modules would not do: SciPy looks there to see whether torch is loaded.
_UNINSTALL = """
import sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        absent = name in ABSENT
        return None if absent else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""


def run_without(packages: tuple[str, ...], code: str) -> subprocess.CompletedProcess[str]:
    script = f"ABSENT = {packages}{_UNINSTALL}{code}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
