"""`sortgate log` and `sortgate labels`: what goes into the log by hand, and what comes out of it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sortgate.cli.common import EncodingOption, TaskOption, live_task, say, warn
from sortgate.cli.output import csv_cell, whole_file, write_csv, write_file
from sortgate.errors import SortgateError, needs, plural, printable

if TYPE_CHECKING:
    from sortgate.live.retention import Erased

app = typer.Typer(
    help="Your LLM's answers: export, import, hand back or erase them.",
    no_args_is_help=True,
)
labels = typer.Typer(
    help="People's corrections: export them, or import them from your own tool.", no_args_is_help=True
)


@app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE.parquet", help="It will hold the texts.")],
    task: TaskOption = None,
) -> None:
    """Write every request to Parquet, with all that `log import` needs to restore the log."""
    if file.suffix.lower() != ".parquet":
        raise SortgateError(f"{file} must end in .parquet.")
    with live_task(task) as live:
        from sortgate.live.export import export

        with whole_file(file) as partial:
            partial.chmod(0o600)
            rows = export(live.log, partial)
    print(f"Wrote {plural(rows, 'request')} to {file}.")


def _column(help: str) -> Any:
    return typer.Option(help=help, metavar="NAME", rich_help_panel="Columns (found by their usual names)")


@app.command("import")
def import_answers(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Tables of answers, OpenAI's batch files, or exports of a log, LiteLLM or Langfuse.",
        ),
    ],
    task: TaskOption = None,
    text_column: Annotated[str | None, _column("The text.")] = None,
    title_column: Annotated[str | None, _column("A title, or none.")] = None,
    label_column: Annotated[str | None, _column("The teacher's class.")] = None,
    sublabel_column: Annotated[str | None, _column("Its subclass, or none.")] = None,
    spans_column: Annotated[str | None, _column("The teacher's spans.")] = None,
    encoding: EncodingOption = None,
) -> None:
    """Add your teacher's past answers, to train on and to give again. An export restores an empty log."""
    given = {"text": text_column, "title": title_column}
    given |= {"label": label_column, "sublabel": sublabel_column, "spans": spans_column}
    with needs("live", "This command"):
        from sortgate.proxy.exports import has_calls, import_calls

    if not task and not any(given.values()) and has_calls(files[0], encoding):
        print(*map(printable, import_calls(Path.cwd(), files, encoding, say)), sep="\n")
        return
    with live_task(task) as live:
        from sortgate.live.imports import import_files

        print(printable(import_files(live, files, given, encoding, say)))


@app.command()
def start(task: TaskOption = None) -> None:
    """Go on with an empty log, after the earlier one was deleted or `log` was changed."""
    with replace(live_task(task), may_be_empty=True) as live:
        if not live.log.is_empty():
            raise SortgateError(
                f"The log {live.log.name} is in use, and holds requests. Nothing was changed."
            )
        live.last_log.forget()
        print(printable(f"The log {live.log.name} starts empty."))


@app.command()
def prune(
    days: Annotated[float, typer.Option(min=0, help="Keep the requests of so many days.")],
    task: TaskOption = None,
) -> None:
    """Delete old requests, and every copy of their texts. Their counts stay."""
    with live_task(task) as live:
        from sortgate.live import retention

        _report("Deleted", retention.prune(live, days, say))


@app.command()
def forget(
    request_ids: Annotated[
        list[int], typer.Argument(metavar="REQUEST_ID...", help="As the answers gave them.")
    ],
    task: TaskOption = None,
) -> None:
    """Erase these requests' texts wherever they are, and replace the versions that learnt from them."""
    with live_task(task) as live:
        from sortgate.live import retention

        _report("Forgot", retention.forget(live, request_ids, say))


def _report(done: str, erased: "Erased") -> None:
    print(f"{done} {plural(erased.rows, 'request')}.")
    if erased.remaining:
        places = "".join(f"\n- {place}" for place in erased.remaining)
        raise SortgateError(f"Not all of it is erased. See to these, and run the command again:{places}")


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
    """Hand back your LLM's answers to requests with ask_teacher. For a person's, see `labels import`."""
    with live_task(task) as live:
        from sortgate.live.answer import hand_back
        from sortgate.live.label_sheet import read_answers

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
    force: Annotated[
        bool, typer.Option("--force", help="Replace the file even if it holds work that the log lacks.")
    ] = False,
    task: TaskOption = None,
) -> None:
    """Write the labels that train, with their texts."""
    if file.suffix.lower() not in (".csv", ".jsonl", ".parquet"):
        raise SortgateError(f"{file} must end in .csv, .jsonl or .parquet.")
    if spot_check and unlabelled:
        raise SortgateError("The spot check is labelled only in `sortgate watch`. Leave out --unlabelled.")
    with live_task(task) as live, live.log.read() as connection:
        from sortgate.live import label_sheet
        from sortgate.live.labels import Queue

        if not force:
            label_sheet.refuse_to_replace_work(connection, live, file)
        queue = Queue.CHECK if spot_check else Queue.FIX
        rows = label_sheet.export_rows(connection, live, queue, unlabelled)
    if file.suffix.lower() == ".csv":
        shown = [row.with_text(csv_cell(row.text)) for row in rows]
        with whole_file(file) as partial, partial.open("wb") as stream:
            # Excel reads UTF-8 only after a byte order mark.
            write_csv(stream, [shown], label_sheet.columns_of(live.schema), "utf-8-sig")
    else:
        write_file(file, [rows], label_sheet.columns_of(live.schema))
    labelled = sum(bool(row.answer) for row in rows)
    print(f"Wrote {plural(len(rows), 'row')} to {file}, {labelled:,} with a label.")
    _warn_of_outdated(sum(row.outdated for row in rows))


@labels.command("import")
def import_labels(
    file: Annotated[Path, typer.Argument(help="A table of request_id, and label and sublabel, or spans.")],
    task: TaskOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Add people's labels, which win over the teacher's. For your LLM's answers, see `log answer`."""
    with live_task(task) as live:
        from sortgate.live.label_sheet import import_table

        done = import_table(live, file, encoding)
    print(
        f"Imported {plural(done.added, 'label')}; {done.unchanged:,} were there already, and "
        f"{plural(done.blank, 'row')} had none. They train at the next `sortgate learn`, and do not count in "
        "the spot check."
    )
    _warn_of_outdated(done.outdated)


def _warn_of_outdated(count: int) -> None:
    if count:
        warn(
            f"{count:,} of the labels name a class that is no longer in classes.yaml. Put the new name into "
            "the table and import it, or label them again under Fix in `sortgate watch`."
        )
