"""The training loop, for pre-training and fine-tuning of every kind, and its checkpoints.

Every process reads the same stream, and takes its own batches of each step. Each batch seeds torch with its
own number, and the learning rate is a function of the step. So the counts in a checkpoint are its random
state and its schedule too, and a batch gets the same masks and dropout in whichever process it falls.

The processor that trains, the precision that it trains in, and the other processes of the run.
"""

import ctypes
import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState
from accelerate.utils import broadcast_object_list
from torch import nn

from sortgate.errors import SortgateError
from sortgate.progress import progress
from sortgate.train.batches import Batch, BatchStream, Position
from sortgate.train.settings import LoopSettings

Curve = list[dict[str, float]]
"""Per epoch: the training loss, and the validation figures."""


class Objective(nn.Module, ABC):
    """`done` is the share of training that is done. Random draws must come from torch's own generator."""

    @abstractmethod
    def forward(self, batch: Sequence[Any], done: float) -> torch.Tensor:
        """The batch's mean loss."""

    @abstractmethod
    def flops(self, batch: Sequence[Any], done: float) -> float:
        """Of the matrix products in a forward and a backward pass, without padding."""


class OutOfTimeError(SortgateError):
    """The run has saved its state, and stopped at its deadline."""


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    """One run's own: whoever names it must put the run's params, code and data into the name."""
    every_seconds: float = 120
    deadline: float = float("inf")
    """As a Unix time."""

    @property
    def expired(self) -> bool:
        return time.time() >= self.deadline

    def save(self, name: str, state: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{name}.partial"
        try:
            with partial.open("wb") as file:
                torch.save(state, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.folder / f"{name}.pt")
        finally:
            partial.unlink(missing_ok=True)

    def load(self, name: str) -> Any:
        """None if it was never saved."""
        if not (path := self.folder / f"{name}.pt").exists():
            return None
        try:
            return torch.load(path, "cpu", weights_only=True)
        except Exception as error:  # Unpickling and unzipping have many errors of their own.
            raise SortgateError(f"{path} is damaged. Delete its folder to start the stage again.") from error


@dataclass(frozen=True)
class TrainingPlan:
    """What there is to train."""

    objective: Objective
    stream: BatchStream
    settings: LoopSettings
    learning_rates: Mapping[nn.Module, float] = field(default_factory=dict)
    """For the parts that do not take the settings' rate."""
    after_epoch: Callable[[int, Checkpoints], dict[str, float]] = lambda epoch, checkpoints: {}
    """The epoch's figures. Only the main process calls it, with the objective in eval mode."""

    @property
    def steps(self) -> list[list[int]]:
        """For each epoch, how many batches each of its optimiser steps takes."""
        size, left, plan = self.settings.batches_per_step, self.settings.max_steps, []
        for batches in self.stream.epochs:
            if steps := [min(size, batches - start) for start in range(0, batches, size)][:left]:
                plan.append(steps)
                left = None if left is None else left - len(steps)
        return plan


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    """Of each step."""
    curve: Curve = field(default_factory=list)
    flops: float = 0
    batches: int = 0
    position: Position = (0, 0)

    @property
    def work(self) -> dict[str, Any]:
        return {"flops": self.flops, "losses": self.losses}


def train(plan: TrainingPlan, checkpoints: Checkpoints) -> History:
    """Goes on from the last checkpoint, if there is one. Leaves the objective in eval mode."""
    accelerator, objective, settings = open_accelerator(), plan.objective, plan.settings
    model = accelerator.prepare(objective)
    optimiser = torch.optim.AdamW(_parameter_groups(plan), fused=True)
    wait_for_main = patient_barrier()
    history = _restore(checkpoints, objective, optimiser)
    sizes = [size for epoch in plan.steps for size in epoch]
    ends = [0, *accumulate(map(len, plan.steps))]
    stream, saved, first = plan.stream.read(history.position), time.monotonic(), len(history.losses)
    if first:
        accelerator.print(f"Resuming after step {first} of {len(sizes)}.", flush=True)

    with progress(None, "training", "step", len(sizes), first, show=accelerator.is_main_process) as bar:
        objective.train()
        for step in range(first, len(sizes)):
            batches, positions = zip(*islice(stream, sizes[step]), strict=True)
            loss = _accumulate(accelerator, model, batches, step / len(sizes), history.batches, settings)
            shared = torch.tensor([loss, checkpoints.expired], device=accelerator.device)
            loss, expired = accelerator.reduce(shared, "sum").tolist()  # So that all stop at one step.
            _check(loss, float(nn.utils.clip_grad_norm_(objective.parameters(), 1.0)), step)
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * rate_factor(step, len(sizes), settings)
            optimiser.step()
            optimiser.zero_grad()

            history.losses.append(loss)
            history.flops += sum(objective.flops(batch, step / len(sizes)) for batch in batches)
            history.batches, history.position = history.batches + len(batches), positions[-1]
            bar.set_postfix(loss=f"{np.mean(history.losses[-50:]):.3f}", refresh=False)
            bar.update()
            if accelerator.is_main_process:
                if step + 1 == ends[len(history.curve) + 1]:
                    _end_epoch(plan, checkpoints, history, ends[len(history.curve)])
                if expired or time.monotonic() - saved >= checkpoints.every_seconds:
                    state = {"objective": objective.state_dict(), "optimiser": optimiser.state_dict()}
                    checkpoints.save("state", state | {"history": vars(history)})
                    saved = time.monotonic()
            if expired or step + 1 in ends:
                wait_for_main()
            if expired and step + 1 < len(sizes):
                raise OutOfTimeError(f"Time ran out after step {step + 1} of {len(sizes)}, which is saved.")
    objective.eval()
    accelerator.end_training()
    return history


def rate_factor(step: int, total: int, settings: LoopSettings) -> float:
    warmup = max(round(settings.warmup_share * total), 1)
    return min((step + 1) / warmup, (total - step) / (total - warmup + 1))


def _accumulate(
    accelerator: Accelerator,
    model: nn.Module,
    batches: Sequence[Batch],
    done: float,
    number: int,
    settings: LoopSettings,
) -> float:
    """This process's part of the step's mean loss. `number` is that of the first batch."""
    examples, total = sum(map(len, batches)), 0.0
    own = range(accelerator.process_index, len(batches), accelerator.num_processes)
    # With no batch left for it, a process must still join in the exchange of gradients.
    shares = {index: len(batches[index]) for index in own} or {0: 0}
    for index, share in shares.items():
        torch.manual_seed(np.random.SeedSequence([settings.seed, number + index]).generate_state(1)[0])
        with nullcontext() if index == max(shares) else accelerator.no_sync(model):
            with autocast(settings):
                loss = model(batches[index], done) * share / examples
            accelerator.backward(loss * accelerator.num_processes)  # The exchange takes the mean.
        total += loss.item()
    return total


def _check(loss: float, norm: float, step: int) -> None:
    if not np.isfinite(loss + norm):
        fault = f"gradient is {norm}" if np.isfinite(loss) else f"loss is {loss}"
        raise SortgateError(
            f"The {fault} at step {step + 1}. "
            "Lower the learning_rate, or set precision to fp32, in params.yaml."
        )


def _end_epoch(plan: TrainingPlan, checkpoints: Checkpoints, history: History, first_step: int) -> None:
    epoch, loss = len(history.curve) + 1, float(np.mean(history.losses[first_step:]))
    plan.objective.eval()
    with torch.no_grad(), autocast(plan.settings):
        history.curve.append({"epoch": epoch, "train_loss": loss, **plan.after_epoch(epoch, checkpoints)})
    plan.objective.train()


def _restore(checkpoints: Checkpoints, objective: Objective, optimiser: torch.optim.Optimizer) -> History:
    """The main process reads for all, so machines need no disk in common."""
    own = [checkpoints.folder.name, checkpoints.load("state") if is_main_process() else None]
    name, state = broadcast_object_list(own)
    if name != checkpoints.folder.name:
        raise SortgateError("This machine has other params, code or data than the one with NODE_RANK=0.")
    if state is None:
        return History()
    objective.load_state_dict(state["objective"])
    optimiser.load_state_dict(state["optimiser"])
    return History(**state["history"])


def _parameter_groups(plan: TrainingPlan) -> list[dict[str, Any]]:
    rates = {p: rate for module, rate in plan.learning_rates.items() for p in module.parameters()}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in plan.objective.parameters():
        if parameter.requires_grad:
            decay = plan.settings.weight_decay if parameter.ndim > 1 else 0.0  # Not on biases and norms.
            rate = rates.get(parameter, plan.settings.learning_rate)
            groups.setdefault((rate, decay), []).append(parameter)
    return [
        {"params": params, "peak": rate, "weight_decay": decay} for (rate, decay), params in groups.items()
    ]


_PATIENCE = timedelta(days=7)


def open_accelerator() -> Accelerator:
    """CUDA, MPS or the CPU. It joins the other processes that the environment names."""
    _keep_freed_memory()
    # A pooler, or a head that one phase of an objective leaves out, gets no gradient.
    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    return Accelerator(cpu=_on_cpu(), kwargs_handlers=handlers)


def is_main_process() -> bool:
    return PartialState(cpu=_on_cpu()).is_main_process


def patient_barrier() -> Callable[[], object]:
    """For processes to wait at while one of them works alone. Every process must ask for it together.

    An exchange of gradients gives up after NCCL's ten minutes, which is how a lost machine is noticed.
    So this has a group, and a timeout, of its own.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return lambda: None
    wait = partial(torch.distributed.barrier, torch.distributed.new_group(timeout=_PATIENCE))
    wait()  # NCCL connects a group on its first use, under the usual timeout.
    return wait


def autocast(settings: LoopSettings) -> torch.autocast:
    """Not Accelerate's own mixed precision, which is fixed for the process and leaves validation out."""
    device = PartialState(cpu=_on_cpu()).device.type
    enabled = settings.precision == "bf16" or (settings.precision == "auto" and _has_bf16(device))
    return torch.autocast(device, torch.bfloat16, enabled)


def _on_cpu() -> bool:
    return not torch.accelerator.is_available()


def _has_bf16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    return any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))


def _keep_freed_memory() -> None:
    """glibc gives large tensors back to the kernel after each step, and pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
