"""A few lines and tables, for a terminal or as Markdown."""

import json
from collections.abc import Sequence

from sortgate.cli.common import printable
from sortgate.markdown import escape


def cell(value: object) -> str:
    """A param or a metric, as YAML would spell it."""
    return value if isinstance(value, str) else json.dumps(value)


class Page:
    def __init__(self, markdown: bool) -> None:
        self._markdown = markdown

    def heading(self, text: str) -> None:
        print(f"### {escape(text)}\n" if self._markdown else f"{printable(text)}\n")

    def line(self, text: str) -> None:
        print(escape(text) if self._markdown else printable(text), end="\n\n")

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if self._markdown:
            for row in (header, ["---"] * len(header), *rows):
                print(f"| {' | '.join(map(escape, row))} |")
        else:
            cells = [[printable(cell) for cell in row] for row in (header, *rows)]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            for row in cells:
                print("  ".join(map(str.ljust, row, widths)).rstrip())
        print()
