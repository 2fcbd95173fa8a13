"""`sortgate replay`."""

import json
import random
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sortgate.cli.common import JsonOption, say, warn
from sortgate.cli.predict import EncodingOption
from sortgate.errors import SortgateError, needs


def replay(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table of past requests, oldest first.")],
    answer_column: Annotated[str, typer.Option(metavar="NAME", help="The LLM's class, or its spans.")],
    label_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The truth, if you have it.")
    ] = None,
    text_column: Annotated[str, typer.Option(metavar="NAME", help="The text.")] = "text",
    risk_budget: Annotated[
        float, typer.Option(metavar="SHARE", help="How often the gate may differ from the LLM.")
    ] = 0.05,
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Use a seeded random order, if the table is not sorted by time.")
    ] = False,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="As for `init`. Without it, the text decides.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.html", help="The page.")] = Path(
        "replay.html"
    ),
    encoding: EncodingOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a gate would have saved on past LLM answers. It needs no workspace, and calls no LLM."""
    with needs("train", "sortgate replay"):
        from sortgate.cli.output import whole_file
        from sortgate.inputs import Columns
        from sortgate.live.replay import page, run
        from sortgate.live.replay.stream import read_stream
        from sortgate.project.workspace.init import check_options

    check_options(preset, risk_budget)
    if output.suffix.lower() not in (".html", ".htm") or output.resolve() == data.resolve():
        raise SortgateError(f"--output {output} must end in .html, and be no input.")
    stream = read_stream(
        data, Columns(text=text_column, encoding=encoding), answer_column, label_column, warn
    )
    if shuffle:
        random.Random(0).shuffle(stream.rows)
    with whole_file(output.absolute()) as partial:
        result = run.replay(stream, risk_budget, preset, tell=say)
        partial.write_bytes(page.render(result, data.name).encode(errors="replace"))
    figures = result.figures()
    if as_json:
        print(json.dumps(figures | {"history": [*map(asdict, result.history)]}, indent=2))
    else:
        print(page.headline(result))
        if "accuracy" in figures:
            ours, theirs = figures["accuracy"], figures["teacher_accuracy"]
            print(f"{ours:.1%} of answers are right, and {theirs:.1%} of the LLM's.")
    say(f"Wrote {output}.")
