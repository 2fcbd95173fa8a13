"""Where `pretrain` and `finetune` run: here, in several processes or on Modal, by the stage's own script.

One training stage of one task: what it reads and writes, and a key that changes when any of that does.
"""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import sortgate
from sortgate.runtime.files import sha256_file, sha256_files, visible_files
from sortgate.task import Task
from sortgate.train.settings import LoopSettings

if TYPE_CHECKING:
    from sortgate.train.loop import TrainingPlan
    from sortgate.train.runners.launch import Finish

LIBRARY = Path(sortgate.__file__).parent
# As in dvc.yaml, and a test keeps them so.
READS = {
    "pretrain": ("dataset", "encoder", "tokenizer"),
    "finetune": ("dataset", "tokenizer", "baseline", "pretrain"),
}
SECTIONS = {"pretrain": {"encoder", "inputs", "pretrain"}, "finetune": {"inputs", "finetune"}}
CODE = ("certify", "data", "runtime", "schema", "text", "train")

_PACKAGES = ("accelerate", "numpy", "tokenizers", "torch", "transformers")


@dataclass(frozen=True)
class Job:
    script: Path
    task: Task

    @property
    def stage(self) -> str:
        return self.script.stem

    @property
    def settings(self) -> LoopSettings:
        return getattr(self.task.params, self.stage)

    @property
    def output(self) -> Path:
        return getattr(self.task.paths, self.stage)

    def launch(self, plan: "TrainingPlan", finish: "Finish") -> None:
        from sortgate.train.runners.launch import launch  # Here, since it imports PyTorch.

        launch(self, plan, finish)

    @cached_property
    def data(self) -> dict[str, str]:
        """The sha256 of each file that the stage reads, by its path in the project."""
        folders = (self.output.with_name(name) for name in READS[self.stage])
        return {f"{d.as_posix()}/{name}": sha256 for d in folders for name, sha256 in sha256_files(d).items()}

    @cached_property
    def key(self) -> str:
        inputs = {
            "params": self.task.params.model_dump(mode="json", include=SECTIONS[self.stage]),
            "data": self.data,
            "script": sha256_file(self.script),
            "code": {
                n: sha256_file(path)
                for n, path in library_files().items()
                if n.startswith(CODE) and "/runners/" not in n
            },
            "packages": {name: metadata.version(name) for name in _PACKAGES},
        }
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        return f"{self.task.name}-{self.stage}-{digest[:24]}"


def library_files() -> dict[str, Path]:
    return {name: path for name, path in visible_files(LIBRARY).items() if "__pycache__" not in name}
