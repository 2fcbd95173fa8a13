"""Named arms, kept in one file, and run through DVC's queue."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from ruamel.yaml import YAML, YAMLError

from sortgate.errors import SortgateError
from sortgate.project.runs import Run, experiments, flatten
from sortgate.project.tools import dvc, git
from sortgate.task import Task, load_tasks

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
