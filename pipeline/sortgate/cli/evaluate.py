"""`sortgate evaluate`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import COLUMN_REMEDY, BundleArgument, JsonOption, choose_columns, column_option, warn
from sortgate.cli.wording import describe_certificate, describe_evaluation
from sortgate.errors import SortgateError
from sortgate.extras import needs
from sortgate.runtime.bundle import tags_spans
from sortgate.storage.download import local_bundle

if TYPE_CHECKING:
    from sortgate.inputs import Record

EXIT_CODES = {"holds": 0, "violated": 3, "too_few_rows": 4, "not_random": 4, "not_certified": 4}


def evaluate(
    location: BundleArgument,
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A labelled table, or a folder of type/subclass/file.")
    ],
    new: Annotated[
        Path | None,
        typer.Option("--recertify", metavar="NEW", help="Write a new bundle, certified on this data."),
    ] = None,
    as_json: JsonOption = False,
    text_column: Annotated[str | None, column_option("The text.")] = None,
    label_column: Annotated[str | None, column_option("The type.")] = None,
    sublabel_column: Annotated[str | None, column_option("The subclass within the type.")] = None,
    spans_column: Annotated[str | None, column_option("The labelled spans, for a tagger.")] = None,
    title_column: Annotated[str | None, column_option("The title, if the model reads one.")] = None,
    group_column: Annotated[str | None, column_option("Rows that share a value count as one.")] = None,
) -> None:
    """Test the certificate on fresh labelled data. Exit code: 0 holds, 3 violated, 4 cannot tell."""
    with needs("evaluate", "sortgate evaluate"):
        from sortgate.evaluation.evaluate import evaluate
        from sortgate.evaluation.recertify import recertify

    bundle = local_bundle(location)
    if new and new.exists():
        raise SortgateError(f"{new} already exists. Give --recertify a new folder.")
    if new and bundle.resolve() in new.resolve().parents:
        raise SortgateError(f"{new} lies inside the bundle. Give --recertify a folder beside it.")
    truth = (
        {"spans": spans_column}
        if tags_spans(bundle)
        else {"label": label_column, "sublabel": sublabel_column}
    )
    given = {"text": text_column, "title": title_column, "group": group_column, **truth}

    evaluation = evaluate(bundle, _records(bundle, data, given))
    result, exit_code = evaluation.to_dict(), EXIT_CODES[evaluation.verdict]
    lines = describe_evaluation(result)
    for warning in evaluation.warnings:
        warn(warning)
    if new:
        certificate = recertify(evaluation, new)
        result["recertified"] = {"bundle": str(new), "certificate": certificate}
        lines += ["", f"Wrote {new}, with a certificate of its own:"]
        lines += (f"  {line}" for line in describe_certificate(certificate))
        exit_code = EXIT_CODES["not_certified" if certificate["thresholds"]["answer"] is None else "holds"]
    print(json.dumps(result, indent=2) if as_json else "\n".join(lines))
    raise typer.Exit(exit_code)


def _records(bundle: Path, data: Path, given: dict[str, str | None]) -> Iterator["Record"]:
    from sortgate.inputs import read
    from sortgate.inputs.failures import MissingColumnError

    try:
        yield from read(data, choose_columns(bundle, given, required=("text", "label", "spans")))
    except MissingColumnError as error:
        raise SortgateError(f"{error} {COLUMN_REMEDY}") from error
