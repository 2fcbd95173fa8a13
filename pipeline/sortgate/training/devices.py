"""The processor that trains, the precision that it trains in, and the other processes of the run."""

import ctypes
import platform
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState

from sortgate.training.settings import LoopSettings

_PATIENCE = timedelta(days=7)


def accelerator() -> Accelerator:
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
