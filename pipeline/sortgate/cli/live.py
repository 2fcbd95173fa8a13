"""Change the gate that is in service: `learn`, `approve` and `stop`.

`sortgate status`.

`sortgate replay`.
"""

import json
import random
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import EncodingOption, JsonOption, Page, TaskOption, opened_log, say, warn
from sortgate.errors import SortgateError, needs, printable


def learn(
    task: TaskOption = None,
    force: Annotated[bool, typer.Option("--force", help="Train even if little is new.")] = False,
) -> None:
    """Train on the log and put the result on trial, if enough is new. It is safe to run from cron."""
    with needs("train", "sortgate learn"):
        from sortgate.live.learn import learn
        from sortgate.live.record import DvcWorkshop

    with opened_log(task) as (home, log):
        for line in learn(home, log, DvcWorkshop(), force):
            print(printable(line), flush=True)


def approve(task: TaskOption = None) -> None:
    """Put the version that has passed its trial, and is waiting, into service."""
    with opened_log(task) as (home, log):
        from sortgate.live import controls

        print(
            f"Version {controls.approve(home, log).number} is in service. The next `sortgate learn` tags it."
        )


def stop(task: TaskOption = None) -> None:
    """Stop the gate in every replica. Everything goes to the teacher until a new version passes."""
    with opened_log(task) as (home, log):
        from sortgate.live import controls

        number = controls.stop(home, log).number
    print(f"Stopped version {number}. To undo it: sortgate rollback {number}")


if TYPE_CHECKING:
    from sortgate.live.status import Status


def status(task: TaskOption = None, as_json: JsonOption = False) -> None:
    """Show who answers, what that costs, and what the gate is waiting for. Exits 1 on an alarm."""
    with opened_log(task) as (home, log):
        from sortgate.live.status import read_status

        found = read_status(home, log)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        _show(found)
    raise typer.Exit(found.alarm)


def _show(status: "Status") -> None:
    from sortgate.live.wording import audited, headline, spent

    page = Page(markdown=False)
    page.heading(f"{status.task}: {headline(status)}")
    if status.requests:
        shares = [[name, f"{n:,}", f"{n / status.requests:.1%}"] for name, n in status.answered.items()]
        page.table(["answered by", "requests", "share"], shares)
        page.line(spent(status))
    if status.disagreement:
        page.line(audited(status))
    events = [
        [
            str(version.number),
            f"{datetime.fromtimestamp(e.time, UTC):%Y-%m-%d %H:%M}",
            e.state.replace("_", " "),
            e.note,
        ]
        for version in status.versions
        for e in version.history
    ]
    if events:
        page.table(["version", "time (UTC)", "state", ""], events)
    page.line(f"Next: {status.waiting_for}")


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
        from sortgate.project.presets import check_options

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
