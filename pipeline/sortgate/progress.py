"""Progress with time left: a live bar on a terminal, and an update every half minute in a log."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def progress(
    items: Iterable[T] | None,
    description: str,
    unit: str,
    total: int | None = None,
    done: int = 0,
    show: bool = True,
) -> Any:
    from tqdm import tqdm  # Imported late, since it would add a fifth to one short prediction.

    pause = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        items,
        description,
        total,
        unit=unit,
        mininterval=pause,
        maxinterval=2 * pause,
        delay=1,
        smoothing=0,
        initial=done,
        disable=not show,
    )


def in_chunks(items: Sequence[T], description: str, size: int = 128) -> Iterator[Sequence[T]]:
    """Yield the items a slice at a time, with a progress bar."""
    with progress(None, description, "row", len(items)) as bar:
        for start in range(0, len(items), size):
            yield items[start : start + size]
            bar.update(min(size, len(items) - start))
