"""A task: its validated section of params.yaml, and where its stages read and write."""

import gc
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PositiveInt
from ruamel.yaml import YAML, YAMLError

from sortgate.data.readers import example
from sortgate.errors import SortgateError, run_command
from sortgate.params import Name, TaskParams
from sortgate.runtime.model import KINDS, ModelFiles
from sortgate.settings import explained
from sortgate.train.kinds import Kind
from sortgate.train.settings import SMOKE_STEPS, RunSettings


class ParamsFile(RunSettings):
    epochs: PositiveInt | None = None
    """Overrides every task's `finetune.epochs`, so that `dvc exp run -S epochs=4` is short to type."""
    tasks: dict[Name, dict[str, Any]]


class Paths:
    """Where a task's files are, as in dvc.yaml. `root` is the folder that holds that file."""

    def __init__(self, task: str, root: Path = Path()) -> None:
        data = root / "data" / task
        self.sources = data / "sources"
        self.encoder = data / "encoder"
        self.dataset = data / "dataset"
        self.labels = self.dataset / "labels.json"
        self.answers = self.dataset / "answers.json"
        self.manifest = data / "manifest.json"
        self.ledger = root / "splits" / f"{task}.csv"
        self.tokenizer = data / "tokenizer" / "tokenizer.json"
        self.special_ids = data / "tokenizer" / "special_ids.json"
        self.lexical = data / "baseline" / "lexical.npz"
        self.pretrain = data / "pretrain"
        self.finetune = data / "finetune"
        self.frozen = self.finetune / "frozen.onnx"
        self.held_out = data / "baseline" / "held_out.npz", data / "finetune" / "held_out.npz"
        self.graph = data / "graph"
        self.calibrate = data / "calibrate"
        self.sweep = data / "sweep"
        self.bundle = data / "bundle"
        self.parity = data / "parity.json"
        self.report = data / "report"
        self.scorecard = data / "scorecard.parquet"
        self.metrics = root / "metrics" / f"{task}.json"
        self.checks = root / "metrics" / "gates" / f"{task}.json"
        self.plots = root / "plots" / task

    def model_files(self, graph: str = "model.onnx") -> ModelFiles:
        return ModelFiles(
            self.finetune / "model.json",
            self.tokenizer,
            self.graph / graph,
            self.lexical,
            self.finetune / "neighbours.npz",
            self.finetune / "student.npz",
        )


@dataclass(frozen=True)
class Task:
    name: str
    params: TaskParams
    paths: Paths
    run: RunSettings

    @property
    def sources(self) -> dict[str, Path]:
        """Each source's folder, by name, in the order of params.yaml."""
        return {name: self.paths.sources / name for name in self.params.sources}

    @property
    def kind(self) -> Kind:
        return Kind(self.params.kind)


def load_tasks(path: Path = Path("params.yaml")) -> dict[str, Task]:
    """Validate the whole file, so that a mistake in a late stage's params shows before the first runs."""
    try:
        return parse_tasks(path.read_bytes(), path)
    except OSError as error:
        raise SortgateError(f"{path} cannot be read: {error}") from error


def parse_tasks(text: str | bytes, path: Path) -> dict[str, Task]:
    try:
        content = YAML(typ="safe").load(text)  # YAML 1.2, as DVC reads it: 5e-05 is a number.
    except YAMLError as error:
        raise SortgateError(f"{path} cannot be read: {error}") from error
    with explained(ParamsFile):
        file = ParamsFile.model_validate(content)
    return {
        name: Task(name, _params(name, section, file), Paths(name), file)
        for name, section in file.tasks.items()
    }


def run(main: Callable[[Task], None]) -> None:
    """Run a stage on the task that the command line names."""

    def stage() -> None:
        tasks = load_tasks()
        if len(sys.argv) != 2 or sys.argv[1] not in tasks:
            raise SortgateError(f"Name one task of params.yaml: {', '.join(tasks)}.")
        main(tasks[sys.argv[1]])

    gc.freeze()  # The imports' objects, of which torch has a million, need not be walked again.
    gc.enable()
    run_command(stage)
    gc.freeze()  # Nor anything at exit.


def project_root() -> Path:
    """Return the user's own checkout. Under `dvc exp run --temp`, a stage runs in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", "."))


def _params(name: str, section: dict[str, Any], file: ParamsFile) -> TaskParams:
    if section.get("kind") not in KINDS:
        raise SortgateError(f"params.yaml: set tasks.{name}.kind to one of: {', '.join(KINDS)}.")
    model = Kind(section["kind"]).params
    with explained(model, "tasks", name):
        params = model.model_validate(section)
    if params.dataset.reader != "table":
        options = example(params.dataset.reader).Options
        with explained(options, "tasks", name, "dataset", "options"):
            options.model_validate(params.dataset.options)
    smoke = {"max_steps": SMOKE_STEPS} if file.smoke else {}
    epochs = {"epochs": file.epochs} if file.epochs else {}
    pretrain, finetune = (
        params.pretrain.model_copy(update=smoke),
        params.finetune.model_copy(update=smoke | epochs),
    )
    return params.model_copy(update={"pretrain": pretrain, "finetune": finetune})


if __name__ == "__main__":  # DVC itself sees no mistake in a key that no stage reads.
    try:
        load_tasks()
    except SortgateError as error:
        sys.exit(f"error: {error}")
