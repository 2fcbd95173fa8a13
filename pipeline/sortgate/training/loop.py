"""The training loop, for pre-training and fine-tuning of every kind.

An objective is a module that maps a batch of examples, and the share of training that is done, to the
batch's mean loss. The loop knows nothing else about it.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from sortgate.errors import SortgateError
from sortgate.progress import progress
from sortgate.training.settings import LoopSettings

T = TypeVar("T")

_POOL_BATCHES = 16


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def autocast(settings: LoopSettings) -> torch.autocast:
    if device().type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    enabled = settings.precision == "bf16" or (settings.precision == "auto" and native)
    return torch.autocast(device().type, torch.bfloat16, enabled)


def batches_by_length(
    examples: Sequence[T], length: Callable[[T], int], size: int, rng: np.random.Generator
) -> list[list[T]]:
    """Shuffled batches of like length. Only small pools are sorted, as length often tracks the label."""
    shuffled = [examples[i] for i in rng.permutation(len(examples))]
    pools = _chunks(shuffled, size * _POOL_BATCHES)
    batches = _chunks([example for pool in pools for example in sorted(pool, key=length)], size)
    return [batches[i] for i in rng.permutation(len(batches))]


def train(
    objective: nn.Module,
    epochs: Sequence[list[list[T]]],
    settings: LoopSettings,
    learning_rates: Mapping[nn.Module, float] | None = None,
) -> Iterator[float]:
    """Train on each epoch's batches, and yield its mean loss with the objective in eval mode."""
    plan = _steps(epochs, settings)
    total = sum(map(len, plan))
    _keep_freed_memory()
    objective.to(device())
    optimiser = torch.optim.AdamW(_parameter_groups(objective, settings, learning_rates or {}), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: rate_factor(step, total, settings))

    done = 0
    with progress(None, "training", "step", total) as bar:
        for epoch, steps in enumerate(plan, start=1):
            objective.train()
            losses = []
            for batches in steps:
                losses.append(_accumulate(objective, batches, done / total, settings))
                norm = float(nn.utils.clip_grad_norm_(objective.parameters(), 1.0))
                if not np.isfinite(losses[-1] + norm):
                    fault = f"gradient is {norm}" if np.isfinite(losses[-1]) else f"loss is {losses[-1]}"
                    raise SortgateError(
                        f"The {fault} at step {done + 1}. "
                        "Lower the learning_rate, or set precision to fp32, in params.yaml."
                    )
                optimiser.step()
                schedule.step()
                optimiser.zero_grad()
                done += 1
                bar.set_postfix(epoch=epoch, loss=f"{np.mean(losses[-50:]):.3f}", refresh=False)
                bar.update()
            objective.eval()
            yield float(np.mean(losses))


def rate_factor(step: int, total: int, settings: LoopSettings) -> float:
    warmup = max(round(settings.warmup_share * total), 1)
    return min((step + 1) / warmup, (total - step) / (total - warmup + 1))


def _accumulate(objective: nn.Module, batches: list[list[T]], done: float, settings: LoopSettings) -> float:
    examples = sum(map(len, batches))
    total = 0.0
    for batch in batches:
        with autocast(settings):
            loss = objective(batch, done) * len(batch) / examples
        loss.backward()
        total += loss.item()
    return total


def _steps(epochs: Sequence[list[list[T]]], settings: LoopSettings) -> list[list[list[list[T]]]]:
    """Epoch, then optimiser step, then the batches that it accumulates."""
    plan, left = [], settings.max_steps
    for batches in epochs:
        if steps := _chunks(batches, settings.accumulation)[:left]:
            plan.append(steps)
            left = None if left is None else left - len(steps)
    return plan


def _parameter_groups(
    objective: nn.Module, settings: LoopSettings, learning_rates: Mapping[nn.Module, float]
) -> list[dict[str, Any]]:
    rates = {parameter: rate for module, rate in learning_rates.items() for parameter in module.parameters()}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in objective.parameters():
        if parameter.requires_grad:
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0  # Not on biases and norms.
            groups.setdefault((rates.get(parameter, settings.learning_rate), decay), []).append(parameter)
    return [{"params": params, "lr": rate, "weight_decay": decay} for (rate, decay), params in groups.items()]


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _keep_freed_memory() -> None:
    """glibc gives large tensors back to the kernel after each step, and pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
