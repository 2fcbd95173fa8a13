"""Imports point one way: each package may import only those on the lines below its own."""

import ast
import re
from pathlib import Path

import pytest

import sortgate

LIBRARY = Path(sortgate.__file__).parent
LAYERS = """
__main__
cli
demo
proxy
web cluster
live
project
train
task
params
report storage
certify examples
data
inputs
runtime
schema
markdown progress settings text
errors
"""
ENTRIES = ("__init__.py",)  # The public names.
DEPTH = {name: depth for depth, line in enumerate(LAYERS.splitlines()) for name in line.split()}


def upward(package, source):
    """Any layer may read a `settings` module, which only declares params, and look up `kinds` by name."""
    modules = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [name.name for name in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            modules += [f"{node.module}.{name.name}" for name in node.names]
    paths = [module.split(".")[1:] for module in modules if module.startswith("sortgate.")]
    others = {path[0] for path in paths if not {"settings", "kinds"} & set(path)} - {package}
    return sorted(other for other in others if DEPTH[other] <= DEPTH[package])


def test_no_module_imports_from_its_own_layer_or_above():
    found = {}
    for file in LIBRARY.rglob("*.py"):
        package = file.relative_to(LIBRARY).with_suffix("").parts[0]
        if file.relative_to(LIBRARY).as_posix().startswith(ENTRIES):
            continue
        assert package in DEPTH, f"Give {package} a layer."
        if wrong := upward(
            package,
            re.sub(r"\nif TYPE_CHECKING:.*\n( +.*\n|\n)+(else:)?", "\nif 1:\n    pass\n", file.read_text()),
        ):
            found[str(file.relative_to(LIBRARY))] = wrong
    assert found == {}


@pytest.mark.parametrize(
    "source",
    ["import sortgate.cli.predict", "from sortgate import cli", "def f(): from sortgate.cli import app"],
)
def test_an_upward_import_is_found_however_it_is_written(source):
    assert upward("runtime", source) == ["cli"]
