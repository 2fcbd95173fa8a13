"""What a course would cost on a rented GPU, from its arithmetic and a table of prices."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean

from ruamel.yaml import YAML

from sortgate.errors import SortgateError
from sortgate.runners.settings import Gpu, ModalSettings
from sortgate.runners.worker import Limits
from sortgate.training.loop import Course

_SAMPLED_BATCHES = 500
_BATCH_SECONDS = 0.03
"""Python's own time, which is most of a small model's."""
_FIXED_SECONDS = 3 * Limits.start_seconds + Limits.stop_seconds
"""Starting the container, loading the data and the model, and saving."""


@dataclass(frozen=True)
class Cost:
    hours: float
    usd_per_hour: float
    """Of the whole container."""
    basis: list[str]

    @property
    def usd(self) -> float:
        return self.hours * self.usd_per_hour

    def __str__(self) -> str:
        return "\n  ".join([f"Estimate: {self.hours:.2f} hours, ${self.usd:.2f}. It rests on:", *self.basis])


def estimate(course: Course, modal: ModalSettings) -> Cost:
    settings, (gpu, host_usd) = course.settings, _prices(modal)
    batches = sum(map(sum, course.steps))
    sample = [batch for batch, _ in islice(course.feed.read(), min(batches, _SAMPLED_BATCHES))]
    flops = batches * fmean(course.objective.flops(batch, i / len(sample)) for i, batch in enumerate(sample))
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
    """The GPU's, and the price of the cores and memory beside it. Modal ignores the case of a GPU's name."""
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
