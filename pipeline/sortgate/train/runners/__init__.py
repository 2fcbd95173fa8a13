"""Run a training stage where the params say: in this process, in several, or on Modal.

Other processes, here or remote, run the stage's own script again, and their environment tells them so.
PyTorch is imported only once there is something to train.
"""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

import sortgate
from sortgate.errors import SortgateError, needs
from sortgate.runtime.files import sha256_file, sha256_files, visible_files
from sortgate.task import Task, project_root
from sortgate.train.runners.worker import CHECKPOINTS, DEADLINE, OUT_OF_TIME
from sortgate.train.settings import LoopSettings

if TYPE_CHECKING:
    from sortgate.train.loop import Checkpoints, History, TrainingPlan

LIBRARY = Path(sortgate.__file__).parent
# As in dvc.yaml, and a test keeps them so.
READS = {
    "pretrain": ("dataset", "encoder", "tokenizer"),
    "finetune": ("dataset", "tokenizer", "baseline", "pretrain"),
}
SECTIONS = {"pretrain": {"encoder", "inputs", "pretrain"}, "finetune": {"inputs", "finetune"}}
CODE = ("certify", "data", "runtime", "schema", "text.py", "train")

Finish = Callable[["History", "Checkpoints"], None]
"""Writes the stage's outputs."""

_CHILD = "SORTGATE_CHILD"
_PACKAGES = ("accelerate", "numpy", "tokenizers", "torch", "transformers")


@dataclass(frozen=True)
class Job:
    """One training stage of one task."""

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

    def launch(self, plan: "TrainingPlan", finish: Finish) -> None:
        """Train, resuming from this job's checkpoint if it has one."""
        if CHECKPOINTS in os.environ:
            _run(self, plan, finish, Path(os.environ[CHECKPOINTS]))
            return
        with _resume_folder(self) as folder:
            if self.task.run.runner == "local":
                _run(self, plan, finish, folder)
                return
            with needs("modal", "runner: modal"):
                from sortgate.train.runners.modal import Modal
                from sortgate.train.runners.remote import run_remotely
            run_remotely(self, plan, Modal())

    @cached_property
    def data(self) -> dict[str, str]:
        """The sha256 of each file that the stage reads, by its path in the project."""
        folders = (self.output.with_name(name) for name in READS[self.stage])
        return {f"{d.as_posix()}/{name}": sha256 for d in folders for name, sha256 in sha256_files(d).items()}

    @cached_property
    def key(self) -> str:
        """A name that changes whenever the stage's params, data, code or packages do."""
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


def _run(job: Job, plan: "TrainingPlan", finish: Finish, folder: Path) -> None:
    import torch

    from sortgate.train.loop import Checkpoints, OutOfTimeError, is_main_process, train

    if job.settings.processes * job.settings.machines > 1 and _CHILD not in os.environ:
        _start_processes(job, folder)
        return
    checkpoints = Checkpoints(folder, job.task.run.checkpoint_seconds, float(os.environ.get(DEADLINE, "inf")))
    try:
        history = train(plan, checkpoints)
    except OutOfTimeError as error:
        print(error)
        sys.exit(OUT_OF_TIME)
    except torch.OutOfMemoryError as error:
        first = "" if job.settings.gradient_checkpointing else "turn on gradient_checkpointing, or "
        raise SortgateError(
            f"The GPU's memory ran out. Under {job.stage} in params.yaml, {first}"
            "halve batch_size (or batch_tokens) and double accumulation."
        ) from error
    if is_main_process():
        finish(history, checkpoints)


@contextmanager
def _resume_folder(job: Job) -> Iterator[Path]:
    """Give the checkpoints a folder that outlives an experiment's copy, and remove it on success."""
    home = project_root().absolute() / ".resume"
    home.mkdir(exist_ok=True)
    (home / ".gitignore").write_text("*\n")
    with FileLock(home / f"{job.key}.lock"):  # Two queued experiments may share a stage.
        yield home / job.key
        shutil.rmtree(home / job.key, ignore_errors=True)


def _start_processes(job: Job, folder: Path) -> None:
    """Start the processes as torchrun would, but in this process group, so that they die with the stage."""
    import torch

    processes, machines = job.settings.processes, job.settings.machines
    if torch.accelerator.is_available() and processes > (found := torch.accelerator.device_count()):
        raise SortgateError(f"{job.stage}.processes is {processes}, but this machine has {found} GPUs.")
    machine, meeting = _meeting_point(job)
    shared = {
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // processes, 1)),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(LIBRARY.parent), os.environ.get("PYTHONPATH")])),
        "WORLD_SIZE": str(processes * machines),
        "LOCAL_WORLD_SIZE": str(processes),
        CHECKPOINTS: str(folder),
        _CHILD: "1",
    }
    children = [
        subprocess.Popen(
            [sys.executable, "-P", job.script, job.task.name],
            env=os.environ | shared | meeting | {"LOCAL_RANK": str(i), "RANK": str(machine * processes + i)},
        )
        for i in range(processes)
    ]
    expected = {None, 0, OUT_OF_TIME}
    try:
        while None in (codes := {child.poll() for child in children}) and codes <= expected:
            time.sleep(0.1)
    finally:
        for child in children:
            child.kill()
            child.wait()
    if failed := codes - expected:
        raise SortgateError(f"A training process ended with code {min(map(str, failed))}. See above for why.")
    if OUT_OF_TIME in codes:
        sys.exit(OUT_OF_TIME)


def _meeting_point(job: Job) -> tuple[int, dict[str, str]]:
    """Return this machine's number, and where its processes find the first machine's."""
    if (machines := job.settings.machines) == 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            return 0, {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    rank = os.environ.get("NODE_RANK", "")
    if rank not in map(str, range(machines)) or not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise SortgateError(
            f"{job.stage}.machines is {machines}. On each machine, set NODE_RANK to its number, from 0, "
            "and MASTER_ADDR and MASTER_PORT to a free port of machine 0."
        )
    return int(rank), {}
