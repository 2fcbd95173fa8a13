"""A string's words, and its spans as BIO tags on them. Tag 0 is O; label n has B at 2n + 1, I at 2n + 2.

Words are found in the caller's own string and normalised one by one, so offsets never need mapping back.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.records import Form, Label, Span
from sortgate.runtime.text import INVISIBLE, normalise

Labels = dict[str, int]
"""Each label, in tag order, and its number of spans in training."""

FORM = Form(
    labelled_by=("spans",),
    answers_with=("spans",),
    one_per_line=True,
    label_tree=lambda labels: {name: Label(spans, {}) for name, spans in labels.items()},
)


# On a string of the same length with one letter per character: see `_character_class`.
_WORD = re.compile(r"(a[am]*+(?:i++[am]++)*+|[sm]m*+)")


class Word(NamedTuple):
    text: str
    """Normalised."""
    start: int
    end: int
    attached: bool
    """No space parts it from the word before."""


def split_words(text: str) -> list[Word]:
    """A word is a run of letters and digits, or any other one character, with its combining marks."""
    words, end, parts = [], 0, _WORD.split(_classes(text))
    for gap, letters in zip(parts[::2], parts[1::2], strict=False):
        attached, start = end > 0 and " " not in gap, end + len(gap)
        word = text[start : (end := start + len(letters))]
        words.append(Word(word if word.isascii() else normalise(word), start, end, attached))
    return words


@dataclass(frozen=True)
class Words:
    """The words of many strings, end to end, with an array for each field of `Word`."""

    spellings: list[str]
    shapes: NDArray
    """Of each spelling."""
    codes: NDArray
    """Each word's place in `spellings`."""
    starts: NDArray
    ends: NDArray
    attached: NDArray
    counts: NDArray
    """How many words each string has."""


def split_all(texts: Sequence[str]) -> Words:
    """`split_words` of each, without an object for every word."""
    joined, classes = " ".join(texts), " ".join(map(_classes, texts))
    bounds = np.fromiter(map(len, _WORD.split(classes)), int).cumsum()  # A gap, a word, and so on.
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
    """What a tokenizer that folds case and digits would hide. Below `SHAPES`."""
    if word.isalpha():
        return 6 if word.islower() else 7 if word.isupper() else 8 if word.istitle() else 9
    if word.isdigit():
        return len(word) - 1 if len(word) < 6 else 5
    return 10 if word.isalnum() else 11


def _classes(text: str) -> str:
    if text.isascii():
        return text.encode().translate(_ASCII_CLASSES).decode()
    return "".join(map(_character_class, text))


@lru_cache(4096)
def _character_class(character: str) -> str:
    """A space, (i)nvisible, a (m)ark, (a)lphanumeric or a (s)ymbol."""
    if character.isspace():
        return " "
    if INVISIBLE.match(character):
        return "i"
    if unicodedata.category(character).startswith("M"):
        return "m"
    unspaced_script = unicodedata.east_asian_width(character) == "W"  # A span may end anywhere in these.
    return "a" if character.isalnum() and not unspaced_script else "s"


_ASCII_CLASSES = "".join(_character_class(chr(code)) for code in range(256)).encode()


def tag_count(labels: Labels) -> int:
    return 2 * len(labels) + 1


def forbidden(tags: int) -> NDArray[np.bool_]:
    """[from, to], the start and end last. An I may only follow the B or I of its own label."""
    before, after = np.ogrid[: tags + 1, : tags + 1]
    is_inside = (after > 0) & (after % 2 == 0)
    return is_inside & (before != after) & (before != after - 1)


def to_spans(texts: Sequence[str], words: Words, tags: NDArray, labels: Labels) -> list[tuple[Span, ...]]:
    """For each string. Takes valid BIO."""
    inside, owners = (tags > 0) & (tags % 2 == 0), np.arange(len(texts)).repeat(words.counts)
    firsts, lasts = np.flatnonzero(tags % 2), np.flatnonzero((tags > 0) & ~np.roll(inside, -1))
    starts, ends, order = words.starts[firsts].tolist(), words.ends[lasts].tolist(), list(labels)
    names = [order[label] for label in (tags[firsts] // 2).tolist()]
    parts = [texts[i][start:end] for i, start, end in zip(owners[firsts].tolist(), starts, ends, strict=True)]
    spans = list(map(Span, names, starts, ends, parts))
    bounds = owners[firsts].searchsorted(np.arange(len(texts) + 1)).tolist()
    return [tuple(spans[start:end]) for start, end in pairwise(bounds)]
