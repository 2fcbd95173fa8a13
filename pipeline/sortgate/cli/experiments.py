"""Try arms: `arms` and `compare`."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import DataOption, Page, cell
from sortgate.errors import SortgateError, needs

if TYPE_CHECKING:
    from sortgate.project.arms import ArmStatus

_FIGURES = ("accuracy", "ece", "coverage")


def arms(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
    file: Annotated[Path, typer.Option(help="Each arm's name, and the params it sets.")] = Path("arms.yaml"),
    run: Annotated[bool, typer.Option(help="Run the queue, or only fill it.")] = True,
) -> None:
    """Queue the arms of a file as DVC experiments, and run them. Exit code 1 if one fails."""
    with needs("experiments", "sortgate arms"):
        from sortgate.project.arms import launch, read_arms
        from sortgate.project.runs import require_project

    require_project()
    statuses = launch(read_arms(file, names or ()), run)
    header = ["arm", "state", "task", "checks", *(f"validation {name}" for name in _FIGURES)]
    Page(markdown=False).table(
        header, [row + [""] * (len(header) - len(row)) for s in statuses for row in _rows(s)]
    )
    if failed := [arm.name for arm in statuses if arm.state == "failed"]:
        print("\n".join(f"{name} failed. To see why: dvc queue logs {name}" for name in failed))
        raise typer.Exit(1)


def _rows(arm: "ArmStatus") -> list[list[str]]:
    if not arm.run:
        return [[arm.name, arm.state]]
    metrics = {task: arm.run.metrics(task) for task in arm.run.tasks}
    return [
        [arm.name, arm.state, task, "pass" if found["gates_passed"] else "FAIL"]
        + [f"{found['validation'][name]:.3f}" for name in _FIGURES]
        for task, found in metrics.items()
    ]


if TYPE_CHECKING:
    from sortgate.project.compare import Comparison, Difference


class Split(StrEnum):
    VALIDATION = "validation"
    TEST = "test"


class OutputFormat(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    JSON = "json"


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="An experiment, a git revision, or workspace.")],
    others: Annotated[list[str], typer.Argument(metavar="B...", help="Each is compared with A.")],
    task: Annotated[str | None, typer.Option(metavar="NAME", help="By default, all that they share.")] = None,
    split: Annotated[Split, typer.Option(help="Choose on validation; test only reports.")] = Split.VALIDATION,
    data: DataOption = None,
    format: Annotated[OutputFormat, typer.Option()] = OutputFormat.TABLE,
) -> None:
    """Show which params differ, and B minus A for each figure, with a paired 95% interval."""
    with needs("experiments", "sortgate compare"):
        from sortgate.project.compare import common_tasks, compare, ranking
        from sortgate.project.runs import find_run

    first, *rest = runs = [find_run(name) for name in (a, *others)]
    tasks = common_tasks(runs, task)
    if data and (len(tasks) > 1 or split == Split.TEST):
        raise SortgateError(f"--data takes no --split, and one --task of: {', '.join(tasks)}.")
    comparisons = [compare(first, run, name, data or split.value) for name in tasks for run in rest]
    rankings = {name: ranking(runs, name) for name in tasks}
    if format == OutputFormat.JSON:
        print(json.dumps({"comparisons": list(map(asdict, comparisons)), "ranking": rankings}, indent=2))
        return
    page = Page(markdown=format == OutputFormat.MARKDOWN)
    for comparison in comparisons:
        _show(page, comparison)
    if len(rest) > 1:
        for name, order in rankings.items():
            page.line(f"{name}, ranked on validation alone: {', '.join(order)}")


def _show(page: Page, found: "Comparison") -> None:
    page.heading(f"{found.task}: A = {found.a}, B = {found.b}, on {found.rows:,} {found.split} rows")
    for note in found.notes:
        page.line(note)
    if found.params:
        page.table(["param", "A", "B"], [[key, *map(cell, pair)] for key, pair in found.params.items()])
    else:
        page.line("No param differs.")
    page.table(
        ["figure", "A", "B", "B minus A (95% interval)", "verdict"], list(map(_row, found.differences))
    )


def _row(difference: "Difference") -> list[str]:
    gap = difference.b_minus_a
    return [
        difference.figure,
        *(f"{side.value:.3f}" if side else "" for side in (difference.a, difference.b)),
        f"{gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})" if gap else "",
        difference.verdict,
    ]
