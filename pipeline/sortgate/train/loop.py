"""The training loop of every kind and stage, with its batches, its checkpoints and its processes.

Every process reads the same stream of batches, and takes its own share of each step. Each batch seeds torch
with its own number, and the learning rate is a function of the step. So a checkpoint needs no random state,
and a batch gets the same masks and dropout in whichever process it falls.
"""

import ctypes
import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import accumulate, count, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState
from accelerate.utils import broadcast_object_list
from torch import nn

from sortgate.data.rows import TrainingText
from sortgate.errors import SortgateError
from sortgate.progress import progress
from sortgate.train.kinds import Curve
from sortgate.train.settings import LoopSettings

T = TypeVar("T")
Batch = list[Any]
Position = tuple[int, int]
"""A block, and how many of its batches have been read."""

_POOL_BATCHES = 16
_BLOCK_TEXTS = 4096
_VALIDATION_TIMEOUT = timedelta(days=7)


NO_WORD = -1


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    words: Sequence[int]
    """For each token, the word that it is part of; `NO_WORD` for special tokens."""


@dataclass(frozen=True)
class BatchStream:
    epochs: list[int]
    """The number of batches in each epoch."""
    blocks: Callable[[int], Iterator[list[Batch]]]
    """Gives the blocks of batches from a given one on, the same on every call and in every process."""

    def read(self, position: Position = (0, 0)) -> Iterator[tuple[Batch, Position]]:
        """Yield each batch, with the position after it."""
        start, skip = position
        for number, block in enumerate(self.blocks(start), start):
            for index in range(skip if number == start else 0, len(block)):
                yield block[index], (number, index + 1)


def in_memory(epochs: Sequence[list[Batch]]) -> BatchStream:
    return BatchStream(list(map(len, epochs)), lambda start: iter(epochs[start:]))


def streamed(
    text: TrainingText, tokenise: Callable[[list[str]], Sequence[Tokens]], settings: LoopSettings
) -> BatchStream:
    """Make shuffled passes over the text, which is tokenised a block at a time.

    The schedule needs its length before the text is read, so the first block says how long a pass is.
    """

    def parts() -> Iterator[Any]:
        for number in count():
            yield from text.shuffled(_BLOCK_TEXTS, np.random.default_rng([settings.seed, 0, number]))

    def blocks(start: int) -> Iterator[list[Batch]]:
        for number, part in islice(enumerate(parts()), start, None):
            rng = np.random.default_rng([settings.seed, 1, number])
            yield batches_by_length(tokenise(part.to_pylist()), settings, rng)

    per_pass = round(len(next(blocks(0))) * len(text) / len(next(parts())))
    return BatchStream([per_pass] * settings.epochs, blocks)


def batches_by_length(
    examples: Sequence[Tokens], settings: LoopSettings, rng: np.random.Generator
) -> list[Batch]:
    """Return shuffled batches of like length. Only small pools are sorted, as length tracks the label."""
    size, limit = settings.batch_size, settings.batch_tokens
    if limit:
        size = max(limit * len(examples) // sum(map(_length, examples)), 1)
    batches = []
    for pool in chunks([examples[i] for i in rng.permutation(len(examples))], size * _POOL_BATCHES):
        pool.sort(key=_length)
        batches += _pack(pool, limit) if limit else chunks(pool, size)
    return [batches[i] for i in rng.permutation(len(batches))]


def chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _pack(ascending: list[Tokens], tokens: int) -> list[Batch]:
    """Fill batches up to so many tokens, with padding. A longer sequence gets a batch of its own."""
    batches: list[Batch] = []
    for example in ascending:
        if not batches or (len(batches[-1]) + 1) * _length(example) > tokens:
            batches.append([])
        batches[-1].append(example)
    return batches


def _length(example: Tokens) -> int:
    return len(example.ids)


class Objective(nn.Module, ABC):
    """A loss. `done` is the share of training so far, and random draws must come from torch's generator."""

    @abstractmethod
    def forward(self, batch: Sequence[Any], done: float) -> torch.Tensor:
        """Return the batch's mean loss."""

    @abstractmethod
    def flops(self, batch: Sequence[Any], done: float) -> float:
        """Count the operations in the matrix products of a forward and a backward pass, without padding."""


class OutOfTimeError(SortgateError):
    """The run has saved its state, and stopped at its deadline."""


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    """Only one run may use it, so its name must depend on the run's params, code and data."""
    every_seconds: float = 120
    deadline: float = float("inf")
    """When to save and stop, as a Unix time."""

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
        """Return a saved state, or None if it was never saved."""
        if not (path := self.folder / f"{name}.pt").exists():
            return None
        try:
            return torch.load(path, "cpu", weights_only=True)
        except Exception as error:  # Unpickling and unzipping have many errors of their own.
            raise SortgateError(f"{path} is damaged. Delete its folder to start the stage again.") from error


@dataclass(frozen=True)
class TrainingPlan:
    """An objective, its batches and its settings."""

    objective: Objective
    stream: BatchStream
    settings: LoopSettings
    learning_rates: Mapping[nn.Module, float] = field(default_factory=dict)
    """The rates of the modules that do not take the one in the settings."""
    after_epoch: Callable[[int, Checkpoints], dict[str, float]] = lambda epoch, checkpoints: {}
    """Returns an epoch's figures. Only the main process calls it, with the objective in eval mode."""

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
    """The loss of each step."""
    curve: Curve = field(default_factory=list)
    flops: float = 0
    batches: int = 0
    position: Position = (0, 0)

    @property
    def work(self) -> dict[str, Any]:
        return {"flops": self.flops, "losses": self.losses}


def train(plan: TrainingPlan, checkpoints: Checkpoints) -> History:
    """Train, from the last checkpoint if there is one, and leave the objective in eval mode."""
    accelerator, objective, settings = open_accelerator(), plan.objective, plan.settings
    model = accelerator.prepare(objective)
    optimiser = torch.optim.AdamW(_parameter_groups(plan), fused=True)
    wait_for_main = validation_barrier()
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
    """Return this process's part of the step's mean loss. `number` is that of the step's first batch."""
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
    """Load the last checkpoint. The main process reads it for all, so machines need no common disk."""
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


def open_accelerator() -> Accelerator:
    """Pick CUDA, MPS or the CPU, and join the other processes that the environment names."""
    _keep_freed_memory()
    # A pooler, or a head that one phase of an objective leaves out, gets no gradient.
    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    return Accelerator(cpu=_on_cpu(), kwargs_handlers=handlers)


def is_main_process() -> bool:
    return PartialState(cpu=_on_cpu()).is_main_process


def validation_barrier() -> Callable[[], object]:
    """Return a barrier at which to wait while one process validates. All must call this together.

    An exchange of gradients gives up after NCCL's ten minutes, which is how a lost machine is noticed.
    So this has a group, and a timeout, of its own.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return lambda: None
    wait = partial(torch.distributed.barrier, torch.distributed.new_group(timeout=_VALIDATION_TIMEOUT))
    wait()  # NCCL connects a group on its first use, under the usual timeout.
    return wait


def autocast(settings: LoopSettings) -> torch.autocast:
    """Set the precision. Accelerate's own setting is fixed for the process, and leaves validation out."""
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
    """Stop glibc from returning large tensors to the kernel, only to fault them in on the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
