"""How a task learns from its log: by its section of params.yaml or, until it has one, by a preset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sortgate.data.rows import Row
from sortgate.data.settings import ColumnSettings, Pin
from sortgate.errors import SortgateError
from sortgate.live.lifecycle import LOG_SOURCE, read_deployment
from sortgate.live.task import LIVE, LiveTask
from sortgate.live.training_data import take_snapshot, write_snapshot
from sortgate.params import TaskParams
from sortgate.project import presets, workspace
from sortgate.runtime.files import sha256_file
from sortgate.schema.specs import to_specs
from sortgate.task import parse_tasks
from sortgate.text import Document

_PARAMS = "params.yaml"
_FINETUNING_STEPS = 1500


def recipe(task: LiveTask, documents: Sequence[Document]) -> TaskParams:
    """Return the params to train with, the log among their sources. The documents choose a preset."""
    params = _params_with_log(task, documents, Pin(path=snapshot_path(task)))
    return parse_tasks(presets.dump_params(params), task.workspace / _PARAMS)[task.name].params


def pin_log(task: LiveTask, documents: Sequence[Document] = ()) -> int:
    """Write the log's answers to a file, pin that as a source in params.yaml, and return its rows.

    If the task has no section yet, it gets a preset's, chosen by the log's texts and these documents.
    """
    with task.log.read() as connection:
        snapshot = take_snapshot(task, connection, read_deployment(connection))
    documents = [*documents, *(Document(row.text or "", row.title or "") for row in snapshot.rows)]
    path = task.workspace / snapshot_path(task)
    write_snapshot(snapshot, task.schema, recipe(task, documents).dataset.columns, path)
    params = _params_with_log(task, documents, Pin(path=snapshot_path(task), sha256=sha256_file(path)))
    files = {_PARAMS: presets.dump_params(params)}
    if f'\n  "{task.name}": ' not in (pipeline := (task.workspace / "dvc.yaml").read_text("utf-8")):
        files["dvc.yaml"] = workspace.with_artifact(pipeline, task.name)
        files |= workspace.data_ignore(task.name)
    with workspace.written(task.workspace, files):
        return len(snapshot.rows)


def snapshot_path(task: LiveTask) -> str:
    return Path(LIVE, task.name, "snapshot.parquet").as_posix()


def _params_with_log(task: LiveTask, documents: Sequence[Document], pin: Pin) -> Any:
    """Return params.yaml, comments and all, with the task in it and the log as a source that only trains."""
    path = task.workspace / _PARAMS
    text = path.read_text("utf-8") if path.is_file() else presets.without_tasks()
    if task.name not in parse_tasks(text, path):
        text = presets.with_task(text, _preset(task, documents, pin))
    params = presets.load_params(text)
    section = params["tasks"][task.name]
    if section["sources"].get(LOG_SOURCE, {"path": pin.path}).get("path") != pin.path:
        raise SortgateError(f'{task.name} has a source "{LOG_SOURCE}" of its own. Rename it in params.yaml.')
    section["sources"][LOG_SOURCE] = pin.model_dump(exclude_defaults=True)
    dataset = section.setdefault("dataset", {})
    if task.schema.named and dataset.get("fields") != to_specs(task.schema):
        dataset["fields"] = to_specs(task.schema)  # classes.yaml says what the teacher is asked.
    if LOG_SOURCE not in (train_only := dataset.get("train_only", [])):
        dataset["train_only"] = [*train_only, LOG_SOURCE]
    return params


def _preset(task: LiveTask, documents: Sequence[Document], pin: Pin) -> str:
    """Render `init`'s recipe, less what the account makes needless or a growing log makes slow."""
    schema, rows = task.schema, [Row(id="", text=document.text) for document in documents]
    # The recipe for few rows fits fastest, and has no cascade: one call saved pays for many encoder runs.
    shape = presets.profile(rows, groups=1) if rows else presets.Profile()
    preset = task.settings.learn.preset or shape.preset(schema.kind)
    if preset not in presets.presets():
        raise SortgateError(f"Set learn.preset in live.yaml to one of: {', '.join(presets.presets())}.")
    titled = not schema.indexes_text and any(document.title for document in documents)
    named: dict[str, Any] = {} if schema.named else {column: column for column in schema.columns}
    columns = ColumnSettings(**named, title="title" if titled else None, split="split", id="id")
    params = presets.load_params(
        presets.render(
            schema.kind, preset, shape, name=task.name, pin=pin, columns=columns,
            risk_budget=task.settings.risk_budget, fields=to_specs(schema),
        )
    )  # fmt: skip
    section = params["tasks"][task.name]
    section["sources"] = {LOG_SOURCE: pin.model_dump(exclude_defaults=True)}
    dataset, finetune, calibrate = section["dataset"], section["finetune"], section["calibrate"]
    dataset.insert(1, "train_only", [LOG_SOURCE], "`sortgate log pin` writes this source.")
    validation = 0 if finetune.get("probe") else 0.3
    dataset["split"].update(train=1 - validation, validation=validation, certification=0, test=0)
    if finetune.get("probe"):
        finetune["epochs"] = 0
        calibrate["cascade_confidence"] = None
    else:
        finetune["max_steps"] = _FINETUNING_STEPS
    if "catch_all" in calibrate:
        calibrate["catch_all"] = []  # "other" is an answer of the teacher's like any other.
    return presets.dump_params(params)
