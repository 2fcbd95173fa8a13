"""See the gate and change it: `status`, `fields`, `learn`, `approve`, `decline` and `stop`; and `replay`."""

import json
import random
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import (
    EncodingOption,
    JsonOption,
    Page,
    StandInOption,
    TaskOption,
    WithinOption,
    live_task,
    say,
    warn,
)
from sortgate.cli.proxy import in_proxy_folder, show_overview
from sortgate.errors import SortgateError, needs, printable

if TYPE_CHECKING:
    from sortgate.live.status import Status

_CLASSES_SHOWN, _EVENTS_SHOWN = 10, 12


def status(task: TaskOption = None, as_json: JsonOption = False) -> None:
    """Show who answers, what that costs, and what needs doing. Exits 1 on an urgent problem.

    In a proxy's folder it lists all tasks, unless one is named, and the calls that were left alone.
    """
    if task is None and in_proxy_folder():
        show_overview(as_json)
    with live_task(task) as live:
        from sortgate.live.status import read_status

        found = read_status(live)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        _show(found)
    raise typer.Exit(1 if any(problem.urgent for problem in found.problems) else 0)


def _show(status: "Status") -> None:
    from sortgate.live.status import (
        describe_account,
        describe_audits,
        describe_fields,
        describe_spending,
        headline,
    )

    page = Page(markdown=False)
    page.heading(f"{status.task}: {headline(status)}")
    for problem in status.problems:
        page.line(f"{'Problem' if problem.urgent else 'Note'}: {problem}")
    if status.requests:
        shares = [[name, f"{n:,}", f"{n / status.requests:.1%}"] for name, n in status.answered.items()]
        page.table(["answered by", "requests", "share"], shares)
        page.line(describe_spending(status))
    if status.basis == "account":
        page.line(describe_account(status))
    if status.disagreement:
        page.line(describe_audits(status))
    if status.fields:
        rows = [[name, f"{own.differs:.1%}", f"{own.alone:.1%}"] for name, own in status.fields.items()]
        page.table(["field", "guesses that differ", "in this field alone"], rows)
    if costliest := describe_fields(status):
        page.line(costliest)
    if status.missed:
        rows = [
            [label, f"{m.rows:,}", f"{m.rate:.1%} ({m.low:.1%} to {m.high:.1%})", f"{m.limit:.0%}"]
            for label, m in status.missed.items()
        ]
        page.table(["class", "requests", "missed (95% interval)", "limit"], rows[:_CLASSES_SHOWN])
    events = [(event, version.number) for version in status.versions for event in version.history]
    if events:
        rows = [
            [str(number), f"{datetime.fromtimestamp(e.time, UTC):%Y-%m-%d %H:%M}", e.state, e.note]
            for e, number in sorted(events, key=lambda pair: pair[0].time)
        ]
        page.table(["version", "time (UTC)", "state", ""], rows[-_EVENTS_SHOWN:])
    if len(status.missed) > _CLASSES_SHOWN or len(events) > _EVENTS_SHOWN:
        page.line("With --json, it lists every class and the whole history.")
    page.line(f"Next: {status.waiting_for}")


def fields(task: TaskOption = None, within: WithinOption = None, stand_ins: StandInOption = None) -> None:
    """Show the fields of a task's answer, or set a stand-in or a score's distance. What was learnt stays."""
    with live_task(task) as live:
        from sortgate.live.task import CLASSES
        from sortgate.project.fields import FieldOptions
        from sortgate.project.workspace import written
        from sortgate.schema.file import show_classes, with_specs

    schema = FieldOptions((), within or (), stand_ins or ()).applied(live.schema)
    if schema == live.schema:
        print(*show_classes(schema), sep="\n")
        return
    path = live.folder / CLASSES
    with written(live.workspace, {path.relative_to(live.workspace).as_posix(): with_specs(path, schema)}):
        print(*show_classes(schema), f"Wrote {path}. Restart a running `serve`.", sep="\n")


