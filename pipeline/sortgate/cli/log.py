"""`sortgate log` and `sortgate labels`: what goes into the log by hand, and what comes out of it."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sortgate.cli.common import EncodingOption, TaskOption, live_task, say
from sortgate.cli.output import write_file
from sortgate.errors import SortgateError

app = typer.Typer(help="Export the log, delete from it, or add your LLM's answers.", no_args_is_help=True)
labels = typer.Typer(help="Export people's labels, or import them from your own tool.", no_args_is_help=True)


@app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE.parquet", help="It will hold the texts.")],
    task: TaskOption = None,
) -> None:
    """Write every request to Parquet."""
    if file.suffix.lower() != ".parquet":
        raise SortgateError(f"{file} must end in .parquet.")
    with live_task(task) as live:
        from sortgate.cli.output import whole_file
        from sortgate.live import retention

        with whole_file(file) as partial:
            rows = retention.export(live.log, partial)
    print(f"Wrote {rows:,} requests to {file}.")


@app.command()
def prune(
    days: Annotated[float, typer.Option(min=0, help="Keep the requests of so many days.")],
    task: TaskOption = None,
) -> None:
    """Delete old requests. Their counts stay."""
    with live_task(task) as live:
        from sortgate.live import retention

        print(f"Deleted {retention.prune(live, days):,} requests.")


@app.command()
def forget(
    request_ids: Annotated[
        list[int], typer.Argument(metavar="REQUEST_ID...", help="As the answers gave them.")
    ],
    task: TaskOption = None,
) -> None:
    """Erase the text and the answer of these requests, and of all others with the same text."""
    with live_task(task) as live:
        from sortgate.live import retention

        print(f"Forgot {retention.forget(live, request_ids):,} requests.")
    say("A model may have trained on them. `sortgate learn --force` trains one without them.")


@app.command()
def pin(task: TaskOption = None) -> None:
    """Pin the teacher's answers as a source in params.yaml, for `dvc repro`, `dvc exp` and `promote`."""
    with live_task(task) as live:
        from sortgate.live.recipe import pin_log

        rows = pin_log(live)
    print(f'Pinned {rows:,} answers as the source "log" of {live.name}. Run `dvc repro` to train on them.')


@app.command()
def answer(
    file: Annotated[Path, typer.Argument(help="A table of request_id, and label and sublabel, or spans.")],
    task: TaskOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Hand back your LLM's answers to the requests that came back with ask_teacher."""
    with live_task(task) as live:
        from sortgate.live.answer import hand_back, read_answers

        sources = Counter(each.source for each in hand_back(live, read_answers(file, live.schema, encoding)))
    print(f"Logged {sources['teacher']:,} answers, and {sources['none']:,} invalid ones.")


@labels.command("export")
def export_labels(
    file: Annotated[Path, typer.Argument(help="A .csv, .jsonl or .parquet file. It will hold the texts.")],
    unlabelled: Annotated[
        int, typer.Option(min=0, metavar="N", help="Add the next N rows of the fix queue, to be labelled.")
    ] = 0,
    spot_check: Annotated[
        bool, typer.Option("--spot-check", help="The spot check's labels instead.")
    ] = False,
    task: TaskOption = None,
) -> None:
    """Write the labels that train, with their texts."""
    if file.suffix.lower() not in (".csv", ".jsonl", ".parquet"):
        raise SortgateError(f"{file} must end in .csv, .jsonl or .parquet.")
    if spot_check and unlabelled:
        raise SortgateError("The spot check is labelled only in `sortgate watch`. Leave out --unlabelled.")
    with live_task(task) as live, live.log.read() as connection:
        from sortgate.live import fixes
        from sortgate.live.labels import Queue

        rows = list(fixes.export_rows(connection, live, Queue.CHECK if spot_check else Queue.FIX, unlabelled))
    write_file(file, [rows], ["request_id", "title", "text", *live.schema.columns, "reasons"])
    print(f"Wrote {len(rows):,} rows to {file}, {sum(bool(row.answer) for row in rows):,} with a label.")


@labels.command("import")
def import_labels(
    file: Annotated[Path, typer.Argument(help="A table of request_id, and label and sublabel, or spans.")],
    task: TaskOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Add labels that win over the teacher's at the next `learn`. They never count in the spot check."""
    with live_task(task) as live:
        from sortgate.live.fixes import import_table

        done = import_table(live, file, encoding)
    print(
        f"Imported {done.added:,} labels; {done.unchanged:,} were there already, and {done.blank:,} rows had "
        "none. They train at the next `sortgate learn`, and do not count in the spot check."
    )
