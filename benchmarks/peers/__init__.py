"""sortgate beside what a user would pick instead, on the same inputs and cores: `make bench`."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path


def lines(name: str, workspaces: Mapping[str, Path | None]) -> list[str]:
    """One benchmark's rows of a Markdown table. Its module may name a `WORKSPACE` that it is given."""
    module = import_module(f"{__name__}.{name}")
    given = [workspaces[module.WORKSPACE]] if hasattr(module, "WORKSPACE") else []
    return [str(line) for line in module.measure(*given)]
