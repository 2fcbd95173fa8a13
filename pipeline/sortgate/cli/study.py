"""`sortgate study`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import Page
from sortgate.errors import SortgateError, needs
from sortgate.runtime.files import write_json
from sortgate.runtime.model import form_of

if TYPE_CHECKING:
    from sortgate.inputs import Record
    from sortgate.measure.intervals import Estimate
    from sortgate.project.study.conduct import Results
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
        from sortgate.project.study.conduct import conduct
        from sortgate.project.study.plot import write_plot
        from sortgate.project.study.trials import Trials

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
    own, truth = task.params.dataset.columns, form_of(task.kind.name).labelled_by[0]
    columns = Columns(
        **own.model_copy(update={truth: getattr(own, truth) or truth}).model_dump(
            include={"text", "title", truth}
        )
    )
    sets = {path.stem: list(read(path, columns)) for path in paths}
    if fault := next((record for records in sets.values() for record in records if record.problem), None):
        raise SortgateError(f"{fault.where} cannot be read: {fault.problem and fault.problem.detail}")
    return sets
