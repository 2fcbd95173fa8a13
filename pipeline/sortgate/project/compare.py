"""Paired differences between two runs, on the rows that both held out."""

import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from sortgate.certify.evaluate import fresh_rows
from sortgate.certify.intervals import Estimate, paired_bootstrap
from sortgate.certify.scorecard import Entry, Side, entries, lower_is_better, statistics
from sortgate.errors import SortgateError
from sortgate.inputs.reader import labelled_records
from sortgate.project.runs import Run
from sortgate.runtime.bundle import open_bundle
from sortgate.task import Paths
from sortgate.train.kinds import Kind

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
