"""`sortgate labels`: people's labels, out to a table and in from one."""

from pathlib import Path
from typing import Annotated

import typer

from sortgate.cli.common import EncodingOption, TaskOption, opened_log
from sortgate.cli.output import write_file
from sortgate.errors import SortgateError

app = typer.Typer(help="Export people's labels, or import them from your own tool.", no_args_is_help=True)


@app.command()
def export(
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
    with opened_log(task) as (home, log), log.read() as connection:
        from sortgate.live import fixes
        from sortgate.live.labels import Queue

        rows = list(fixes.export_rows(connection, home, Queue.CHECK if spot_check else Queue.FIX, unlabelled))
    write_file(file, [rows], fixes.fields(home.classes.kind))
    print(f"Wrote {len(rows):,} rows to {file}, {sum(bool(row.answer) for row in rows):,} with a label.")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A table of request_id, and label and sublabel, or spans.")],
    task: TaskOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Add labels that win over the teacher's at the next `learn`. They never count in the spot check."""
    with opened_log(task) as (home, log):
        from sortgate.live.fixes import import_table

        done = import_table(home, log, file, encoding)
    print(
        f"Imported {done.added:,} labels; {done.unchanged:,} were there already, and {done.blank:,} rows had "
        "none. They train at the next `sortgate learn`, and do not count in the spot check."
    )
