"""Change a workspace's tasks: add one, give one a source, pin changed sources, or adopt a new release.

Nothing is kept unless the data builds, and edits to params.yaml keep its comments.
"""

import shlex
import shutil
import sysconfig
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from ruamel.yaml import YAML

from sortgate.data.fetch import current_digest
from sortgate.data.readers import content, known_corpora
from sortgate.data.rows import SPLITS, Row, read_split
from sortgate.data.settings import DatasetSettings, Pin
from sortgate.data.splits import Ledger, group_rows, write_ledger
from sortgate.errors import SortgateError
from sortgate.inputs.records import MissingColumnError
from sortgate.params import TaskParams
from sortgate.project import presets, workspace
from sortgate.project.columns import Choices, find_columns, find_field_columns
from sortgate.project.fields import FieldOptions
from sortgate.project.presets import Profile, profile
from sortgate.project.survey import (
    check_labels,
    default_name,
    fetched,
    hidden_files,
    locate,
    notes,
    pin_source,
    read_cleaned,
    summarise,
    survey,
)
from sortgate.project.tools import has_identity
from sortgate.runtime.files import read_json
from sortgate.schema.specs import to_specs
from sortgate.task import Paths, Task, load_tasks
from sortgate.train.kinds import Kind

_PARAMS = Path("params.yaml")


def init(
    folder: Path,
    data: str | None,
    name: str | None,
    preset: str | None,
    choices: Choices,
    risk_budget: float | None = None,
    encoding: str | None = None,
    fields: FieldOptions | None = None,
) -> str:
    """Make a workspace for the data, or add a task to one. Returns what to tell the user."""
    presets.check_options(preset, risk_budget)
    if data:
        pin = pin_source(data, folder, encoding)
    elif corpus := known_corpora().get(preset or ""):
        pin, data, name = corpus.PIN, corpus.PIN.hub, name or preset
    else:
        raise SortgateError("Name your labelled data with --from DATA.")
    name = presets.valid_name(name or default_name(pin))
    workspace.recover(folder)
    adding = workspace.is_workspace(folder)
    if adding:
        _check_new_task(folder, name)
    else:
        workspace.check_vacant(folder)
    _check_outputs(folder, name, pin)

    with fetched(pin, folder, data) as source:
        if fields and fields.fields:
            layout = find_field_columns(content(source), choices, fields, encoding)
        else:
            layout = find_columns(content(source), choices, encoding)

        def render(preset: str, shape: Profile) -> str:
            params = presets.render(
                layout.kind,
                preset,
                shape,
                name=name,
                pin=pin,
                columns=layout.columns,
                reader=layout.reader,
                risk_budget=risk_budget,
                fields=to_specs(layout.schema) if layout.schema else None,
            )
            return _with_encoding(params, name, encoding) if encoding else params

        sources, remarks = {"data": source}, hidden_files(pin, folder)
        task = _task_params(render(preset or "default", Profile()), name)
        try:
            cleaned = read_cleaned(sources, task, remarks.append)
            check_labels(cleaned.rows)
            rows = cleaned.rows or [Row(id="", text="")]  # The survey refuses no rows, and says why.
            shape = profile(rows, len(group_rows(rows, task.dataset.duplicates)[0]))
            preset = preset or shape.preset(layout.kind)
            params = render(preset, shape)
            task = _task_params(params, name)
            found = survey(cleaned, sources, task)
        except SortgateError as error:
            hint = f"The columns were read as {layout.describe()}; the --FIELD-column options change that."
            raise SortgateError(f"{error}\n{hint}" if layout.header else str(error)) from error
    summary = summarise(
        name, preset, replace(layout, notes=[*layout.notes, *remarks], schema=cleaned.schema), found, task
    )

    for_git = workspace.data_ignore(name) | workspace.missing_attributes(folder, [pin])
    if adding:
        # Not committed: params.yaml may hold edits that are the user's to commit.
        merged = presets.with_task((folder / "params.yaml").read_text("utf-8"), params)
        pipeline = workspace.with_artifact((folder / "dvc.yaml").read_text("utf-8"), name)
        with workspace.written(folder, {"params.yaml": merged, "dvc.yaml": pipeline, **for_git}):
            load_tasks(folder / "params.yaml")
        done = f"Added {name} to {folder / 'params.yaml'} and dvc.yaml, which are yours to commit."
    else:
        files = {"params.yaml": params, **for_git, **workspace.generated_files([name])}
        repository = workspace.create(folder, files, f"Start a sortgate workspace for {name}")
        around = "" if repository == folder.resolve() else f", as a commit in {repository}"
        done = f"Made the workspace {folder}{around}. Its settings are in params.yaml."
    return "\n".join([summary, "", f"{done} Next:", *_next_steps(folder, name, adding)])


def _task_params(params: str, name: str) -> TaskParams:
    section = YAML(typ="safe").load(params)["tasks"][name]
    return Kind(section["kind"]).params.model_validate(section)


def _with_encoding(params: str, name: str, encoding: str) -> str:
    loaded = presets.load_params(params)
    loaded["tasks"][name]["dataset"].insert(1, "encodings", {"data": encoding})
    return presets.dump_params(loaded)


def _check_new_task(folder: Path, name: str) -> None:
    for task in load_tasks(folder / "params.yaml").values():
        if task.name.lower() == name.lower():  # Their outputs would share a folder on some file systems.
            raise SortgateError(
                f'{folder} already has a task "{task.name}". Add another with --name. To give this one more '
                "data, run `sortgate add FILE` there, or `sortgate pin` if its data has changed."
            )


