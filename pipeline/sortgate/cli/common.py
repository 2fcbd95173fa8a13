"""What the commands share: arguments, the choice of columns, messages and tables."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sortgate.errors import SortgateError, needs, printable
from sortgate.markdown import escape
from sortgate.runtime.bundle import open_bundle
from sortgate.runtime.gate import Gate
from sortgate.storage import local_bundle

if TYPE_CHECKING:
    from sortgate.live.task import LiveTask

BundleArgument = Annotated[
    str, typer.Argument(metavar="BUNDLE", help="A folder such as data/TASK/bundle, or LOCATION@REVISION.")
]
DataOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Judge on these new, labelled rows.")]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of text files that are not UTF-8, such as windows-1252.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]
TaskOption = Annotated[str | None, typer.Option(metavar="NAME", help="Needed if several have a teacher.")]


def column_option(help: str) -> Any:
    return typer.Option(help=help, metavar="NAME", rich_help_panel="Columns (by default, as in training)")


def open_gate(location: str, *, lazily: bool = False) -> tuple[Gate, Path]:
    """Return a bundle's gate and folder. If it does not open, say why, and let every input escalate."""
    folder = Path(location)
    try:
        folder = local_bundle(location)
        return Gate(open_bundle(folder, lazily=lazily)), folder
    except SortgateError as error:
        say(f"error: {error} Until then, every input escalates.")
        return Gate(None, str(error)), folder


def live_task(name: str | None) -> "LiveTask":
    """Open a task of the workspace in the current folder."""
    with needs("live", "This command"):
        from sortgate.live.task import open_task

    return open_task(task=name)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def cell(value: object) -> str:
    """Spell a param or a metric as YAML would."""
    return value if isinstance(value, str) else json.dumps(value)


class Page:
    """Prints headings, lines and tables, as plain text or as Markdown."""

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


_FIELDS = "An answer with several fields"
WithinOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FIELD=N", help="A score is right if it is off by at most N.", rich_help_panel=_FIELDS
    ),
]
StandInOption = Annotated[
    list[str] | None,
    typer.Option(
        "--stand-in",
        metavar="FIELD=VALUE",
        help="What the gate gives for free text or a self-reported confidence.",
        rich_help_panel=_FIELDS,
    ),
]
FieldOption = Annotated[
    list[str] | None,
    typer.Option(
        "--field",
        metavar="COLUMN[:TYPE]",
        help="Once for each field. Its cells tell the type: choice, yes_no, score, set, text or confidence.",
        rich_help_panel=_FIELDS,
    ),
]
