"""Run one of the installed stages for DVC."""

import runpy
import sys
from pathlib import Path

from sortgate.errors import SortgateError
from sortgate.task import load_tasks
from sortgate.workspace import definition


def run_stage(name: str, task: str) -> None:
    """Refuse other code than the workspace records, or dvc.lock would credit the outputs to the wrong one."""
    definition.require_workspace(Path())
    stages, tasks = definition.stages(), load_tasks()
    if name not in stages:
        raise SortgateError(
            f'The installed sortgate has no stage "{name}" (it has: {", ".join(stages)}). '
            "If dvc.yaml names it, run `sortgate upgrade`."
        )
    if task not in tasks:
        raise SortgateError(f"Name one task of params.yaml: {', '.join(tasks)}.")
    kind = tasks[task].params.kind
    recorded = Path(definition.digest_path(kind, name))
    installed = definition.code_digest(kind, stages[name]["deps"])
    if not recorded.is_file() or recorded.read_bytes().strip() != installed.encode():
        raise SortgateError(
            f"The installed code of the {name} stage is not the code that {recorded} records. "
            "Run `sortgate upgrade` to adopt it, or install the version that made this workspace."
        )
    sys.argv = [name, task]
    runpy.run_path(str(definition.script(name)), run_name="__main__")
