"""Try other params: `arms`, `compare` and `study`."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import DataOption, Page, cell
from sortgate.errors import SortgateError, needs
from sortgate.runtime.files import write_json

if TYPE_CHECKING:
    from sortgate.certify.intervals import Estimate
    from sortgate.project.experiments import ArmStatus, Comparison, Difference
    from sortgate.project.study import ArmResult, Results

_FIGURES = ("accuracy", "ece", "coverage")
_MEANINGS = {
    "adopt": "adopt {}",
    "regression": "{} clearly regresses, so from-scratch stands",
    "no gain": "{} brings no gain, so from-scratch stands",
    "inconclusive": "inconclusive for {}, so from-scratch stands",
}


class Split(StrEnum):
    VALIDATION = "validation"
    TEST = "test"


class OutputFormat(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    JSON = "json"


def arms(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", help="By default, all.")] = None,
    file: Annotated[Path, typer.Option(help="Each arm's name, and the params it sets.")] = Path("arms.yaml"),
    run: Annotated[bool, typer.Option(help="Run the queue, or only fill it.")] = True,
) -> None:
    """Queue the arms of a file as DVC experiments, and run them. Exit code 1 if one fails."""
    with needs("experiments", "sortgate arms"):
        from sortgate.project.experiments import launch, read_arms
        from sortgate.project.runs import require_project

    require_project()
    statuses = launch(read_arms(file, names or ()), run)
    header = ["arm", "state", "task", "checks", *(f"validation {name}" for name in _FIGURES)]
    rows = [row for status in statuses for row in _arm_rows(status)]
    Page(markdown=False).table(header, [row + [""] * (len(header) - len(row)) for row in rows])
    if failed := [arm.name for arm in statuses if arm.state == "failed"]:
        print("\n".join(f"{name} failed. To see why: dvc queue logs {name}" for name in failed))
        raise typer.Exit(1)


def _arm_rows(arm: "ArmStatus") -> list[list[str]]:
    if not arm.run:
        return [[arm.name, arm.state]]
    metrics = {task: arm.run.metrics(task) for task in arm.run.tasks}
    return [
        [arm.name, arm.state, task, "pass" if found["gates_passed"] else "FAIL"]
        + [f"{found['validation'][name]:.3f}" for name in _FIGURES]
        for task, found in metrics.items()
    ]


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="An experiment, a git revision, or workspace.")],
    others: Annotated[list[str], typer.Argument(metavar="B", help="Each is compared with A.")],
    task: Annotated[str | None, typer.Option(metavar="NAME", help="By default, all that they share.")] = None,
    split: Annotated[Split, typer.Option(help="Choose on validation; test only reports.")] = Split.VALIDATION,
    data: DataOption = None,
    format: Annotated[OutputFormat, typer.Option()] = OutputFormat.TABLE,
) -> None:
    """Show which params differ, and B minus A for each figure, with a paired 95% interval."""
    with needs("experiments", "sortgate compare"):
        from sortgate.project.experiments import common_tasks, compare, ranking
        from sortgate.project.runs import find_run

    runs = [find_run(name) for name in (a, *others)]
    first, *rest = runs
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
        _show_comparison(page, comparison)
    if len(rest) > 1:
        for name, order in rankings.items():
            page.line(f"{name}, ranked on validation alone: {', '.join(order)}")


def _show_comparison(page: Page, found: "Comparison") -> None:
    page.heading(f"{found.task}: A = {found.a}, B = {found.b}, on {found.rows:,} {found.split} rows")
    for note in found.notes:
        page.line(note)
    if found.params:
        page.table(["param", "A", "B"], [[key, *map(cell, pair)] for key, pair in found.params.items()])
    else:
        page.line("No param differs.")
    page.table(
        ["figure", "A", "B", "B minus A (95% interval)", "verdict"],
        list(map(_difference_row, found.differences)),
    )


def _difference_row(difference: "Difference") -> list[str]:
    gap = difference.b_minus_a
    return [
        difference.figure,
        *(f"{side.value:.3f}" if side else "" for side in (difference.a, difference.b)),
        f"{gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})" if gap else "",
        difference.verdict,
    ]


def study(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The committed arms, seeds, measures and rule.")
    ],
    outside: Annotated[
        list[Path] | None,
        typer.Option(metavar="DATA", help="Labelled data to repeat the measures on. Repeatable."),
    ] = None,
    force_stage_b: Annotated[
        bool, typer.Option("--force-stage-b", help="Even if stage A does not pass.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the tables as Markdown.")] = False,
) -> None:
    """Run a pre-registered study of pre-training as DVC experiments, and apply its rule."""
    with needs("train", "sortgate study"):
        from sortgate.project.study import conduct

    record, plot = file.with_suffix(".json"), file.with_suffix(".svg")
    results = conduct(file, outside or [], force_stage_b, plot)
    write_json(record, asdict(results))
    page = Page(markdown)
    _show_study(page, results)
    page.line(f"Wrote {record} and {plot}.")


def _show_study(page: Page, results: "Results") -> None:
    page.line(f"Verdict: {_MEANINGS[results.verdict].format(results.challenger)}.")
    page.table(
        ["arm", "role", "seeds", "learning rate", "validation accuracy", "TFLOP", "graph bytes"],
        [_study_row(name, arm) for name, arm in results.arms.items()],
    )
    for place, figures in results.arms[results.challenger].figures.items():
        values, gaps = [], []
        for name, own in figures.items():
            values.append([name, *(_percent(arm.figures[place][name]) for arm in results.arms.values())])
            differences = [_percent(c.differences[place][name], "+") for c in results.contests.values()]
            gaps.append([name, f"{own.rows:,}" if own else "", *differences])
        page.heading(f"{place}, in percent, with 95% intervals over seeds and rows")
        page.table(["measure", *results.arms], values)
        page.table(["measure", "rows", *(f"{results.challenger} minus {c}" for c in results.contests)], gaps)
    for control, contest in results.contests.items():
        page.line(f"Against {control}: {contest.verdict}.")


def _study_row(name: str, arm: "ArmResult") -> list[str]:
    training = [f"{len(arm.experiments)}", f"{arm.learning_rate:g}", f"{arm.validation_accuracy:.1%}"]
    return [name, arm.role, *training, f"{arm.flops / 1e12:.3g}", f"{arm.graph_bytes:,}"]


def _percent(found: "Estimate | None", sign: str = "") -> str:
    if found is None:
        return "not measured"
    value, low, high = (f"{100 * share:{sign}.1f}" for share in (found.value, found.low, found.high))
    return f"{value} ({low} to {high})"
