"""sortgate beside what a user would pick instead, on the same inputs and cores: `make bench`."""

from importlib import import_module
from pathlib import Path


def lines(name: str, mailroom: Path | None) -> list[str]:
    """One benchmark's rows of a Markdown table."""
    measure = import_module(f"{__name__}.{name}").measure
    return [str(line) for line in (measure(mailroom) if name == "modernbert" else measure())]
