"""Run a job remotely: estimate its cost, upload what the volume lacks, train, and fetch the result."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Protocol

from ruamel.yaml import YAML

from sortgate.errors import SortgateError
from sortgate.runtime.files import sha256_file, sha256_files
from sortgate.train.loop import TrainingPlan
from sortgate.train.runners import Job, library_files
from sortgate.train.runners.worker import BLOBS, LEDGER, RESULT, RUNS, JobRequest, JobStatus, Limits
from sortgate.train.settings import Gpu, ModalSettings

_SAMPLED_BATCHES = 500
_BATCH_SECONDS = 0.03
"""Python's own time, which is most of a small model's."""
_FIXED_SECONDS = 3 * Limits.start_seconds + Limits.stop_seconds
"""Starting the container, loading the data and the model, and saving."""


class Cloud(Protocol):
    """A volume, and a machine that runs `worker.work` on it."""

    limits: Limits

    def connect(self) -> None: ...

    def names(self, folder: str) -> set[str]:
        """List a folder, which is empty if it does not exist."""

    def read(self, path: str) -> Iterable[bytes]: ...

    def upload(self, files: Mapping[str, Path]) -> None: ...

    def call(self, request: JobRequest, job: Job) -> JobStatus: ...


def run_remotely(job: Job, plan: TrainingPlan, cloud: Cloud) -> None:
    if job.settings.machines > 1:
        raise SortgateError(f"Modal runs a stage on one machine. Set {job.stage}.processes, not machines.")
    cost, run = estimate(plan, job.task.run.modal), f"{RUNS}/{job.key}"
    print(cost, flush=True)
    script = f"stages/{job.script.name}"
    code = {f"pipeline/sortgate/{name}": path for name, path in library_files().items()}
    code |= {script: job.script, "params.yaml": Path("params.yaml")}
    request = JobRequest(
        key=job.key,
        files=job.data | {name: sha256_file(path) for name, path in code.items()},
        command=[script, job.task.name],
        output=job.output.as_posix(),
        budget_usd=require_budget(cost, job.task.run.modal.budget_usd),
        usd_per_hour=cost.usd_per_hour,
    )
    cloud.connect()
    before = -1.0
    while RESULT not in cloud.names(run):
        if cloud.limits.seconds_left(request, spent := _spent(cloud, run)) <= 0:
            raise SortgateError(
                f"The stage has used ${spent:.2f} of its ${request['budget_usd']:.2f}, and is not finished. "
                "To go on from its last checkpoint, raise modal.budget_usd and run it again."
            )
        if spent <= before:
            raise SortgateError(
                f"The last attempt left no charge in {run}/{LEDGER} on the volume, so the budget could not "
                "stop another. Look at its log, then run the stage again."
            )
        before = spent
        _upload(cloud, {sha256: code.get(name, Path(name)) for name, sha256 in request["files"].items()})
        if (status := cloud.call(request, job)) == "done":
            break
        if status != "paused":  # Nothing else may spend money again.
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
    """Fetch the outputs, which appear only once every file has matched its hash."""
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


@dataclass(frozen=True)
class Cost:
    hours: float
    usd_per_hour: float
    """The price of the whole container."""
    basis: list[str]

    @property
    def usd(self) -> float:
        return self.hours * self.usd_per_hour

    def __str__(self) -> str:
        return "\n  ".join([f"Estimate: {self.hours:.2f} hours, ${self.usd:.2f}. It rests on:", *self.basis])


def estimate(plan: TrainingPlan, modal: ModalSettings) -> Cost:
    settings, (gpu, host_usd) = plan.settings, _prices(modal)
    batches = sum(map(sum, plan.steps))
    sample = [batch for batch, _ in islice(plan.stream.read(), min(batches, _SAMPLED_BATCHES))]
    flops = batches * fmean(plan.objective.flops(batch, i / len(sample)) for i, batch in enumerate(sample))
    flops *= 4 / 3 if settings.gradient_checkpointing else 1
    precision = "bf16" if gpu.bf16_tflops and settings.precision != "fp32" else "fp32"
    peak, count = getattr(gpu, f"{precision}_tflops"), settings.processes
    if not peak or not gpu.usd_per_hour:
        raise SortgateError(f"Give modal.prices.gpus.{modal.gpu} both usd_per_hour and {precision}_tflops.")
    seconds = (flops / (peak * 1e12 * modal.utilisation) + batches * _BATCH_SECONDS) / count
    return Cost(
        hours=(seconds + _FIXED_SECONDS) / 3600,
        usd_per_hour=count * gpu.usd_per_hour + host_usd,
        basis=[
            f"{flops:.3g} FLOP in {batches:,} batches, counted on the first {len(sample):,}",
            f"{count} x {modal.gpu} at {modal.utilisation:.0%} of {peak:g} TFLOP/s in {precision}, "
            "which is assumed (modal.utilisation)",
            f"{_BATCH_SECONDS:g} s more for each batch, and {_FIXED_SECONDS:g} s to start and stop",
            f"${gpu.usd_per_hour:.2f} an hour for a GPU, and ${host_usd:.2f} for {modal.cores} cores "
            f"and {modal.memory_gib} GiB (modal.prices)",
        ],
    )


def require_budget(estimate: Cost, budget_usd: float | None) -> float:
    if budget_usd is None:
        raise SortgateError(
            "Nothing was launched: set modal.budget_usd in params.yaml to the most that this stage may cost."
        )
    if estimate.usd > budget_usd:
        raise SortgateError(
            f"Nothing was launched: the estimate of ${estimate.usd:.2f} is over modal.budget_usd, "
            f"which is ${budget_usd:.2f}. Raise it, or train for fewer steps."
        )
    return budget_usd


def _prices(modal: ModalSettings) -> tuple[Gpu, float]:
    """Return the GPU's prices, and that of the cores and memory. A GPU's name may be in any case."""
    table = YAML(typ="safe").load(Path(__file__).with_name("prices.yaml"))
    own, gpus = modal.prices.model_dump(exclude_none=True), table["gpus"]
    for name, gpu in own.pop("gpus").items():
        gpus[name.upper()] = gpus.get(name.upper(), {}) | gpu
    if modal.gpu.upper() not in gpus:
        raise SortgateError(
            f'modal.gpu is "{modal.gpu}", which has no price (known: {", ".join(gpus)}). '
            "Choose one of those, or add it under modal.prices.gpus."
        )
    table |= own
    host_usd = modal.cores * table["core_usd_per_hour"] + modal.memory_gib * table["gib_usd_per_hour"]
    return Gpu(**gpus[modal.gpu.upper()]), host_usd
