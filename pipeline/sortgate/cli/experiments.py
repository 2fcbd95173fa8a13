"""Try arms: `arms` and `compare`.

`sortgate study`.
"""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import DataOption, Page, cell
from sortgate.errors import SortgateError, needs
from sortgate.runtime.files import write_json
from sortgate.schema import Schema

if TYPE_CHECKING:
    from sortgate.project.experiments import ArmStatus

_FIGURES = ("accuracy", "ece", "coverage")


def arms(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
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
    from sortgate.project.experiments import Comparison, Difference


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
        from sortgate.project.experiments import common_tasks, compare, ranking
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


if TYPE_CHECKING:
    from sortgate.certify.intervals import Estimate
    from sortgate.inputs import Record
    from sortgate.project.study import Results
    from sortgate.task import Task

_MEANINGS = {
    "adopt": "adopt {}",
    "regression": "{} clearly regresses, so from-scratch stands",
    "no gain": "{} brings no gain, so from-scratch stands",
    "inconclusive": "inconclusive for {}, so from-scratch stands",
}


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
        from sortgate.project.study import Trials, conduct, write_plot

    trials = Trials(file)
    results = conduct(trials, _read_outside(outside or [], trials.task), force_stage_b)
    record, plot = file.with_suffix(".json"), file.with_suffix(".svg")
    write_json(record, asdict(results))
    write_plot(
        results, list(dict.fromkeys([*trials.study.rule.any_gain, *trials.study.rule.no_regression])), plot
    )
    page = Page(markdown)
    show(page, results)
    page.line(f"Wrote {record} and {plot}.")


def show(page: Page, results: "Results") -> None:
    arms = results.arms.values()
    page.line(f"Verdict: {_MEANINGS[results.verdict].format(results.challenger)}.")
    page.table(
        ["arm", "role", "seeds", "learning rate", "validation accuracy", "TFLOP", "graph bytes"],
        [
            [
                name,
                a.role,
                f"{len(a.experiments)}",
                f"{a.learning_rate:g}",
                f"{a.validation_accuracy:.1%}",
                f"{a.flops / 1e12:.3g}",
                f"{a.graph_bytes:,}",
            ]
            for name, a in results.arms.items()
        ],
    )
    for place, figures in results.arms[results.challenger].figures.items():
        page.heading(f"{place}, in percent, with 95% intervals over seeds and rows")
        page.table(
            ["measure", *results.arms],
            [[name, *(_percent(arm.figures[place][name]) for arm in arms)] for name in figures],
        )
        contests = results.contests.values()
        page.table(
            ["measure", "rows", *(f"{results.challenger} minus {control}" for control in results.contests)],
            [
                [
                    name,
                    f"{own.rows:,}" if own else "",
                    *(_percent(c.differences[place][name], "+") for c in contests),
                ]
                for name, own in figures.items()
            ],
        )
    for control, contest in results.contests.items():
        page.line(f"Against {control}: {contest.verdict}.")


def _percent(found: "Estimate | None", sign: str = "") -> str:
    if found is None:
        return "not measured"
    value, low, high = (f"{100 * share:{sign}.1f}" for share in (found.value, found.low, found.high))
    return f"{value} ({low} to {high})"


def _read_outside(paths: list[Path], task: "Task") -> dict[str, list["Record"]]:
    """Before the first run, so that a fault in them does not show hours later."""
    from sortgate.inputs import Columns, read

    names = [path.stem for path in paths]
    if len({"test", *names}) <= len(names):
        raise SortgateError('Each --outside file needs a name of its own, and none may be called "test".')
    own, truth = task.params.dataset.columns, Schema.of_kind(task.kind.name).columns[0]
    columns = Columns(
        **own.model_copy(update={truth: getattr(own, truth) or truth}).model_dump(
            include={"text", "title", truth}
        )
    )
    sets = {path.stem: list(read(path, columns)) for path in paths}
    if fault := next((record for records in sets.values() for record in records if record.problem), None):
        raise SortgateError(f"{fault.where} cannot be read: {fault.problem and fault.problem.detail}")
    return sets
