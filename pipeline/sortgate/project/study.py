"""Run a pre-registered study of pre-training as DVC experiments, and measure each through its bundle.

An experiment's name ends in a hash of its params and of the committed pipeline, so one that is done is found
again after an interruption or an unrelated commit. DVC's run cache shares stages between runs.
"""

import hashlib
import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from sortgate.certify.evaluate import fresh_rows
from sortgate.certify.intervals import Estimate, Statistic, draws, mean
from sortgate.certify.scorecard import COMMON, Side, entries, lower_is_better, statistics
from sortgate.data.readers import check_names, run_checks
from sortgate.data.rows import read_split
from sortgate.errors import SortgateError
from sortgate.inputs import Columns, Record, read
from sortgate.progress import progress
from sortgate.project import promote
from sortgate.project.experiments import override, validate
from sortgate.project.preregistration import (
    RATE,
    SEEDS,
    Arm,
    Stage,
    Study,
    StudyVerdict,
    difference,
    parse_study,
    pooled,
    verdict,
    worst,
)
from sortgate.project.runs import Run, find_experiment, find_run
from sortgate.project.tools import dvc, git
from sortgate.report.pages import NO_METADATA, STYLE
from sortgate.runtime.bundle import model_files, open_bundle
from sortgate.schema import Schema
from sortgate.task import Paths, Task

TEST = "test"
Figures = dict[str, dict[str, Estimate | None]]
"""Estimates, by set of rows and measure."""
_COLOURS = {"control": "#5f646d", "pre-trained": "#1f5fbf", "exploratory": "#c77700"}


@dataclass(frozen=True)
class ArmRuns:
    rates: dict[float, float]
    """Validation accuracy at each learning rate, with the first seed."""
    learning_rate: float
    runs: list[Run]
    """The run of each seed."""
    validation_accuracy: float
    flops: float
    """The work of one run's pre-training and fine-tuning together."""


@dataclass(frozen=True)
class Measured:
    draws: dict[str, dict[str, NDArray]]
    """By set and measure: the figure, then its value on each resample."""
    rows: dict[str, dict[str, int]]
    graph_bytes: int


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
class Comparison:
    verdict: StudyVerdict
    differences: Figures
    """The challenger minus the control."""


@dataclass(frozen=True, kw_only=True)
class Results:
    task: str
    verdict: StudyVerdict
    challenger: str
    """The pre-trained arm of stage A that is most accurate on validation. The rule judges no other."""
    contests: dict[str, Comparison]
    """The challenger against each control."""
    arms: dict[str, ArmResult]


def conduct(file: Path, outside_files: list[Path], force_stage_b: bool, plot: Path) -> Results:
    """Run stage A, apply the rule once, run stage B if it passes, and plot the figures."""
    experiments = _Experiments(file)
    study, outside = experiments.study, _read_outside(outside_files, experiments.task)
    _require_measures(experiments.task, study.measures)
    runs = experiments.run_stage(study.stage_a)
    roles = {name: "control" if arm.control else "pre-trained" for name, arm in study.stage_a.arms.items()}
    controls = [name for name, role in roles.items() if role == "control"]
    challenger = max(
        (name for name in runs if name not in controls), key=lambda n: runs[n].validation_accuracy
    )

    def measure_all(arms: dict[str, ArmRuns]) -> dict[str, list[Measured]]:
        return {
            name: [measure(run, experiments.task, study.measures, outside) for run in arms[name].runs]
            for name in progress(arms, "measuring", "arm")
        }

    measured, contests = measure_all(runs), {}
    for control in controls:
        gaps = _differences(measured[challenger], measured[control])
        contests[control] = Comparison(verdict=verdict(study.rule, gaps[TEST]), differences=gaps)
    outcome = worst([contest.verdict for contest in contests.values()])

    if study.stage_b and (outcome == "adopt" or force_stage_b):
        later = experiments.run_stage(study.stage_b)
        runs, measured = runs | later, measured | measure_all(later)
    arms = {name: _result(roles.get(name, "exploratory"), runs[name], measured[name]) for name in runs}
    results = Results(task=study.task, verdict=outcome, challenger=challenger, contests=contests, arms=arms)
    _write_plot(results, list(dict.fromkeys([*study.rule.any_gain, *study.rule.no_regression])), plot)
    return results


