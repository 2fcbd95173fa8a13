"""Train a stage's plan where the params say: in this process, in several, or on Modal.

Other processes, here or remote, run the stage's own script again. Their environment tells them so.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock

from sortgate.errors import SortgateError, needs
from sortgate.task import project_root
from sortgate.train.loop import Checkpoints, History, OutOfTimeError, TrainingPlan, is_main_process, train
from sortgate.train.runners import LIBRARY, Job
from sortgate.train.runners.remote import run_remotely
from sortgate.train.runners.worker import CHECKPOINTS, DEADLINE, OUT_OF_TIME

Finish = Callable[[History, Checkpoints], None]
"""Writes the stage's outputs."""

_CHILD = "SORTGATE_CHILD"


def launch(job: Job, plan: TrainingPlan, finish: Finish) -> None:
    if CHECKPOINTS in os.environ:
        _run(job, plan, finish, Path(os.environ[CHECKPOINTS]))
        return
    with _resume_folder(job) as folder:
        if job.task.run.runner == "local":
            _run(job, plan, finish, folder)
            return
        with needs("modal", "runner: modal"):
            from sortgate.train.runners.modal import Modal
        run_remotely(job, plan, Modal())


def _run(job: Job, plan: TrainingPlan, finish: Finish, folder: Path) -> None:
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
    """It outlives an experiment's temporary copy, and goes only when the stage has finished."""
    home = project_root().absolute() / ".resume"
    home.mkdir(exist_ok=True)
    (home / ".gitignore").write_text("*\n")
    with FileLock(home / f"{job.key}.lock"):  # Two queued experiments may share a stage.
        yield home / job.key
        shutil.rmtree(home / job.key, ignore_errors=True)


def _start_processes(job: Job, folder: Path) -> None:
    """As torchrun would, but in this process group, so that what kills the stage kills them too."""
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
    sound = {None, 0, OUT_OF_TIME}
    try:
        while None in (codes := {child.poll() for child in children}) and codes <= sound:
            time.sleep(0.1)
    finally:
        for child in children:
            child.kill()
            child.wait()
    if failed := codes - sound:
        raise SortgateError(f"A training process ended with code {min(map(str, failed))}. See above for why.")
    if OUT_OF_TIME in codes:
        sys.exit(OUT_OF_TIME)


def _meeting_point(job: Job) -> tuple[int, dict[str, str]]:
    """This machine's number, and where its processes find the first machine's."""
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
