"""Keep a workspace up to date: pin changed sources, add one, or adopt the installed package.

Edits to params.yaml keep its comments.
"""

from contextlib import ExitStack
from itertools import count
from pathlib import Path

from ruamel.yaml import YAML

from sortgate.data.fetch import current_digest
from sortgate.data.rows import SPLITS, read_split
from sortgate.data.settings import DatasetSettings
from sortgate.data.splits import Ledger, write_ledger
from sortgate.errors import SortgateError
from sortgate.inputs.records import MissingColumnError
from sortgate.project import definition
from sortgate.project.presets import dump_params, load_params
from sortgate.project.scaffold import missing_attributes, written
from sortgate.project.summary import notes
from sortgate.project.survey import (
    check_labels,
    default_name,
    fetched,
    hidden_files,
    pin_source,
    read_cleaned,
    survey,
)
from sortgate.runtime.files import read_json
from sortgate.task import Task, load_tasks

_PARAMS = Path("params.yaml")


def repin(name: str | None) -> list[str]:
    """Of one task, or of all. Returns the keys that changed."""
    tasks, changed = [_task(name)] if name else load_tasks().values(), []
    params = load_params(_PARAMS.read_text("utf-8"))
    for task in tasks:
        for source, pin in task.params.sources.items():
            key = f"tasks.{task.name}.sources.{source}"
            if (sha256 := current_digest(pin, key)) and sha256 != (pin.sha256 or "").lower():
                params["tasks"][task.name]["sources"][source]["sha256"] = sha256
                changed.append(key)
    with written(Path(), {str(_PARAMS): dump_params(params)} if changed else {}):
        return changed


def add_source(data: str, name: str | None, role: str | None, encoding: str | None = None) -> list[str]:
    """`role` is the `dataset` key that lists it, if any. Returns what to tell the user."""
    task, pin = _task(name), pin_source(data, Path(), encoding)
    for source, old in task.params.sources.items():
        if old == pin or (pin.path and (pin.path == old.path or pin.sha256 == old.sha256)):
            remedy = "" if pin.sha256 == old.sha256 else " To take it as it is now, run `sortgate pin`."
            raise SortgateError(f'{task.name} already has {data}, as the source "{source}".{remedy}')
    names = (f"{default_name(pin)}{f'-{number}' * (number > 1)}" for number in count(1))
    source = next(each for each in names if each not in map(str.lower, task.params.sources))

    params = load_params(_PARAMS.read_text("utf-8"))
    section = params["tasks"][task.name]
    section["sources"][source] = pin.model_dump(mode="json", exclude_defaults=True)
    if role:
        section["dataset"][role] = [*getattr(task.params.dataset, role), source]
    if encoding:
        section["dataset"].setdefault("encodings", {})[source] = encoding
    files = {str(_PARAMS): dump_params(params), **missing_attributes(Path(), [pin])}
    with written(Path(), files):  # Taken back unless the data set builds.
        return _on_trial(_task(task.name), source)


def _on_trial(task: Task, source: str) -> list[str]:
    remarks = hidden_files(task.params.sources[source], Path())
    with ExitStack() as stack:
        folders = {
            name: stack.enter_context(
                fetched(pin, Path(), pin.path or name, f"tasks.{task.name}.sources.{name}")
            )
            for name, pin in task.params.sources.items()
        }
        try:
            cleaned = read_cleaned(folders, task.params, remarks.append)
            check_labels(cleaned.rows, f"{source}/")
            found = survey(cleaned, folders, task.params, task.paths.ledger)
        except MissingColumnError as error:
            raise SortgateError(f"{error} Rename the column; for text alone, give --unlabelled.") from error
    counts = {s: sum(r.split == s and r.id.startswith(f"{source}/") for r in found.rows) for s in SPLITS}
    placed = ", ".join(f"{split} {rows:,}" for split, rows in counts.items() if rows)
    has_text = any(row.id.startswith(f"{source}/") for row in cleaned.unlabelled)
    if not (placed or has_text or source in task.params.dataset.unlabelled):
        left_out = [note for note in notes(found) if note.startswith("Left out")]
        raise SortgateError(" ".join([f'"{source}" has no row to add to {task.name}.', *remarks, *left_out]))
    return [f'Added the source "{source}" to {task.name}{placed and ": "}{placed}.', *remarks, *notes(found)]


def _task(name: str | None) -> Task:
    if not (tasks := load_tasks()):
        raise SortgateError(
            "params.yaml has no task yet. The first `sortgate learn` writes one, so run that first."
        )
    if name is None and len(tasks) == 1:
        [name] = tasks
    if name not in tasks:
        raise SortgateError(f"Give --task one of the tasks in params.yaml: {', '.join(tasks)}.")
    return tasks[name]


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
    changed |= missing_attributes(
        folder, (p for task in tasks.values() for p in task.params.sources.values())
    )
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
