"""`sortgate arms`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.tables import Page
from sortgate.extras import needs

if TYPE_CHECKING:
    from sortgate.experiments.arms import ArmStatus

_FIGURES = ("accuracy", "ece", "coverage")


def arms(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
    file: Annotated[Path, typer.Option(help="Each arm's name, and the params it sets.")] = Path("arms.yaml"),
    run: Annotated[bool, typer.Option(help="Run the queue, or only fill it.")] = True,
) -> None:
    """Queue the arms of a file as DVC experiments, and run them. Exit code 1 if one fails."""
    with needs("experiments", "sortgate arms"):
        from sortgate.experiments.arms import launch, read_arms
        from sortgate.experiments.runs import require_project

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
