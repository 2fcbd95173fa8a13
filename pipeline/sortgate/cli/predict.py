"""`sortgate predict`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sortgate.cli.common import BundleArgument, column_option, open_gate
from sortgate.errors import SortgateError
from sortgate.runtime.bundle import read_form

EncodingOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Of text files that are not UTF-8, such as windows-1252."),
]


class InputFormat(StrEnum):
    TEXT = "text"
    LINES = "lines"
    JSONL = "jsonl"
    CSV = "csv"


InputsArgument = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[INPUT]...", help="Documents, folders or tables. None, or -, is standard input."),
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .jsonl, .csv or .parquet file.")
]
StdinFormatOption = Annotated[
    InputFormat | None,
    typer.Option(help="What standard input holds. By default: one text, or for a tagger one per line."),
]


def input_paths(inputs: list[Path] | None, stdin_format: InputFormat | None) -> list[Path]:
    from sortgate.cli.batch import STDIN

    if not inputs and not stdin_format and sys.stdin.isatty():
        raise SortgateError("There is no input. Name documents, folders or tables, or pipe text in.")
    paths = inputs or [STDIN]
    if stdin_format and STDIN not in paths:
        raise SortgateError("--stdin-format is for standard input; a file's suffix gives its format.")
    return paths


def predict(
    location: BundleArgument,
    inputs: InputsArgument = None,
    output: OutputOption = None,
    stdin_format: StdinFormatOption = None,
    text_column: Annotated[str | None, column_option("The text.")] = None,
    title_column: Annotated[str | None, column_option("The title, if the model reads one.")] = None,
    id_column: Annotated[str | None, column_option("Names each decision.")] = None,
    encoding: EncodingOption = None,
) -> None:
    """Accept or escalate each input. Prints a table on a terminal, and JSON Lines when piped."""
    from sortgate.cli.batch import InputFeed, Prediction, check_output
    from sortgate.inputs.reader import bundle_columns

    paths = input_paths(inputs, stdin_format)
    gate, bundle = open_gate(location)
    given = {"text": text_column, "title": title_column, "id": id_column}
    columns = bundle_columns(bundle, given, encoding=encoding)
    feed = InputFeed(paths, columns, stdin_format.value if stdin_format else None, read_form(bundle))
    check_output(output, feed, bundle, gate.error)
    Prediction(gate, feed).run(output)
    if gate.error or feed.failures:
        raise typer.Exit(1)