def _read_outside(paths: list[Path], task: Task) -> dict[str, list[Record]]:
    """Read the outside data before the first run, so that a fault in it does not show hours later."""
    names = [path.stem for path in paths]
    if len({TEST, *names}) <= len(names):
        raise SortgateError('Each --outside file needs a name of its own, and none may be called "test".')
    own, truth = task.params.dataset.columns, Schema.of_kind(task.params.kind).columns[0]
    fields: dict[str, Any] = {"text": own.text, "title": own.title, truth: getattr(own, truth) or truth}
    columns = Columns(**fields)
    if schema := task.params.dataset.answer_schema:
        columns = replace(columns, label=None).with_fields(schema.compared)
    sets = {path.stem: list(read(path, columns)) for path in paths}
    for record in chain(*sets.values()):
        if record.problem:
            raise SortgateError(f"{record.where} cannot be read: {record.problem.detail}")
    return sets


def _require_measures(task: Task, names: Sequence[str]) -> None:
    known = {*COMMON, *task.kind.measures.STATISTICS, *check_names(task.params.dataset)}
    if task.params.dataset.fields:
        known = set(COMMON)
    if unknown := [name for name in names if name not in known]:
        raise SortgateError(
            f"{task.name} has no measure {', '.join(unknown)} (it has: {', '.join(sorted(known))})."
        )


class _Experiments:
    def __init__(self, file: Path) -> None:
        """Read the study, and require that it and the pipeline are committed before any run."""
        head = find_run("HEAD")
        paths = promote.pipeline_paths([head], code=True)
        if not file.is_file():
            raise SortgateError(f"{file} does not exist. Check the path.")
        if not file.resolve().is_relative_to(Path.cwd()):
            raise SortgateError(f"{file} lies outside this project. Move it in, and commit it.")
        self.file = file.resolve().relative_to(Path.cwd())
        self.study: Study = parse_study(file.read_text("utf-8-sig"), file)
        stages = filter(None, (self.study.stage_a, self.study.stage_b))
        self.task, *_ = (self._validate(name, arm) for stage in stages for name, arm in stage.arms.items())
        if not head.text(self.file) or git("status", "--porcelain", "--", str(self.file), *paths):
            raise SortgateError(
                f"Commit {file} and the pipeline first, so that the rule comes before the runs."
            )
        made = {*promote.pipeline_paths([head], code=False)} - {"params.yaml"}
        self._pipeline = git("ls-tree", "-r", "HEAD", "--", *(path for path in paths if path not in made))

    def run_stage(self, stage: Stage) -> dict[str, ArmRuns]:
        done = {
            n: self._run_arm(n, arm.params, stage) for n, arm in stage.arms.items() if not arm.equal_compute
        }
        for name, arm in stage.arms.items():
            if arm.equal_compute:
                costliest = max(runs.flops for other, runs in done.items() if not stage.arms[other].control)
                times = costliest / done[self.study.plain_controls[0]].flops
                done[name] = self._run_arm(name, arm.params | self._lengthened(times), stage)
        return {name: done[name] for name in stage.arms}

    def _lengthened(self, times: float) -> dict[str, int]:
        control = self.study.plain_controls[0]
        finetune = self._validate(control, self.study.stage_a.arms[control]).params.finetune
        lengths = {"finetune.epochs": finetune.epochs, "finetune.max_steps": finetune.max_steps}
        return {key: math.ceil(length * times) for key, length in lengths.items() if length}

    def _run_arm(self, name: str, params: dict[str, Any], stage: Stage) -> ArmRuns:
        def run(rate: float, seed: int, target: str) -> Run:
            label = f"{name}-seed{seed}" if target == "report" else f"{name}-rate{rate:g}".replace(".", "_")
            return self._experiment(label, params | {RATE: rate} | dict.fromkeys(SEEDS, seed), target)

        epochs = {
            rate: self._selected_epoch(run(rate, stage.seeds[0], "finetune"))
            for rate in self.study.learning_rates
        }
        best = max(epochs, key=lambda rate: (epochs[rate]["accuracy"], -epochs[rate].get("loss", 0)))
        runs = [run(best, seed, "report") for seed in stage.seeds]
        return ArmRuns(
            rates={rate: epoch["accuracy"] for rate, epoch in epochs.items()},
            learning_rate=best,
            runs=runs,
            validation_accuracy=fmean(self._selected_epoch(run)["accuracy"] for run in runs),
            flops=fmean(map(self._flops, runs)),
        )

    def _experiment(self, label: str, params: dict[str, Any], target: str) -> Run:
        overrides = [override(*param) for param in sorted(self._overrides(params).items())]
        digest = hashlib.sha256(json.dumps([overrides, self._pipeline]).encode()).hexdigest()[:8]
        name = f"{label}-{digest}"
        run = find_experiment(name)
        print(f"{name}: {'done already' if run else 'running'}", file=sys.stderr, flush=True)
        if not run:
            options = (f"--set-param=params.yaml:{each}" for each in overrides)
            dvc("exp", "run", "--temp", f"--name={name}", *options, f"{target}@{self.study.task}", show=True)
            run = find_run(name)
        registered = run.text(self.file)
        if not registered or parse_study(registered, self.file).rule != self.study.rule:
            raise SortgateError(
                f"{name} ran before {self.file} had this rule, so the rule is not pre-registered. "
                "Put the rule back, or give the study new seeds."
            )
        return run

    def _overrides(self, params: dict[str, Any]) -> dict[str, Any]:
        own = {f"tasks.{self.study.task}.{key}": value for key, value in (self.study.params | params).items()}
        return own | {"epochs": None, "smoke": False}

    def _validate(self, name: str, arm: Arm) -> Task:
        try:
            return validate(self._overrides(arm.params))[self.study.task]
        except (SortgateError, KeyError) as error:
            raise SortgateError(
                f"With the arm {name} of {self.file}, for the task {self.study.task}: {error}"
            ) from error

    def _selected_epoch(self, run: Run) -> dict[str, float]:
        curve = json.loads(run.cached(Paths(self.study.task).finetune / "curve.json"))
        return next(epoch for epoch in curve if epoch["selected"])

    def _flops(self, run: Run) -> float:
        paths = Paths(self.study.task)
        return sum(json.loads(run.cached(f / "work.json"))["flops"] for f in (paths.pretrain, paths.finetune))


