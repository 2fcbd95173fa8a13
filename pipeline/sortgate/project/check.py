"""Whether a run may ship, from the files that git keeps. It notices another run's bundle."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sortgate.project.runs import Run
from sortgate.project.tools import dvc
from sortgate.task import Paths, load_tasks
from sortgate.train.settings import PARITY_TOLERANCE

Status = dict[str, list[Any]]
"""What `dvc status` says of each stage."""


@dataclass(frozen=True)
class Result:
    task: str
    check: str
    needs: str
    found: str
    passed: bool


def check(run: Run) -> list[Result]:
    """A stale task's checks are not judged: their figures belong to another model."""
    with run.folder() as folder:
        tasks = load_tasks(folder / "params.yaml")
        status = _status(folder)
    changes = [*_changes(status), *_broken_links(run)]
    results = []
    for task in tasks:
        causes = list(dict.fromkeys(cause for stage, cause in changes if stage.endswith(f"@{task}")))
        if task not in run.tasks:
            causes = ["it has not been built"]
        more = f" and {len(causes) - 3} more" if len(causes) > 3 else ""
        found = f"{'; '.join(causes[:3])}{more}. Run `dvc repro report@{task}`" if causes else "in step"
        results.append(Result(task, "lock", "in step with code and params", found, not causes))
        if not causes and _bundle_states(status, task) & {"modified"}:
            found = f"{Paths(task).bundle} holds another. Run `dvc checkout`"
            results.append(Result(task, "checkout", "the lock's bundle, or none", found, False))
        results += [] if causes else _checks(run, task)
    return results


def not_checked_out(tasks: list[str]) -> list[str]:
    """The tasks whose bundle in data/ is missing, or is not the one that dvc.lock records."""
    status = _status(Path())
    return [task for task in tasks if _bundle_states(status, task) & {"modified", "deleted"}]


def _checks(run: Run, task: str) -> list[Result]:
    paths, gap = Paths(task), run.metrics(task)["parity_max_diff"]
    audit = run.json(paths.manifest)["audit"]
    leaks = [f"{name}: {f['rows']}" for name, f in audit.items() if f["severity"] == "fail" and f["rows"]]
    smoke = Result(task, "full run", "smoke is false", "a smoke run", False)
    return [
        *([smoke] if run.is_smoke(task) else []),
        Result(task, "leak audit", "no leak", ", ".join(leaks) or "no leak", not leaks),
        Result(task, "parity", f"≤ {PARITY_TOLERANCE:.0e}", f"{gap:.0e}", gap <= PARITY_TOLERANCE),
        *(Result(task, g["name"], g["needs"], g["found"], g["passed"]) for g in run.json(paths.checks)),
    ]


def _status(folder: Path) -> Status:
    return json.loads(dvc("status", "--json", folder=folder))


def _bundle_states(status: Status, task: str) -> set[str]:
    """As an input of the report. As an output, one that the cache lacks would show only that."""
    changes = (change for change in status.get(f"report@{task}", ()) if isinstance(change, dict))
    states = (item for change in changes for item in change.get("changed deps", {}).items())
    return {state for path, state in states if Path(path) == Paths(task).bundle}


def _changes(status: Status) -> Iterator[tuple[str, str]]:
    """Each stage that DVC finds changed, and why. What is in data/ on this machine does not matter."""
    for stage, changes in status.items():
        for change in changes:
            if isinstance(change, str):
                yield stage, f"{stage.partition('@')[0]}: {change}"
                continue
            for path, state in (item for paths in change.values() for item in paths.items()):
                if isinstance(state, dict):
                    yield from ((stage, f"the param {key} changed") for key in state)
                elif not _is_cached(Path(path)):
                    yield stage, f"{path} {'is missing' if state == 'deleted' else 'changed'}"


def _broken_links(run: Run) -> Iterator[tuple[str, str]]:
    """A stage that ran on other inputs than the stages before it last made, as after a partial run."""
    for name, stage in run.stages.items():
        for dep in stage["deps"]:
            if run.digest(Path(dep["path"])) not in (None, dep["md5"]):
                yield name, f"{name.partition('@')[0]} ran on an older {dep['path']}"


def _is_cached(path: Path) -> bool:
    return path.parts[0] == "data" and path.name != "manifest.json"
