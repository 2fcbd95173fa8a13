"""Serve a tagger. This module holds many strings' words as arrays, and spans as BIO tags on them.

Tag 0 is O. Label n has B at 2n + 1, and I at 2n + 2.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.text import WORD, Span, character_classes, normalise

Labels = dict[str, int]
"""Each label, in tag order, and its number of spans in training."""


def label_tree(labels: Labels) -> dict[str, dict[str, Any]]:
    return {name: {"examples": spans, "sublabels": {}} for name, spans in labels.items()}


@dataclass(frozen=True)
class Words:
    """The words of many strings, end to end, with an array for each field of `Word`."""

    spellings: list[str]
    shapes: NDArray
    """The shape of each spelling."""
    codes: NDArray
    """Each word's place in `spellings`."""
    starts: NDArray
    ends: NDArray
    attached: NDArray
    counts: NDArray
    """How many words each string has."""


def split_all(texts: Sequence[str]) -> Words:
    """Split each text as `split_words` does, without an object for every word."""
    joined, classes = " ".join(texts), " ".join(map(character_classes, texts))
    bounds = np.fromiter(map(len, WORD.split(classes)), int).cumsum()  # A gap, a word, and so on.
    starts, ends = bounds[:-1].reshape(-1, 2).T
    gaps = np.append(0, ends)[:-1]
    spaces = np.append(0, np.cumsum(np.frombuffer(classes.encode(), np.uint8) == ord(" ")))
    origins = np.cumsum([0, *(len(text) + 1 for text in texts)])
    counts = np.diff(starts.searchsorted(origins))

    found = [joined[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    places = dict(zip(dict.fromkeys(found), count()))
    spellings = [word if word.isascii() else normalise(word) for word in places]
    return Words(
        spellings=spellings,
        shapes=np.fromiter(map(shape, spellings), int, len(spellings)),
        codes=np.fromiter(map(places.__getitem__, found), int, len(found)),
        starts=starts - origins[:-1].repeat(counts),
        ends=ends - origins[:-1].repeat(counts),
        attached=(gaps > 0) & (spaces[gaps] == spaces[starts]),
        counts=counts,
    )


SHAPES = 12


def shape(word: str) -> int:
    """Number what folding case and digits would hide of a word. The number is below `SHAPES`."""
    if word.isalpha():
        if word.islower():
            return 6
        if word.isupper():
            return 7
        return 8 if word.istitle() else 9
    if word.isdigit():
        return min(len(word), 6) - 1
    return 10 if word.isalnum() else 11


def tag_count(labels: Labels) -> int:
    return 2 * len(labels) + 1


def forbidden(tags: int) -> NDArray[np.bool_]:
    """Return the forbidden [from, to], the start and end last. An I must follow its own B or I."""
    before, after = np.ogrid[: tags + 1, : tags + 1]
    is_inside = (after > 0) & (after % 2 == 0)
    return is_inside & (before != after) & (before != after - 1)


def to_spans(texts: Sequence[str], words: Words, tags: NDArray, labels: Labels) -> list[tuple[Span, ...]]:
    """Return each string's spans, from valid BIO tags."""
    inside, owners = (tags > 0) & (tags % 2 == 0), np.arange(len(texts)).repeat(words.counts)
    firsts, lasts = np.flatnonzero(tags % 2), np.flatnonzero((tags > 0) & ~np.roll(inside, -1))
    starts, ends, order = words.starts[firsts].tolist(), words.ends[lasts].tolist(), list(labels)
    names = [order[label] for label in (tags[firsts] // 2).tolist()]
    parts = [texts[i][start:end] for i, start, end in zip(owners[firsts].tolist(), starts, ends, strict=True)]
    spans = list(map(Span, names, starts, ends, parts))
    bounds = owners[firsts].searchsorted(np.arange(len(texts) + 1)).tolist()
    return [tuple(spans[start:end]) for start, end in pairwise(bounds)]
