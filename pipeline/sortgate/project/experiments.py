"""Try other params: run named arms through DVC's queue, and compare runs on the rows that both held out."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString
from ruamel.yaml import YAML, YAMLError

from sortgate.certify.evaluate import fresh_rows
from sortgate.certify.intervals import Estimate, paired_bootstrap
from sortgate.certify.scorecard import Entry, Side, entries, lower_is_better, statistics
from sortgate.errors import SortgateError
from sortgate.inputs.deciding import labelled_records
from sortgate.project.runs import Run, experiments, flatten
from sortgate.project.tools import dvc, git
from sortgate.runtime.bundle import open_bundle
from sortgate.task import Paths, Task, load_tasks
from sortgate.train.kinds import Kind

Arms = dict[str, dict[str, Any]]
"""Each arm's params, by their dotted keys."""
Judgement = Literal["better", "worse", "no clear difference", "not measured"]

_READ_CERTIFICATION = ("certificate", "coverage", "risk", "sublabel_coverage")


@dataclass(frozen=True)
class ArmStatus:
    name: str
    state: str
    """done, queued, running or failed."""
    run: Run | None


class NothingSharedError(SortgateError):
    pass


@dataclass(frozen=True)
class Difference:
    figure: str
    a: Estimate | None
    b: Estimate | None
    b_minus_a: Estimate | None
    verdict: Judgement
    """How B stands against A."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    task: str
    split: str
    a: str
    b: str
    params: dict[str, tuple[Any, Any]]
    """A's and B's values of the params that differ."""
    rows: int
    """There is one row of each group, so resampling rows resamples groups."""
    notes: list[str]
    differences: list[Difference]


def read_arms(path: Path, names: Sequence[str] = ()) -> Arms:
    """Read and validate the chosen arms, so that a misspelt key shows now and not in the queue."""
    try:
        content = YAML(typ="safe").load(path)
    except (OSError, YAMLError) as error:
        raise SortgateError(f"{path} cannot be read: {error}") from error
    if not content or not isinstance(content, dict) or not all(isinstance(p, dict) for p in content.values()):
        raise SortgateError(
            f"{path} must give each arm a name and its params, as in `longer: {{epochs: 4}}`."
        )
    arms = {str(name): flatten(params) for name, params in content.items()}
    for name in names or arms:
        if name not in arms:
            raise SortgateError(f'{path} has no arm "{name}" (it has: {", ".join(arms)}).')
        if not re.fullmatch(r"\w[\w-]*", name):
            raise SortgateError(f'"{name}" cannot name an arm. Use letters, digits, "-" and "_".')
        try:
            validate(arms[name])
        except SortgateError as error:
            raise SortgateError(f"With the arm {name} of {path}, {error}") from error
    return {name: arms[name] for name in names or arms}


def validate(params: dict[str, Any]) -> dict[str, Task]:
    """Return the tasks as they would be with these params."""
    yaml = YAML(typ="safe")
    load_tasks()  # A mistake in params.yaml itself is reported as such.
    content = yaml.load(Path("params.yaml"))
    for key, value in params.items():
        *sections, last = key.split(".")
        section = content
        for name in sections:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[last] = value
    with TemporaryDirectory() as scratch:
        yaml.dump(content, Path(scratch, "params.yaml"))
        return load_tasks(Path(scratch, "params.yaml"))


def launch(arms: Arms, run: bool) -> list[ArmStatus]:
    """Queue the arms, perhaps run them, and return how each stands. DVC exits with 0 even if one fails."""
    baseline = git("rev-parse", "HEAD")  # HEAD may move while they run.
    _queue(arms, baseline)
    if run and "queued" in _queue_states(baseline).values():
        dvc("exp", "run", "--run-all", show=True)
    return _status(arms, baseline)


def _queue(arms: Arms, baseline: str) -> None:
    """Queue each arm that is new on this commit, or has failed."""
    statuses = _status(arms, baseline)
    for arm in statuses:
        if arm.run and not _has_params(arm.run, arms[arm.name]):
            raise SortgateError(
                f"The experiment {arm.name} ran with other params than the arm now has. "
                f"Rename the arm, or run `dvc exp remove {arm.name}`."
            )
    for name in (arm.name for arm in statuses if arm.state == "failed"):
        if name in _queue_states(baseline):
            dvc("queue", "remove", name)
        overrides = (f"--set-param=params.yaml:{override(*param)}" for param in arms[name].items())
        dvc("exp", "run", "--queue", f"--name={name}", *overrides)


def _status(arms: Arms, baseline: str) -> list[ArmStatus]:
    """Return each arm's state. One that left no experiment, and is not in the queue, has failed."""
    done, states = experiments(baseline), _queue_states(baseline)
    return [
        ArmStatus(name, "done", Run(name, done[name]))
        if name in done
        else ArmStatus(name, states.get(name, "failed"), None)
        for name in arms
    ]


def _queue_states(baseline: str) -> dict[str, str]:
    """Return the state of each arm on that commit that has not succeeded."""
    *_, commit = json.loads(dvc("exp", "show", "--json", f"--rev={baseline}"))
    executors = {arm["name"]: arm["executor"] or {} for arm in commit["experiments"] or ()}
    return {name: run["state"] for name, run in executors.items() if run.get("state", "success") != "success"}