def learn(
    task: TaskOption = None,
    force: Annotated[bool, typer.Option("--force", help="Train even if little is new.")] = False,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Train on the log and put the result into service, if enough is new. It is safe to run from cron."""
    with live_task(task) as live:
        if supervised:
            from sortgate.live.maintenance import end_with_router

            end_with_router()
        from sortgate.live.learn import learn

        print(printable(learn(live, force)))


def approve(task: TaskOption = None) -> None:
    """Put into service the version that `learn` left waiting. For a DVC run, see `promote`."""
    with live_task(task) as live:
        from sortgate.live import lifecycle

        print(f"Version {lifecycle.approve(live).number} is in service.")


def decline(task: TaskOption = None) -> None:
    """Turn down the version that is waiting. The one in service stays."""
    with live_task(task) as live:
        from sortgate.live import lifecycle

        print(f"Declined version {lifecycle.decline(live).number}.")


def stop(task: TaskOption = None) -> None:
    """Stop the gate in every replica. Everything goes to the teacher until you roll back or approve."""
    with needs("live", "sortgate stop"):
        from sortgate.live import lifecycle
        from sortgate.live.task import live_tasks, log_alone

    try:
        live = live_task(task)
    except SortgateError as fault:  # A mistake in the task's files must not keep a bad gate in service.
        if len(names := [name for name in live_tasks(Path()) if task in (None, name)]) != 1:
            raise
        live = log_alone(Path.cwd(), names[0], fault)
        warn(str(fault))
    with live:
        if version := lifecycle.stop(live):
            print(f"Stopped version {version.number}. To undo it: sortgate rollback {version.number}")
        else:
            print("No version was in service. The next one will wait for `sortgate approve`.")


def replay(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table of past requests, oldest first.")],
    answer_column: Annotated[
        list[str],
        typer.Option(
            "--answer-column",
            "--field",
            metavar="NAME[:TYPE]",
            help="The LLM's class, or its spans. For an answer with several fields, once for each.",
        ),
    ],
    label_column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The truth, if you have it: one column for each of the answer's."),
    ] = None,
    within: WithinOption = None,
    text_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The text. By default, it is found by its usual names.")
    ] = None,
    risk_budget: Annotated[
        float, typer.Option(metavar="SHARE", help="How often the gate may differ from the LLM.")
    ] = 0.05,
    table: Annotated[
        bool, typer.Option("--table", help="Predict `route --learn` on the whole file, and not live traffic.")
    ] = False,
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
    with needs("live", "sortgate replay"):
        from sortgate.cli.output import whole_file
        from sortgate.inputs import Columns
        from sortgate.inputs.reader import input_files
        from sortgate.live import replay_page as page
        from sortgate.live.replay import has_fields, read_field_stream, read_stream, replay
        from sortgate.project.columns import text_columns
        from sortgate.project.fields import FieldOptions
        from sortgate.project.presets import check_options

    check_options(preset, risk_budget)
    if output.suffix.lower() not in (".html", ".htm") or output.resolve() == data.resolve():
        raise SortgateError(f"--output {output} must end in .html, and be no input.")
    files = input_files(data) if data.is_dir() else [data]
    text = text_columns(files, {"text": text_column}, {}, wants_title=False, encoding=encoding).text
    columns, options = Columns(text=text, encoding=encoding), FieldOptions(answer_column, within or ())
    if label_column and len(label_column) != len(answer_column):
        raise SortgateError("Give one --label-column for each --answer-column, in the same order.")
    if has_fields(data, columns, options):
        stream = read_field_stream(data, columns, options, label_column or [], warn)
    else:
        stream = read_stream(data, columns, answer_column[0], label_column[0] if label_column else None, warn)
    if shuffle:
        random.Random(0).shuffle(stream.rows)
    with whole_file(output.absolute()) as partial:
        result = replay(stream, risk_budget, preset, tell=say, as_table=table)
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
