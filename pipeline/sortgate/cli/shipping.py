"""Decide what ships: `check`, `promote`, `rollback` and `publish`."""

import json
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sortgate import storage
from sortgate.cli.common import DataOption, Page, TaskOption, cell, live_task, say, warn
from sortgate.errors import SortgateError, needs

if TYPE_CHECKING:
    from sortgate.project.promote import Result, Shipment


def check(
    base: Annotated[
        str | None,
        typer.Option(metavar="REV", help="Print Markdown, with the params and metrics that differ from REV."),
    ] = None,
) -> None:
    """Exit 1 unless the lock is in step and every quality check passes. It needs no data or training."""
    with needs("experiments", "sortgate check"):
        from sortgate.project.promote import check
        from sortgate.project.runs import WORKSPACE, find_run
        from sortgate.project.tools import dvc

    results, page = check(find_run(WORKSPACE)), Page(markdown=base is not None)
    failed = sum(not result.passed for result in results)
    outcome = f"{failed} of {len(results)} failed" if failed else "all passed"
    page.heading(f"sortgate check: {outcome}")
    _show(page, results)
    if base is not None:
        commit = find_run(base).commit or "HEAD"
        for subject in ("params", "metrics"):
            page.heading(f"{subject.capitalize()} against {base}")
            # Not DVC's own --md, which would let a param's value into the page as markup.
            files = json.loads(dvc(subject, "diff", "--json", commit))
            rows = [_change(key, change) for file in files.values() for key, change in file.items()]
            if rows:
                page.table(["name", "base", "now", "change"], rows)
            else:
                page.line("No change.")
    raise typer.Exit(1 if failed else 0)


def promote(
    arm: Annotated[str, typer.Argument(metavar="EXP", help="An experiment, or HEAD for a committed run.")],
    data: DataOption = None,
) -> None:
    """Commit and tag a DVC run, if it passes its checks. For a version from `learn`, see `approve`."""
    if _is_live_version(arm):
        raise SortgateError(
            f"promote takes a DVC run. For version {arm} of the live gate, run `sortgate approve` if it is "
            f"waiting, or else `sortgate rollback {arm}`."
        )
    with needs("experiments", "sortgate promote"):
        from sortgate.project.promote import judge, promote
        from sortgate.project.runs import find_run

    run = find_run(arm)
    results = judge(run, data)
    if results:
        _show(Page(markdown=False), results)
    if failed := [f"{result.task} {result.check}" for result in results if not result.passed]:
        raise SortgateError(f"{arm} was not promoted, and nothing changed. It fails: {', '.join(failed)}.")
    _finish(f"Promoted {arm}", promote(run))


def rollback(
    revision: Annotated[
        str | None,
        typer.Argument(
            metavar="REV",
            help="A version, as in TASK@v1.0.0, or a commit. With a teacher, also a number from `status`, "
            "or nothing for the version before.",
        ),
    ] = None,
    task: TaskOption = None,
) -> None:
    """Put an earlier model back in prod: a live gate's version, or a run with its params and lock."""
    if revision is None or _is_live_version(revision):
        with live_task(task) as live:
            from sortgate.live import lifecycle

            version = lifecycle.roll_back(live, int(revision) if revision else None)
        print(f"Version {version.number} is in service again.")
        return
    with needs("experiments", "sortgate rollback"):
        from sortgate.project.promote import roll_back
        from sortgate.project.runs import find_run

    _finish(f"Rolled back to {revision}", roll_back(find_run(revision)))


def publish(
    folder: Annotated[Path, typer.Argument(help="data/TASK/bundle, or data/TASK/dataset.")],
    location: Annotated[
        str, typer.Argument(help="A folder, an fsspec URL, hf://OWNER/NAME or hf://datasets/OWNER/NAME.")
    ],
) -> None:
    """Copy a bundle or a data set, read it back, and print its pinned location."""
    pinned = storage.publish(folder, location)
    say("Published; every file read back with its sha256.")
    print(pinned)


def _has_teacher() -> bool:
    return any(Path().glob("live/*/live.yaml"))


def _is_live_version(revision: str) -> bool:
    return _has_teacher() and bool(re.fullmatch(r"\d{1,6}", revision))  # A longer one is a commit.


def _show(page: Page, results: list["Result"]) -> None:
    rows = [[r.task, r.check, "pass" if r.passed else "FAIL", r.needs, r.found] for r in results]
    page.table(["task", "check", "result", "needs", "found"], rows)


def _change(key: str, change: dict[str, Any]) -> list[str]:
    difference = f"{change['diff']:+.4g}" if "diff" in change else ""
    return [key, cell(change["old"]), cell(change["new"]), difference]


def _finish(done: str, shipment: "Shipment") -> None:
    """Say what was shipped and, if a task has a teacher, put it in service."""
    if shipment.tags:
        print(f"{done}, and tagged {', '.join(shipment.tags)}.")
    else:
        print(f"{done}: only the checkout was left to do.")
    print("To share it: dvc push && git push --follow-tags")
    if shipment.before:
        print(f"To undo it:  sortgate rollback {shlex.quote(shipment.before)}")
    for warning in shipment.warnings:
        warn(warning)
    if _has_teacher():
        _put_in_service(shipment.tags)


def _put_in_service(tags: list[str]) -> None:
    from sortgate.live import lifecycle
    from sortgate.live.task import live_tasks
    from sortgate.project.runs import artifact

    for name in live_tasks(Path()):
        if any(tag.startswith(f"{artifact(name)}#") for tag in tags):
            with live_task(name) as live:
                if version := lifecycle.adopt(live, promoted=True):
                    print(f"It is in service as version {version.number} of {name}.")
                else:
                    print(f"The live gate of {name} has this model already.")
