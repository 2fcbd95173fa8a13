"""Run a study's arms as DVC experiments.

An experiment's name ends in a hash of its params and of the committed pipeline, so one that is done is found
again after an interruption or an unrelated commit. DVC's run cache shares stages between runs.
"""

import hashlib
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from sortgate.errors import SortgateError
from sortgate.project import worktree
from sortgate.project.arms import override, validate
from sortgate.project.runs import Run, find_experiment, find_run
from sortgate.project.study.design import RATE, SEEDS, Arm, Stage, Study, parse_study
from sortgate.project.tools import dvc, git
from sortgate.task import Paths, Task


@dataclass(frozen=True)
class ArmRuns:
    rates: dict[float, float]
    """Validation accuracy at each learning rate, with the first seed."""
    learning_rate: float
    runs: list[Run]
    """One for each seed."""
    validation_accuracy: float
    flops: float
    """Of pre-training and fine-tuning together, for one run."""


class Trials:
    def __init__(self, file: Path) -> None:
        """The study and the pipeline must be committed: that is what makes the rule pre-registered."""
        head = find_run("HEAD")
        paths = worktree.pipeline_paths([head], code=True)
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
        made = {*worktree.pipeline_paths([head], code=False)} - {"params.yaml"}
        self._pipeline = git("ls-tree", "-r", "HEAD", "--", *(path for path in paths if path not in made))

    def run_stage(self, stage: Stage) -> dict[str, ArmRuns]:
        done = {
            n: self._run_arm(n, arm.params, stage) for n, arm in stage.arms.items() if not arm.equal_compute
        }
        for name, arm in stage.arms.items():
            if arm.equal_compute:
                costliest = max(runs.flops for other, runs in done.items() if not stage.arms[other].control)
                times = costliest / done[self.study.plain_controls[0]].flops
                done[name] = self._run_arm(name, arm.params | self._longer(times), stage)
        return {name: done[name] for name in stage.arms}

    def _longer(self, times: float) -> dict[str, int]:
        control = self.study.plain_controls[0]
        finetune = self._validate(control, self.study.stage_a.arms[control]).params.finetune
        lengths = {"finetune.epochs": finetune.epochs, "finetune.max_steps": finetune.max_steps}
        return {key: math.ceil(length * times) for key, length in lengths.items() if length}

    def _run_arm(self, name: str, params: dict[str, Any], stage: Stage) -> ArmRuns:
        def run(rate: float, seed: int, target: str) -> Run:
            label = f"{name}-seed{seed}" if target == "report" else f"{name}-rate{rate:g}".replace(".", "_")
            return self._experiment(label, params | {RATE: rate} | dict.fromkeys(SEEDS, seed), target)

        epochs = {
            rate: self._kept(run(rate, stage.seeds[0], "finetune")) for rate in self.study.learning_rates
        }
        best = max(epochs, key=lambda rate: (epochs[rate]["accuracy"], -epochs[rate].get("loss", 0)))
        runs = [run(best, seed, "report") for seed in stage.seeds]
        return ArmRuns(
            rates={rate: epoch["accuracy"] for rate, epoch in epochs.items()},
            learning_rate=best,
            runs=runs,
            validation_accuracy=fmean(self._kept(run)["accuracy"] for run in runs),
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

    def _kept(self, run: Run) -> dict[str, float]:
        curve = json.loads(run.cached(Paths(self.study.task).finetune / "curve.json"))
        return next(epoch for epoch in curve if epoch["selected"])

    def _flops(self, run: Run) -> float:
        paths = Paths(self.study.task)
        return sum(json.loads(run.cached(f / "work.json"))["flops"] for f in (paths.pretrain, paths.finetune))
