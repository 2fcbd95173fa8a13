"""Run stage A, apply the rule once, and go on to stage B if it passes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sortgate.inputs import Record
from sortgate.progress import progress
from sortgate.stats.intervals import Estimate
from sortgate.study.measure import TEST, Measured, measure, require_measures
from sortgate.study.rule import StudyVerdict, difference, pooled, verdict, worst
from sortgate.study.trials import ArmRuns, Trials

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