def _has_params(run: Run, params: dict[str, Any]) -> bool:
    recorded = flatten(YAML(typ="safe").load(run.text(Path("params.yaml"))))
    return all(recorded.get(key) == value for key, value in params.items())


def override(key: str, value: Any) -> str:
    """Spell a param for `dvc exp run -S`, so that its key may be new and a comma starts no sweep."""
    return f"++{key}={_hydra(value)}"


def _hydra(value: Any) -> str:
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return f"[{','.join(map(_hydra, value))}]" if isinstance(value, list) else json.dumps(value)


def compare(a: Run, b: Run, task: str, split: str | Path = "validation") -> Comparison:
    """Compare two runs row by row, on a split or on a labelled file."""
    on_file = isinstance(split, Path)
    cards = [_scorecard(run, task, split) for run in (a, b)]
    shared = [key for key in cards[0] if key in cards[1]]
    if not shared:
        lack = f"have seen every row of {split}" if on_file else f"have no {split} row of {task} in common"
        raise NothingSharedError(f"{a.name} and {b.name} {lack}. Give --data a file of new, labelled rows.")
    first, second = (statistics([card[key] for key in shared]) for card in cards)
    params_a, params_b = a.params(task), b.params(task)

    notes = []
    if on_file:
        notes.append("Rows that either model's data set holds, and repeats, are left out.")
    elif a.digest(Paths(task).manifest) != b.digest(Paths(task).manifest):
        notes.append(
            f"The manifests differ. Only the {len(shared):,} rows that are in both runs' {split} split, with "
            f"the same labels, are compared; A has {len(cards[0]):,} and B {len(cards[1]):,}."
        )
    if risk_budget(a, task) != risk_budget(b, task):
        notes.append("The certified bounds differ, so coverage and risk answer to different promises.")
    without_epochs = [params for params in (params_a, params_b) if params.get("epochs") is None]
    if len(without_epochs) == 1:
        own = without_epochs[0].get(f"tasks.{task}.finetune.epochs", "default")
        notes.append(f"Where epochs is null, the task's own finetune.epochs applies: {own}.")
    return Comparison(
        task=task,
        split=str(split),
        a=a.name,
        b=b.name,
        params={
            key: (params_a.get(key, "(default)"), params_b.get(key, "(default)"))
            for key in sorted(params_a | params_b)
            if params_a.get(key, ...) != params_b.get(key, ...)
        },
        rows=len(shared),
        notes=notes,
        differences=[
            _difference(name, *paired_bootstrap(first[name], second[name], len(shared)))
            for name in first
            if name in second
        ],
    )


def _scorecard(run: Run, task: str, data: str | Path) -> dict[str, Entry]:
    """Return the run's result on each row, by key: as recorded for a split, or computed for a file."""
    if isinstance(data, str):
        return {entry.key: entry for entry in run.scorecard(task, data)}
    with TemporaryDirectory() as scratch:
        folder = run.fetch(Paths(task).bundle, Path(scratch))
        bundle, fresh = open_bundle(folder), fresh_rows(labelled_records(folder, data), folder)
    for warning in fresh.warnings:
        print(f"warning: {run.name}: {warning}", file=sys.stderr)
    side = Side(bundle, fresh.sampled)
    return {entry.key: entry for entry in entries(side, Kind(fresh.kind).measures.mark_rows(side))}


def _difference(figure: str, a: Estimate | None, b: Estimate | None, gap: Estimate | None) -> Difference:
    verdict: Judgement = "not measured" if gap is None else "no clear difference"
    if gap and (gap.low > 0 or gap.high < 0):
        improved = gap.high < 0 if lower_is_better(figure) else gap.low > 0
        verdict = "better" if improved else "worse"
    return Difference(figure, a, b, gap, verdict)


def risk_budget(run: Run, task: str) -> float:
    """Return the bound that the run states, which is looser than its budget if that was missed."""
    return run.metrics(task).get("risk_bound") or run.metrics(task)["risk_budget"]


def common_tasks(runs: list[Run], wanted: str | None) -> list[str]:
    for run in runs:
        if not run.tasks or (wanted and wanted not in run.tasks):
            built = ", ".join(run.tasks) or "none"
            raise SortgateError(f"{run.name} has not built {wanted or 'a task'} (its dvc.lock has: {built}).")
    tasks = [task for task in runs[0].tasks if all(task in run.tasks for run in runs)]
    if not tasks:
        raise SortgateError("These runs have no task in common.")
    return [wanted] if wanted else tasks


def ranking(runs: list[Run], task: str) -> list[str]:
    """Rank the runs by quality checks, then accuracy, then how well confidence tells right from wrong.

    The certified threshold plays no part, since the certification rows chose it.
    """
    cards = [_scorecard(run, task, "validation") for run in runs]
    shared = set(cards[0]).intersection(*cards)

    def merit(run: Run, card: dict[str, Entry]) -> tuple[float, ...]:
        checks = (c for c in run.json(Paths(task).checks) if c["name"] not in _READ_CERTIFICATION)
        entries = sorted((card[key] for key in shared or card), key=lambda e: (-e.confidence, e.correct))
        accuracies = np.cumsum([entry.correct for entry in entries]) / np.arange(1, len(entries) + 1)
        return all(check["passed"] for check in checks), accuracies[-1], accuracies.mean()

    merits = {run.name: merit(run, card) for run, card in zip(runs, cards, strict=True)}
    return sorted(merits, key=merits.__getitem__, reverse=True)
