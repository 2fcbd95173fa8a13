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
from sortgate.report.evaluation import Evaluation, evaluate
from sortgate.runtime.bundle import model_files, open_bundle
from sortgate.runtime.files import read_json
from sortgate.stats.calibration import ece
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
    known = {*_COMMON, *task.module("measures").STATISTICS, *check_names(task.params.dataset)}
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
        evaluations = {name: evaluate(_some(name, rows), bundle, bundle) for name, rows in sets.items()}
        found = {name: _statistics(task, evaluation, names) for name, evaluation in evaluations.items()}
        if set(names) - set(found[TEST]):
            sources = run.fetch(task.paths.sources, Path(scratch))
            folders = {name: sources / name for name in task.sources}
            for check in run_checks(folders, task.params.dataset, evaluations[TEST].model.parse):
                found[TEST][check.name] = mean(check.passed), len(check.passed)
        graph_bytes = model_files(folder).graph.stat().st_size
    chosen = {place: {n: own[n] for n in names if n in own} for place, own in found.items()}
    return Measured(
        draws={place: {n: draws(*pair) for n, pair in own.items()} for place, own in chosen.items()},
        rows={place: {n: count for n, (_, count) in own.items()} for place, own in chosen.items()},
        graph_bytes=graph_bytes,
    )


_COMMON = {
    "accuracy": lambda _, side: mean(side.correct),
    "ece": lambda _, side: lambda rows: ece(side.confidence[rows], side.correct[rows]),
    "coverage": lambda _, side: mean(side.accepted),
}


def _statistics(task: Task, evaluation: Evaluation, names: Sequence[str]) -> dict[str, tuple[Statistic, int]]:
    makers = _COMMON | task.module("measures").STATISTICS
    return {n: (makers[n](evaluation, evaluation.model), len(evaluation.rows)) for n in names if n in makers}


def _some(name: str, rows: list[Row]) -> list[Row]:
    if not rows:
        raise SortgateError(f"{name} holds no row that is new to the model.")
    return rows
