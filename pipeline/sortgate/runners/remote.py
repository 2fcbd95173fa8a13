"""Send a job away: estimate it, upload what the volume lacks, run it within its budget, and fetch it back."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from sortgate.errors import SortgateError
from sortgate.runners.budget import estimate, require_budget
from sortgate.runners.job import Job, library_files
from sortgate.runners.worker import BLOBS, LEDGER, RESULT, RUNS, Ending, Limits, Order
from sortgate.runtime.files import sha256_file, sha256_files
from sortgate.training.loop import Course


class Cloud(Protocol):
    """A volume, and a machine that runs `worker.work` on it."""

    limits: Limits

    def connect(self) -> None: ...

    def names(self, folder: str) -> set[str]:
        """Empty if there is no such folder."""

    def read(self, path: str) -> Iterable[bytes]: ...

    def upload(self, files: Mapping[str, Path]) -> None: ...

    def call(self, order: Order, job: Job) -> Ending: ...


def run_remotely(job: Job, course: Course, cloud: Cloud) -> None:
    if job.settings.machines > 1:
        raise SortgateError(f"Modal runs a stage on one machine. Set {job.stage}.processes, not machines.")
    cost, run = estimate(course, job.task.run.modal), f"{RUNS}/{job.key}"
    print(cost, flush=True)
    script = f"stages/{job.script.name}"
    code = {f"pipeline/sortgate/{name}": path for name, path in library_files().items()}
    code |= {script: job.script, "params.yaml": Path("params.yaml")}
    order = Order(
        key=job.key,
        files=job.data | {name: sha256_file(path) for name, path in code.items()},
        command=[script, job.task.name],
        output=job.output.as_posix(),
        budget_usd=require_budget(cost, job.task.run.modal.budget_usd),
        usd_per_hour=cost.usd_per_hour,
    )
    cloud.connect()
    while RESULT not in cloud.names(run):
        if cloud.limits.seconds_left(order, spent := _spent(cloud, run)) <= 0:
            raise SortgateError(
                f"The stage has used ${spent:.2f} of its ${order['budget_usd']:.2f}, and is not finished. "
                "To go on from its last checkpoint, raise modal.budget_usd and run it again."
            )
        _upload(cloud, {sha256: code.get(name, Path(name)) for name, sha256 in order["files"].items()})
        if cloud.call(order, job) == "failed":
            raise SortgateError("The stage failed on the remote machine. See its log above for why.")
    _download(cloud, run, job.output)
    print(f"The stage used ${_spent(cloud, run):.2f}, by sortgate's own clock and prices.")


def _spent(cloud: Cloud, run: str) -> float:
    entries = (name for name in cloud.names(f"{run}/{LEDGER}") if not name.startswith("."))
    return sum(float(b"".join(cloud.read(f"{run}/{LEDGER}/{name}"))) for name in entries)


def _upload(cloud: Cloud, files: Mapping[str, Path]) -> None:
    new = {f"{BLOBS}/{sha256}": files[sha256] for sha256 in files.keys() - cloud.names(BLOBS)}
    megabytes = sum(path.stat().st_size for path in new.values()) / 1e6
    print(f"Uploading {len(new)} of {len(files)} files, {megabytes:.1f} MB.", flush=True)
    if new:
        cloud.upload(new)


def _download(cloud: Cloud, run: str, output: Path) -> None:
    """The output appears only once every file has passed."""
    damaged = (
        "so nothing was kept. Run the stage again, which only downloads. "
        f"If that fails too, delete {run} from the volume to train again."
    )
    try:
        expected: dict[str, str] = dict(json.loads(b"".join(cloud.read(f"{run}/{RESULT}"))))
    except ValueError as error:
        raise SortgateError(f"The list of the stage's outputs is damaged, {damaged}") from error
    with TemporaryDirectory(dir=output.parent) as scratch:
        folder = Path(scratch, output.name).resolve()
        for name, sha256 in expected.items():
            if (path := folder / name).resolve().is_relative_to(folder):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    file.writelines(cloud.read(f"{BLOBS}/{sha256}"))
        if wrong := sorted(name for name, _ in expected.items() - sha256_files(folder).items()):
            raise SortgateError(f"The download of {', '.join(wrong)} does not match its hash, {damaged}")
        shutil.rmtree(output, ignore_errors=True)
        folder.replace(output)
