"""`sortgate compare`."""

import json
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.tables import Page, cell
from sortgate.extras import needs

if TYPE_CHECKING:
    from sortgate.experiments.compare import Comparison, Difference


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
    format: Annotated[OutputFormat, typer.Option()] = OutputFormat.TABLE,
) -> None:
    """Show which params differ, and B minus A for each figure, with a paired 95% interval."""
    with needs("experiments", "sortgate compare"):
        from sortgate.experiments.compare import common_tasks, compare, ranking
        from sortgate.experiments.runs import find_run

    first, *rest = runs = [find_run(name) for name in (a, *others)]
    tasks = common_tasks(runs, task)
    comparisons = [compare(first, run, name, split.value) for name in tasks for run in rest]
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
