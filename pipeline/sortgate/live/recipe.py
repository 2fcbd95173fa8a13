"""Pin a snapshot in params.yaml. A task that began with no labels gets its whole section then."""

from pathlib import Path
from typing import Any

from sortgate.data.rows import Row
from sortgate.data.settings import ColumnSettings, Pin
from sortgate.errors import SortgateError
from sortgate.live import snapshot as snapshots
from sortgate.live.controls import SNAPSHOT_SOURCE
from sortgate.live.home import Home
from sortgate.live.snapshot import Snapshot
from sortgate.project import presets, workspace
from sortgate.project.presets import profile
from sortgate.project.workspace import written
from sortgate.runtime.files import sha256_file
from sortgate.task import Task, load_tasks

PARAMS = Path("params.yaml")
_TAGGER_STEPS = 1500


def pin_snapshot(home: Home, snapshot: Snapshot) -> Task:
    """In the workspace, which is the current folder."""
    text, task = PARAMS.read_text("utf-8"), load_tasks().get(home.task)
    columns = task.params.dataset.columns if task else _columns(home, snapshot)
    path = home.folder.relative_to(home.workspace) / "snapshot.parquet"
    pinned = task and task.params.sources.get(SNAPSHOT_SOURCE)
    if pinned and pinned.path != path.as_posix():
        raise SortgateError(
            f'{home.task} has a source "{SNAPSHOT_SOURCE}" of its own. Rename it in params.yaml.'
        )
    snapshots.write(snapshot, path, columns, home.classes.kind)
    pin, files = Pin(path=path.as_posix(), sha256=sha256_file(path)), {}
    if task:
        params = presets.load_params(text)
        section = params["tasks"][home.task]
        section["sources"][SNAPSHOT_SOURCE] = pin.model_dump(exclude_defaults=True)
        section["dataset"]["train_only"] = [
            *dict.fromkeys([*task.params.dataset.train_only, SNAPSHOT_SOURCE])
        ]
        files[str(PARAMS)] = presets.dump_params(params)
    else:
        files[str(PARAMS)] = presets.with_task(text, _first_params(home, snapshot, pin, columns))
        pipeline = Path("dvc.yaml").read_text("utf-8")
        if f'\n  "{home.task}": ' not in pipeline:
            files["dvc.yaml"] = workspace.with_artifact(pipeline, home.task)
        files[f"data/{home.task}/.gitignore"] = "/*\n!/.gitignore\n!/manifest.json\n"
    with written(Path(), files):
        return load_tasks()[home.task]


def _columns(home: Home, snapshot: Snapshot) -> ColumnSettings:
    if home.classes.kind == "tag":
        return ColumnSettings(spans="spans", split="split", id="id")
    return ColumnSettings(
        label="label",
        sublabel="sublabel" if any(choice.sublabel for choice in home.classes.choices) else None,
        title="title" if any(row.title for row in snapshot.rows) else None,
        split="split",
        id="id",
    )


def _first_params(home: Home, snapshot: Snapshot, pin: Pin, columns: ColumnSettings) -> str:
    """`init`'s recipe, less what a trial makes needless or a growing log makes slow."""
    kind, budget = home.classes.kind, home.settings.risk_budget
    shape = profile([Row(id=str(row.id), text=row.text or "") for row in snapshot.rows], len(snapshot.rows))
    preset = home.settings.learn.preset or shape.preset(kind)
    if preset not in presets.presets():
        raise SortgateError(f"Set learn.preset in live.yaml to one of: {', '.join(presets.presets())}.")
    rendered = presets.render(
        kind, preset, shape, name=home.task, pin=pin, columns=columns, risk_budget=budget
    )
    params = presets.load_params(rendered)
    section: Any = params["tasks"][home.task]
    section["sources"] = {SNAPSHOT_SOURCE: pin.model_dump(exclude_defaults=True)}
    dataset, finetune = section["dataset"], section["finetune"]
    dataset.insert(
        1, "train_only", [SNAPSHOT_SOURCE], "`sortgate learn` pins this source, and trials certify."
    )
    validation = 0 if finetune.get("probe") else 0.3
    dataset["split"].update(train=1 - validation, validation=validation, certification=0, test=0)
    if kind == "tag":
        finetune["max_steps"] = _TAGGER_STEPS
    else:
        section["calibrate"]["catch_all"] = []  # "other" is an answer of the teacher's like any other.
        if finetune.get("probe") and not shape.long:
            finetune["epochs"], section["baseline"]["c_values"] = 0, [0.25]
            section["calibrate"]["cascade_confidence"] = None  # One call saved pays for many encoder runs.
    return presets.dump_params(params)
