"""What runs on the remote machine: one attempt at a stage, within what is left of its budget.

The volume holds `blobs/SHA256`, and for each job `runs/KEY/` with its checkpoints, ledger and result.
The ledger has a file for each attempt, which is charged in advance, since a pre-emption gives no warning.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypedDict

from sortgate.runtime.files import sha256_file, sha256_files

CHECKPOINTS, DEADLINE = "SORTGATE_CHECKPOINTS", "SORTGATE_DEADLINE"
OUT_OF_TIME = 75
BLOBS, RUNS, LEDGER, RESULT = "blobs", "runs", "ledger", "result.json"

JobStatus = Literal["done", "paused", "failed"]


class JobRequest(TypedDict):
    key: str
    files: dict[str, str]
    """The sha256 of each file, by its path in the project."""
    command: list[str]
    """The stage's script, and its task."""
    output: str
    budget_usd: float
    usd_per_hour: float


@dataclass(frozen=True)
class Limits:
    start_seconds: float = 60
    """Each attempt is charged this much for the container's start."""
    stop_seconds: float = 120
    """This much is kept to finish a step and save it. The stage is killed if it takes longer."""
    tick_seconds: float = 15
    attempt_seconds: float = 23 * 3600
    """Modal lets a call run for a day."""

    def seconds_left(self, request: JobRequest, spent_usd: float) -> float:
        """Return how long one more attempt may train."""
        bought = (request["budget_usd"] - spent_usd) / request["usd_per_hour"] * 3600
        return min(bought, self.attempt_seconds) - self.start_seconds - self.stop_seconds


def work(request: JobRequest, volume: Path, commit: Callable[[], None], limits: Limits) -> JobStatus:
    """Make one attempt. `commit` makes the volume's changes outlive the container."""
    run, started = volume / RUNS / request["key"], time.time()
    if (run / RESULT).exists():
        return "done"
    left = limits.seconds_left(
        request, sum(float(entry.read_text()) for entry in run.glob(f"{LEDGER}/[!.]*"))
    )
    entry = run / LEDGER / uuid.uuid4().hex

    def pay(ahead: float = 2 * limits.tick_seconds) -> None:
        seconds = limits.start_seconds + time.time() - started + ahead
        _write(entry, str(seconds * request["usd_per_hour"] / 3600))
        commit()

    try:
        if left <= 0:
            return "paused"
        pay()
        with TemporaryDirectory() as scratch:
            project = Path(scratch)
            if not _copy_inputs(request["files"], volume / BLOBS, project, pay, limits):
                return "failed"
            outcome = _supervise(request, project, run / "checkpoints", started + left, pay, limits)
            if outcome == "done":
                outputs = sha256_files(project / request["output"])
                for name, sha256 in outputs.items():
                    shutil.copyfile(project / request["output"] / name, volume / BLOBS / sha256)
                _write(run / RESULT, json.dumps(outputs))
                shutil.rmtree(run / "checkpoints", ignore_errors=True)
            return outcome
    finally:
        pay(ahead=0)


def _copy_inputs(
    files: dict[str, str], blobs: Path, project: Path, pay: Callable[[], None], limits: Limits
) -> bool:
    paid = time.time()
    for name, sha256 in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        if sha256_file(shutil.copyfile(blobs / sha256, project / name)) != sha256:
            (blobs / sha256).unlink()
            print(f"error: {name} was damaged on its way up. The next run sends it again.", file=sys.stderr)
            return False
        if time.time() - paid > limits.tick_seconds:
            pay()
            paid = time.time()
    return True


def _supervise(
    request: JobRequest,
    project: Path,
    checkpoints: Path,
    deadline: float,
    pay: Callable[[], None],
    limits: Limits,
) -> JobStatus:
    own = {"PYTHONPATH": str(project / "pipeline"), CHECKPOINTS: str(checkpoints), DEADLINE: str(deadline)}
    stage = subprocess.Popen(
        [sys.executable, "-P", "-u", *request["command"]], cwd=project, env=os.environ | own, process_group=0
    )
    try:
        while (left := deadline + limits.stop_seconds - time.time()) > 0:
            pay()
            with suppress(subprocess.TimeoutExpired):
                code = stage.wait(min(limits.tick_seconds, left))
                if code == OUT_OF_TIME:
                    return "paused"
                return "done" if code == 0 else "failed"
        return "paused"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(stage.pid, signal.SIGKILL)
        stage.wait()


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    partial.write_text(text)
    partial.replace(path)
