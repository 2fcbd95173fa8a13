"""A run's measures, through its bundle. Every run meets the same resamples of a set's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from numpy.typing import NDArray

from sortgate.data.readers import check_names, run_checks
from sortgate.data.rows import Row, read_split
from sortgate.errors import SortgateError
from sortgate.evaluation.fresh import fresh_rows
from sortgate.experiments.runs import Run
from sortgate.export.evidence import read_evidence
from sortgate.inputs import Record
from sortgate.report.evaluation import Side
from sortgate.report.figures import COMMON, statistics
from sortgate.report.scorecard import entries
from sortgate.runtime.bundle import model_files, open_bundle
from sortgate.runtime.files import read_json
from sortgate.stats.intervals import Statistic, draws, mean
from sortgate.task import Task

TEST = "test"


@dataclass(frozen=True)
class Measured:
    draws: dict[str, dict[str, NDArray]]
    """By set and measure: the figure, then its value on each resample."""
    rows: dict[str, dict[str, int]]
    graph_bytes: int


def require_measures(task: Task, names: Sequence[str]) -> None:
    known = {*COMMON, *task.kind.measures.STATISTICS, *check_names(task.params.dataset)}
    if unknown := [name for name in names if name not in known]:
        raise SortgateError(
            f"{task.name} has no measure {', '.join(unknown)} (it has: {', '.join(sorted(known))})."
        )


def measure(run: Run, task: Task, names: Sequence[str], outside: Mapping[str, list[Record]]) -> Measured:
    """The reader's checks bring their own cases, and count with the test split."""
    with TemporaryDirectory() as scratch:
        folder = run.fetch(task.paths.bundle, Path(scratch))
        bundle, evidence, spec = (
            open_bundle(folder),
            read_evidence(folder),
            read_json(model_files(folder).spec),
        )
        rows = read_split(run.fetch(task.paths.dataset, Path(scratch)), TEST)
        sets = {TEST: rows} | {
            name: fresh_rows(found, spec, evidence).sampled for name, found in outside.items()
        }
        sides = {name: Side(bundle, _some(name, rows)) for name, rows in sets.items()}
        found = {name: _statistics(task, side, names) for name, side in sides.items()}
        if set(names) - set(found[TEST]):
            sources = run.fetch(task.paths.sources, Path(scratch))
            folders = {name: sources / name for name in task.sources}
            for check in run_checks(folders, task.params.dataset, sides[TEST].parse):
                found[TEST][check.name] = mean(check.passed), len(check.passed)
        graph_bytes = model_files(folder).graph.stat().st_size
    chosen = {place: {n: own[n] for n in names if n in own} for place, own in found.items()}
    return Measured(
        draws={place: {n: draws(*pair) for n, pair in own.items()} for place, own in chosen.items()},
        rows={place: {n: count for n, (_, count) in own.items()} for place, own in chosen.items()},
        graph_bytes=graph_bytes,
    )


def _statistics(task: Task, side: Side, names: Sequence[str]) -> dict[str, tuple[Statistic, int]]:
    measures = task.kind.measures
    found = statistics(entries(side, measures.mark_rows(side)))
    found |= {name: make(side) for name, make in measures.STATISTICS.items() if name in names}
    return {name: (found[name], len(side.rows)) for name in names if name in found}


def _some(name: str, rows: list[Row]) -> list[Row]:
    if not rows:
        raise SortgateError(f"{name} holds no row that is new to the model.")
    return rows