def measure(run: Run, task: Task, names: Sequence[str], outside: Mapping[str, list[Record]]) -> Measured:
    """Measure a run on test and on the outside data. The reader's checks count with the test split."""
    with TemporaryDirectory() as scratch:
        folder = run.fetch(task.paths.bundle, Path(scratch))
        bundle = open_bundle(folder)
        rows = read_split(run.fetch(task.paths.dataset, Path(scratch)), TEST)
        sets = {TEST: rows} | {name: fresh_rows(found, folder).sampled for name, found in outside.items()}
        if empty := [name for name, rows in sets.items() if not rows]:
            raise SortgateError(f"{empty[0]} holds no row that is new to the model.")
        sides = {name: Side(bundle, rows) for name, rows in sets.items()}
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


def _write_plot(results: Results, measures: Sequence[str], path: Path) -> None:
    """Plot each arm's figures on test, as an SVG that is the same on every rebuild."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(
            figsize=(1.4 + 2.5 * len(measures), 1.3 + 0.3 * len(results.arms)), layout="constrained"
        )
        panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
        for axes, name in zip(panels, measures, strict=True):
            for place, arm in enumerate(results.arms.values()):
                if found := arm.figures[TEST][name]:
                    axes.hlines(place, found.low, found.high, _COLOURS[arm.role])
                    axes.plot(found.value, place, "o", color=_COLOURS[arm.role], label=arm.role)
            axes.set_title(f"{name}\n{'lower' if lower_is_better(name) else 'higher'} is better", fontsize=9)
            axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=PercentFormatter(1))
        panels[0].set_yticks(range(len(results.arms)), list(results.arms))
        panels[0].invert_yaxis()
        roles = {line.get_label(): line for axes in panels for line in axes.lines}
        figure.legend(roles.values(), roles, loc="outside lower center", ncols=len(_COLOURS))
        figure.savefig(path, metadata=NO_METADATA)
