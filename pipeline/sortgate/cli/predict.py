"""`sortgate predict`."""

import sys
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sortgate.cli.common import BundleArgument, column_option, open_gate, warn
from sortgate.errors import SortgateError, needs
from sortgate.export.publish import local_bundle, without_login
from sortgate.loading import load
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


class Engine(StrEnum):
    PLAIN = "plain"
    RAY = "ray"


_INPUTS_HELP = "Documents, folders or tables. None, or -, is standard input."
_OUTPUT_HELP = "Write a .jsonl, .csv or .parquet file."
InputsArgument = Annotated[list[Path] | None, typer.Argument(metavar="[INPUT]...", help=_INPUTS_HELP)]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help=_OUTPUT_HELP)]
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


def _ray_option(metavar: str, help: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="With --engine ray", **limits)


def predict(
    location: BundleArgument,
    # These two are not Paths, which would drop a slash from a URL.
    inputs: Annotated[list[str] | None, typer.Argument(metavar="[INPUT]...", help=_INPUTS_HELP)] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATH", help=f"{_OUTPUT_HELP} With Ray, a new folder."),
    ] = None,
    stdin_format: StdinFormatOption = None,
    text_column: Annotated[str | None, column_option("The text.")] = None,
    title_column: Annotated[str | None, column_option("The title, if the model reads one.")] = None,
    id_column: Annotated[str | None, column_option("Names each decision.")] = None,
    encoding: EncodingOption = None,
    engine: Annotated[
        Engine, typer.Option(help="One process, or Ray's workers on Parquet and JSON Lines at paths or URLs.")
    ] = Engine.PLAIN,
    address: Annotated[
        str | None,
        _ray_option("HOST:PORT", "A cluster's head, or auto. By default, Ray runs on this machine."),
    ] = None,
    workers: Annotated[int | None, _ray_option("N", "By default, one for each core.", min=1)] = None,
) -> None:
    """Accept or escalate each input. Prints a table on a terminal, and JSON Lines when piped."""
    given = {"text": text_column, "title": title_column, "id": id_column}
    if engine == Engine.PLAIN:
        if address is not None or workers is not None:
            raise SortgateError("--address and --workers are for --engine ray. Add it, or leave them out.")
        if output and "://" in output:
            raise SortgateError("Only --engine ray writes to a URL. Add it, or name a local file.")
        paths = input_paths([Path(name) for name in inputs or ()], stdin_format)
        _predict_here(
            location, paths, None if output is None else Path(output), stdin_format, given, encoding
        )
    elif not inputs or "-" in inputs or stdin_format:
        raise SortgateError("--engine ray does not read standard input. Name Parquet or JSON Lines files.")
    elif not output:
        raise SortgateError("--engine ray writes a folder of Parquet files. Name a new one with --output.")
    else:
        _predict_on_ray(location, inputs, output, given, encoding, address, workers)


def _predict_here(
    location: str,
    paths: list[Path],
    output: Path | None,
    stdin_format: InputFormat | None,
    given: Mapping[str, str | None],
    encoding: str | None,
) -> None:
    from sortgate.cli.batch import InputFeed, Prediction, check_output
    from sortgate.inputs.reader import bundle_columns

    gate, bundle = open_gate(location, lazily=True)
    columns = bundle_columns(bundle, given, encoding=encoding)
    feed = InputFeed(paths, columns, stdin_format.value if stdin_format else None, read_form(bundle))
    check_output(output, feed, bundle, gate.error)
    Prediction(gate, feed).run(output)
    if gate.error or feed.failures:
        raise typer.Exit(1)


def _predict_on_ray(
    location: str,
    inputs: list[str],
    output: str,
    given: Mapping[str, str | None],
    encoding: str | None,
    address: str | None,
    workers: int | None,
) -> None:
    from sortgate.cli.batch import summarise
    from sortgate.inputs.reader import bundle_columns

    with needs("ray", "--engine ray"):
        from sortgate.cluster.engine import predict_on_ray

    bundle = local_bundle(location)
    gate, columns = load(bundle), bundle_columns(bundle, given, encoding=encoding)
    receipt = predict_on_ray(gate, inputs, columns, output, address=address, workers=workers, tell=warn)
    for fault in receipt.faults:
        warn(f"{fault} The row escalates.")
    if more := receipt.bad_rows - len(receipt.faults):
        warn(f"{more:,} more rows could not be read, and escalate. Each decision's detail says why.")
    summarise(receipt.tally, columns.title, without_login(output))
