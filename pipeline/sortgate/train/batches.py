"""Examples into batches, and batches into a stream that can be read from any position."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, TypeVar

import numpy as np

from sortgate.data.rows import TrainingText
from sortgate.train.settings import LoopSettings

T = TypeVar("T")
Batch = list[Any]
Position = tuple[int, int]
"""A block, and how many of its batches have been read."""

_POOL_BATCHES = 16
_BLOCK_TEXTS = 4096


NO_WORD = -1


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    words: Sequence[int]
    """For each token, the word that it is part of; `NO_WORD` for special tokens."""


@dataclass(frozen=True)
class BatchStream:
    epochs: list[int]
    """How many batches each one takes."""
    blocks: Callable[[int], Iterator[list[Batch]]]
    """The blocks of batches from this one on. They are the same on every call, and in every process."""

    def read(self, position: Position = (0, 0)) -> Iterator[tuple[Batch, Position]]:
        """Each batch, with the position after it."""
        start, skip = position
        for number, block in enumerate(self.blocks(start), start):
            for index in range(skip if number == start else 0, len(block)):
                yield block[index], (number, index + 1)


def in_memory(epochs: Sequence[list[Batch]]) -> BatchStream:
    return BatchStream(list(map(len, epochs)), lambda start: iter(epochs[start:]))


def streamed(
    text: TrainingText, tokenise: Callable[[list[str]], Sequence[Tokens]], settings: LoopSettings
) -> BatchStream:
    """Shuffled passes over the text, tokenised a block at a time.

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
    """Shuffled batches of like length. Only small pools are sorted, as length often tracks the label."""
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
    """Padding counts. A sequence that is over the limit by itself gets a batch of its own."""
    batches: list[Batch] = []
    for example in ascending:
        if not batches or (len(batches[-1]) + 1) * _length(example) > tokens:
            batches.append([])
        batches[-1].append(example)
    return batches


def _length(example: Tokens) -> int:
    return len(example.ids)
