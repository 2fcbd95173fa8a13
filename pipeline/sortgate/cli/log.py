"""`sortgate log`: export, prune, forget, and hand answers back."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sortgate.cli.common import EncodingOption, TaskOption, opened_log, say
from sortgate.errors import SortgateError

app = typer.Typer(help="Export the log, delete from it, or add your LLM's answers.", no_args_is_help=True)


@app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE.parquet", help="It will hold the texts.")],
    task: TaskOption = None,
) -> None:
    """Write every request to Parquet."""
    if file.suffix.lower() != ".parquet":
        raise SortgateError(f"{file} must end in .parquet.")
    with opened_log(task) as (_, log):
        from sortgate.cli.output import whole_file
        from sortgate.live.log import upkeep

        with whole_file(file) as partial:
            rows = upkeep.export(log, partial)
    print(f"Wrote {rows:,} requests to {file}.")


@app.command()
def prune(
    days: Annotated[float, typer.Option(min=0, help="Keep the requests of so many days.")],
    task: TaskOption = None,
) -> None:
    """Delete old requests. Their counts stay."""
    with opened_log(task) as (_, log):
        from sortgate.live.log import upkeep

        print(f"Deleted {upkeep.prune(log, days):,} requests.")


@app.command()
def forget(
    request_ids: Annotated[
        list[int], typer.Argument(metavar="REQUEST_ID...", help="As the answers gave them.")
    ],
    task: TaskOption = None,
) -> None:
    """Erase the text and the answer of these requests, and of all others with the same text."""
    with opened_log(task) as (home, log):
        from sortgate.live.log import upkeep

        print(f"Forgot {upkeep.forget(log, request_ids):,} requests.")
    if (home.folder / "snapshot.parquet").exists():
        say("A model may have trained on them. Run `sortgate learn --force`, and then `dvc gc --workspace`.")


@app.command()
def answer(
    file: Annotated[Path, typer.Argument(help="A table of request_id, and label and sublabel, or spans.")],
    task: TaskOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Hand back your LLM's answers to the requests that came back with ask_teacher."""
    with opened_log(task) as (home, log):
        from sortgate.live.handback import awaiting, hand_back, read_answers

        answers = read_answers(file, home.classes.kind, encoding)
        with log.read() as connection:
            for request_id, _ in answers:  # Before any is logged.
                awaiting(connection, home, request_id)
        sources = Counter(hand_back(home, log, *each).source for each in answers)
    print(f"Logged {sources['teacher']:,} answers, and {sources['none']:,} invalid ones.")
