"""Named arms, kept in one file, and run through DVC's queue.

Paired differences between two runs, on the rows that both held out.
"""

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


@dataclass(frozen=True)
class ArmStatus:
    name: str
    state: str
    """done, queued, running or failed."""
    run: Run | None


def read_arms(path: Path, names: Sequence[str] = ()) -> Arms:
    """Every chosen arm's params are validated, so that a misspelt key shows now and not in the queue."""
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


def launch(arms: Arms, run: bool) -> list[ArmStatus]:
    """DVC exits with 0 even if an arm fails, so ask afterwards, when HEAD may have moved."""
    baseline = git("rev-parse", "HEAD")
    _queue(arms, baseline)
    if run and "queued" in _queue_states(baseline).values():
        dvc("exp", "run", "--run-all", show=True)
    return _status(arms, baseline)


def _queue(arms: Arms, baseline: str) -> None:
    """An arm that has run on this commit, or is waiting to, is left as it is. A failed one is tried again."""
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
    """An arm that left no experiment, and is not in the queue, counts as failed."""
    done, states = experiments(baseline), _queue_states(baseline)
    return [
        ArmStatus(name, "done", Run(name, done[name]))
        if name in done
        else ArmStatus(name, states.get(name, "failed"), None)
        for name in arms
    ]


def override(key: str, value: Any) -> str:
    """For `dvc exp run -S`. The key need not be in params.yaml yet, and a comma starts no sweep."""
    return f"++{key}={_hydra(value)}"


def _queue_states(baseline: str) -> dict[str, str]:
    """Of the arms on that commit that have not finished well."""
    *_, commit = json.loads(dvc("exp", "show", "--json", f"--rev={baseline}"))
    return {
        arm["name"]: state
        for arm in commit["experiments"] or ()
        if (state := (arm["executor"] or {}).get("state", "success")) != "success"
    }


def _has_params(run: Run, params: dict[str, Any]) -> bool:
    recorded = flatten(YAML(typ="safe").load(run.text(Path("params.yaml"))))
    return all(recorded.get(key) == value for key, value in params.items())


def validate(params: dict[str, Any]) -> dict[str, Task]:
    """The tasks as they would be with these params."""
    yaml = YAML(typ="safe")
    load_tasks()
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


def _hydra(value: Any) -> str:
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return f"[{','.join(map(_hydra, value))}]" if isinstance(value, list) else json.dumps(value)


Judgement = Literal["better", "worse", "no clear difference", "not measured"]

_READ_CERTIFICATION = ("certificate", "coverage", "risk", "sublabel_coverage")


class NothingSharedError(SortgateError):
    pass


@dataclass(frozen=True)
class Difference:
    figure: str
    a: Estimate | None
    b: Estimate | None
    b_minus_a: Estimate | None
    verdict: Judgement
    """Of B."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    task: str
    split: str
    a: str
    b: str
    params: dict[str, tuple[Any, Any]]
    """Those that differ: A's value and B's."""
    rows: int
    """One of each group, so resampling rows resamples groups."""
    notes: list[str]
    differences: list[Difference]


def compare(a: Run, b: Run, task: str, split: str | Path = "validation") -> Comparison:
    """On a split, or on a labelled file."""
    own = isinstance(split, str)
    cards = [
        {e.key: e for e in (run.scorecard(task, str(split)) if own else _score(run, task, Path(split)))}
        for run in (a, b)
    ]
    shared = [key for key in cards[0] if key in cards[1]]
    if not shared:
        lack = f"have no {split} row of {task} in common" if own else f"have seen every row of {split}"
        raise NothingSharedError(f"{a.name} and {b.name} {lack}. Give --data a file of new, labelled rows.")
    first, second = (statistics([card[key] for key in shared]) for card in cards)
    params_a, params_b = a.params(task), b.params(task)

    notes = []
    if not own:
        notes.append("Rows that either model's data set holds, and repeats, are left out.")
    elif a.digest(Paths(task).manifest) != b.digest(Paths(task).manifest):
        notes.append(
            f"The manifests differ. Only the {len(shared):,} rows that are in both runs' {split} split, with "
            f"the same labels, are compared; A has {len(cards[0]):,} and B {len(cards[1]):,}."
        )
    if risk_budget(a, task) != risk_budget(b, task):
        notes.append("The certified bounds differ, so coverage and risk answer to different promises.")
    if (overrides := [params.get("epochs") for params in (params_a, params_b)]).count(None) == 1:
        own = (params_a, params_b)[overrides.index(None)].get(f"tasks.{task}.finetune.epochs", "default")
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


def _score(run: Run, task: str, data: Path) -> list[Entry]:
    with TemporaryDirectory() as scratch:
        folder = run.fetch(Paths(task).bundle, Path(scratch))
        bundle, fresh = open_bundle(folder), fresh_rows(labelled_records(folder, data), folder)
    for warning in fresh.warnings:
        print(f"warning: {run.name}: {warning}", file=sys.stderr)
    side = Side(bundle, fresh.sampled)
    return entries(side, Kind(fresh.kind).measures.mark_rows(side))


def risk_budget(run: Run, task: str) -> float:
    """The bound that it states, which is looser than the budget if that was missed."""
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
    """Best first, by quality checks, accuracy, and then how well confidence sorts the right from the wrong.

    The certified threshold plays no part, since the certification rows chose it.
    """
    cards = [{entry.key: entry for entry in run.scorecard(task, "validation")} for run in runs]
    shared = set(cards[0]).intersection(*cards)

    def merit(run: Run, card: dict[str, Entry]) -> tuple[float, ...]:
        checks = (c for c in run.json(Paths(task).checks) if c["name"] not in _READ_CERTIFICATION)
        entries = sorted((card[key] for key in shared or card), key=lambda e: (-e.confidence, e.correct))
        accuracies = np.cumsum([entry.correct for entry in entries]) / np.arange(1, len(entries) + 1)
        return all(check["passed"] for check in checks), accuracies[-1], accuracies.mean()

    merits = {run.name: merit(run, card) for run, card in zip(runs, cards, strict=True)}
    return sorted(merits, key=merits.__getitem__, reverse=True)


def _difference(figure: str, a: Estimate | None, b: Estimate | None, gap: Estimate | None) -> Difference:
    verdict: Judgement = "not measured" if gap is None else "no clear difference"
    if gap and (gap.low > 0 or gap.high < 0):
        verdict = "better" if (gap.low > 0) != lower_is_better(figure) else "worse"
    return Difference(figure, a, b, gap, verdict)
