"""What the commands that use a bundle share: arguments, the choice of columns, and messages."""

import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sortgate.errors import SortgateError
from sortgate.runtime.bundle import open_bundle, read_form, training_columns
from sortgate.runtime.gate import Gate
from sortgate.storage.download import local_bundle

if TYPE_CHECKING:
    from sortgate.inputs import Columns, Record

COLUMN_REMEDY = "Rename the column, or name yours with an option such as --text-column."

BundleArgument = Annotated[
    str, typer.Argument(metavar="BUNDLE", help="A folder such as data/TASK/bundle, or LOCATION@REVISION.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]


def column_option(help: str) -> Any:
    return typer.Option(help=help, metavar="NAME", rich_help_panel="Columns (by default, as in training)")


def choose_columns(
    bundle: Path, given: Mapping[str, str | None], required: Collection[str] = ("text",)
) -> "Columns":
    """Each field in `given` comes from the user's column, else training's, else one of the field's name.

    A title or a group that training did not have is not looked for.
    """
    from sortgate.inputs import Columns

    trained = training_columns(bundle)
    guessed = {f for f, name in given.items() if not name and (f in trained or f not in ("title", "group"))}
    names = {f: name or trained.get(f, f) for f, name in given.items() if name or f in guessed}
    if given.get("title") and "title" not in trained:
        warn("--title-column has no effect: the model was trained without titles.")
    return Columns(**names, guessed=frozenset(guessed), optional=frozenset(guessed - set(required)))


def labelled_records(bundle: Path, data: Path, given: Mapping[str, str | None]) -> Iterator["Record"]:
    """With the fields that the bundle's kind of task is labelled by."""
    from sortgate.inputs import read
    from sortgate.inputs.failures import MissingColumnError

    truth = read_form(bundle).labelled_by
    names = {field: given.get(field) for field in ("text", "title", "group", *truth)}
    try:
        yield from read(data, choose_columns(bundle, names, required=("text", truth[0])))
    except MissingColumnError as error:
        raise SortgateError(f"{error} {COLUMN_REMEDY if given else 'Rename the column.'}") from error


def open_gate(location: str) -> tuple[Gate, Path]:
    """With its folder. A bundle that does not open gives a gate that escalates everything, and says why."""
    folder = Path(location)
    try:
        folder = local_bundle(location)
        return Gate(open_bundle(folder)), folder
    except SortgateError as error:
        say(f"error: {error} Until then, every input escalates.")
        return Gate(None, str(error)), folder


def printable(text: str) -> str:
    """One line, on which a file name or a cell cannot send the terminal a control sequence."""
    return "".join(character if character.isprintable() else " " for character in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
