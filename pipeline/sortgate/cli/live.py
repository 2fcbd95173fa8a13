"""Change the gate that is in service: `learn`, `approve` and `stop`."""

from typing import Annotated

import typer

from sortgate.cli.common import TaskOption, opened_log
from sortgate.errors import needs, printable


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