def _check_outputs(folder: Path, name: str, pin: Pin) -> None:
    """Refuse outputs that exist, since DVC deletes them, or that would break the data's pin."""
    paths = Paths(name)
    for path in (paths.manifest.parent, paths.ledger, paths.metrics, paths.checks, paths.plots):
        output = folder / path
        if output.exists():
            raise SortgateError(
                f"The task would write over {output}. Move that, or name the task otherwise with --name."
            )
        if pin.path and output.resolve().is_relative_to(locate(pin.path, folder)):
            raise SortgateError(
                f"The task would write {output} among its own data. Make the workspace outside that folder."
            )


def _next_steps(folder: Path, name: str, adding: bool) -> list[str]:
    steps = []
    scripts = sysconfig.get_path("scripts")
    if not shutil.which("sortgate") or not shutil.which("dvc"):  # DVC finds the stages on the PATH.
        steps.append(f'export PATH={shlex.quote(scripts)}:"$PATH"')
    if folder.resolve() != Path.cwd():
        steps.append(f"cd {shlex.quote(str(folder))}")
    steps += [
        f"dvc repro report@{name}" if adding else "dvc repro",
        f"sortgate predict data/{name}/bundle INPUT",
    ]
    lines = [f"  {step}" for step in steps]
    if not has_identity(folder):
        lines.append("Before `dvc exp run`, tell git who you are: `git config user.name` and `user.email`.")
    return lines


def repin(name: str | None) -> list[str]:
    """Pin the changed sources of one task, or of all, and return their keys."""
    tasks = [_task(name)] if name else load_tasks().values()
    changed = []
    params = presets.load_params(_PARAMS.read_text("utf-8"))
    for task in tasks:
        for source, pin in task.params.sources.items():
            key = f"tasks.{task.name}.sources.{source}"
            sha256 = current_digest(pin, key)
            if sha256 and sha256 != (pin.sha256 or "").lower():
                params["tasks"][task.name]["sources"][source]["sha256"] = sha256
                changed.append(key)
    with workspace.written(Path(), {str(_PARAMS): presets.dump_params(params)} if changed else {}):
        return changed


def add_source(data: str, name: str | None, role: str | None, encoding: str | None = None) -> list[str]:
    """Add a source, listed under the `dataset` key `role` if given. Returns what to tell the user."""
    task, pin = _task(name), pin_source(data, Path(), encoding)
    for source, old in task.params.sources.items():
        if old == pin or (pin.path and (pin.path == old.path or pin.sha256 == old.sha256)):
            remedy = "" if pin.sha256 == old.sha256 else " To take it as it is now, run `sortgate pin`."
            raise SortgateError(f'{task.name} already has {data}, as the source "{source}".{remedy}')
    names = chain([default_name(pin)], (f"{default_name(pin)}-{number}" for number in count(2)))
    source = next(each for each in names if each not in map(str.lower, task.params.sources))

    params = presets.load_params(_PARAMS.read_text("utf-8"))
    section = params["tasks"][task.name]
    section["sources"][source] = pin.model_dump(mode="json", exclude_defaults=True)
    if role:
        section["dataset"][role] = [*getattr(task.params.dataset, role), source]
    if encoding:
        section["dataset"].setdefault("encodings", {})[source] = encoding
    files = {str(_PARAMS): presets.dump_params(params), **workspace.missing_attributes(Path(), [pin])}
    with workspace.written(Path(), files):  # Undone unless the data set builds.
        return _try_building(_task(task.name), source)


def _try_building(task: Task, source: str) -> list[str]:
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
    added = f'Added the source "{source}" to {task.name}'
    return [f"{added}: {placed}." if placed else f"{added}.", *remarks, *notes(found)]


def _task(name: str | None) -> Task:
    tasks = load_tasks()
    if not tasks:
        raise SortgateError(
            "params.yaml has no task yet. `sortgate add FILE` or `sortgate log pin` writes one."
        )
    if name is None and len(tasks) == 1:
        [name] = tasks
    if name not in tasks:
        raise SortgateError(f"Give --task one of the tasks in params.yaml: {', '.join(tasks)}.")
    return tasks[name]


def upgrade(folder: Path) -> list[str]:
    """Rewrite the generated files that differ, and return their paths. params.yaml is only checked."""
    workspace.require_workspace(folder)
    tasks = load_tasks(folder / "params.yaml")
    if missing := workspace.missing_params(YAML(typ="safe").load(folder / "params.yaml")):
        raise SortgateError(
            f"params.yaml lacks {', '.join(missing)}, which the stages read. "
            "Add each one, as {} for a section's defaults or null for a single value, and upgrade again."
        )
    changed = {
        name: text
        for name, text in workspace.generated_files(tasks).items()
        if not (folder / name).is_file() or (folder / name).read_text("utf-8", "replace") != text
    }
    changed |= workspace.missing_attributes(
        folder, (p for task in tasks.values() for p in task.params.sources.values())
    )
    with workspace.written(folder, changed):
        for task in tasks.values():
            _start_ledger(folder, task)
        return list(changed)


def _start_ledger(folder: Path, task: Task) -> None:
    """Record splits that were built without a ledger, in case the data changes before the next run."""
    ledger, dataset, manifest = (
        folder / p for p in (task.paths.ledger, task.paths.dataset, task.paths.manifest)
    )
    if not ledger.exists() and dataset.is_dir() and manifest.is_file():
        rows = (row for split in SPLITS for row in read_split(dataset, split, all_rows=True))
        write_ledger(ledger, Ledger().with_rows(rows), DatasetSettings(**read_json(manifest)["rules"]))
