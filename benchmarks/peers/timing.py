"""What the speed benchmarks share."""

import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Line:
    work: str
    ours: float
    theirs: float
    inverse: bool = False
    """The ratio is the peer's figure over ours."""

    def __str__(self) -> str:
        ratio = self.theirs / self.ours if self.inverse else self.ours / self.theirs
        cells = (
            f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (self.ours, self.theirs, ratio)
        )
        return f"| {self.work} | {' | '.join(cells)} |"


def one_thread() -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    threadpool_limits(1)  # numpy has read the environment already.


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def in_turn(
    *works: Callable[[], object], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Each one's median seconds. They take turns, so that all meet the same load."""
    taken = [[seconds(work, clock) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*taken, strict=True)]


def apart(function: Callable, *arguments: object) -> Any:
    """In a fresh process, so that no thread pool or allocator setting carries over."""
    os.environ["TQDM_DISABLE"] = "1"
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
