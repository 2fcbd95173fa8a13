"""Core tests need no heavy package. test_imports.py checks imports at load, and this the later ones."""

import builtins

import pytest


@pytest.fixture
def heavy_packages():
    return ("torch", "transformers", "onnx", "onnxruntime", "modal")


@pytest.fixture(autouse=True)
def _refuse_late_heavy_imports(heavy_packages, monkeypatch):
    """Other libraries are left alone: they use torch if they find it loaded, and manage if not."""
    real_import = builtins.__import__

    def guarded_import(name, globals=None, locals=None, fromlist=(), level=0):
        importer = (globals or {}).get("__name__", "")
        if name.partition(".")[0] in heavy_packages and importer.startswith(("sortgate", "tests", "core")):
            pytest.fail(f"{importer} imports {name}, so this test does not belong in tests/core.")
        return real_import(name, globals, locals, fromlist, level)

    monkeypatch.setattr(builtins, "__import__", guarded_import)
