"""Bring a workspace in step with the installed package."""

from pathlib import Path

from ruamel.yaml import YAML

from sortgate.errors import SortgateError
from sortgate.task import load_tasks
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
        return list(changed)
