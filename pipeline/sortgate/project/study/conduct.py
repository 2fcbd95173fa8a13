"""Run stage A, measure each run through its bundle, apply the rule once, and if it passes run stage B."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from sortgate.certify.fresh import fresh_rows
from sortgate.data.readers import check_names, run_checks
from sortgate.data.rows import Row, read_split
from sortgate.errors import SortgateError
from sortgate.inputs import Record
from sortgate.measure.figures import COMMON, statistics
from sortgate.measure.intervals import Estimate, Statistic, draws, mean
from sortgate.measure.scorecard import Side, entries
from sortgate.progress import progress
from sortgate.project.runs import Run
from sortgate.project.study.rule import StudyVerdict, difference, pooled, verdict, worst
from sortgate.project.study.trials import ArmRuns, Trials
from sortgate.runtime.bundle import model_files, open_bundle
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
        bundle = open_bundle(folder)
        rows = read_split(run.fetch(task.paths.dataset, Path(scratch)), TEST)
        sets = {TEST: rows} | {name: fresh_rows(found, folder).sampled for name, found in outside.items()}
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


Figures = dict[str, dict[str, Estimate | None]]
"""By set and measure."""


@dataclass(frozen=True, kw_only=True)
class ArmResult:
    role: str
    """control, pre-trained or exploratory."""
    experiments: list[str]
    validation_by_rate: dict[float, float]
    learning_rate: float
    validation_accuracy: float
    flops: float
    graph_bytes: int
    figures: Figures


@dataclass(frozen=True, kw_only=True)
class Contest:
    verdict: StudyVerdict
    differences: Figures
    """The challenger minus the control."""


@dataclass(frozen=True, kw_only=True)
class Results:
    task: str
    verdict: StudyVerdict
    challenger: str
    """The pre-trained arm of stage A that is most accurate on validation. The rule judges no other."""
    contests: dict[str, Contest]
    """By control."""
    arms: dict[str, ArmResult]


def conduct(trials: Trials, outside: Mapping[str, list[Record]], force_stage_b: bool) -> Results:
    study = trials.study
    require_measures(trials.task, study.measures)
    runs = trials.run_stage(study.stage_a)
    roles = {name: "control" if arm.control else "pre-trained" for name, arm in study.stage_a.arms.items()}
    controls = [name for name, role in roles.items() if role == "control"]
    challenger = max(
        (name for name in runs if name not in controls), key=lambda n: runs[n].validation_accuracy
    )

    def measure_all(arms: dict[str, ArmRuns]) -> dict[str, list[Measured]]:
        return {
            name: [measure(run, trials.task, study.measures, outside) for run in arms[name].runs]
            for name in progress(arms, "measuring", "arm")
        }

    measured, contests = measure_all(runs), {}
    for control in controls:
        gaps = _differences(measured[challenger], measured[control])
        contests[control] = Contest(verdict=verdict(study.rule, gaps[TEST]), differences=gaps)
    outcome = worst([contest.verdict for contest in contests.values()])

    if study.stage_b and (outcome == "adopt" or force_stage_b):
        later = trials.run_stage(study.stage_b)
        runs, measured = runs | later, measured | measure_all(later)
    arms = {name: _result(roles.get(name, "exploratory"), runs[name], measured[name]) for name in runs}
    return Results(task=study.task, verdict=outcome, challenger=challenger, contests=contests, arms=arms)


def _seeds(measured: list[Measured], place: str, name: str) -> NDArray:
    return np.stack([run.draws[place][name] for run in measured])


def _differences(arm: list[Measured], control: list[Measured]) -> Figures:
    return {
        place: {
            name: difference(_seeds(arm, place, name), _seeds(control, place, name), rows)
            for name, rows in counts.items()
        }
        for place, counts in control[0].rows.items()
    }


def _result(role: str, arm: ArmRuns, measured: list[Measured]) -> ArmResult:
    return ArmResult(
        role=role,
        experiments=[run.name for run in arm.runs],
        validation_by_rate=arm.rates,
        learning_rate=arm.learning_rate,
        validation_accuracy=arm.validation_accuracy,
        flops=arm.flops,
        graph_bytes=max(run.graph_bytes for run in measured),
        figures={
            place: {name: pooled(_seeds(measured, place, name), rows) for name, rows in counts.items()}
            for place, counts in measured[0].rows.items()
        },
    )
