"""Bring a workspace in step with the installed package."""

from pathlib import Path

from ruamel.yaml import YAML

from sortgate.data.ledger import Ledger, write_ledger
from sortgate.data.rows import SPLITS, read_split
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError
from sortgate.runtime.files import read_json
from sortgate.task import Task, load_tasks
from sortgate.workspace import definition
from sortgate.workspace.scaffold import written


def upgrade(folder: Path) -> list[str]:
    """Rewrite the generated files that differ, and return their paths. params.yaml is only checked."""
    definition.require_workspace(folder)
    tasks = load_tasks(folder / "params.yaml")
    if missing := definition.missing_params(YAML(typ="safe").load(folder / "params.yaml")):
        raise SortgateError(
            f"params.yaml lacks {', '.join(missing)}, which the stages read. "
            "Add each one, as {} for a section's defaults or null for a single value, and upgrade again."
        )
    changed = {
        name: text
        for name, text in definition.generated_files(tasks).items()
        if not (folder / name).is_file() or (folder / name).read_text("utf-8", "replace") != text
    }
    with written(folder, changed):
        for task in tasks.values():
            _start_ledger(folder, task)
        return list(changed)


def _start_ledger(folder: Path, task: Task) -> None:
    """For splits that were built without one, in case the data changes before the stage next runs."""
    ledger, dataset, manifest = (
        folder / p for p in (task.paths.ledger, task.paths.dataset, task.paths.manifest)
    )
    if not ledger.exists() and dataset.is_dir() and manifest.is_file():
        rows = (row for split in SPLITS for row in read_split(dataset, split, all_rows=True))
        write_ledger(ledger, Ledger().with_rows(rows), DatasetSettings(**read_json(manifest)["rules"]))
