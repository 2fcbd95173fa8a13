"""A string's words, and its spans as BIO tags on them. Tag 0 is O; label n has B at 2n + 1, I at 2n + 2.

Words are found in the caller's own string and normalised one by one, so offsets never need mapping back.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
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
_WORD = re.compile(r"(?<![ i])([ i]*+)(a(?:i*[am])*|[sm]m*)")


class Word(NamedTuple):
    text: str
    """Normalised."""
    start: int
    end: int
    attached: bool
    """No space parts it from the word before."""


def split_words(text: str) -> list[Word]:
    """A word is a run of letters and digits, or any other one character, with its combining marks."""
    classes = text.translate(_ASCII_CLASSES) if text.isascii() else "".join(map(_character_class, text))
    words, end = [], 0
    for gap, letters in _WORD.findall(classes):
        attached, start = end > 0 and " " not in gap, end + len(gap)
        word = text[start : (end := start + len(letters))]
        words.append(Word(word if word.isascii() else normalise(word), start, end, attached))
    return words


SHAPES = 12


def shape(word: str) -> int:
    """What a tokenizer that folds case and digits would hide. Below `SHAPES`."""
    if word.isdigit():
        return min(len(word), 6) - 1
    if word.isalpha():
        return 6 if word.islower() else 7 if word.isupper() else 8 if word.istitle() else 9
    return 10 if word.isalnum() else 11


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


_ASCII_CLASSES = {code: _character_class(chr(code)) for code in range(128)}


def tag_count(labels: Labels) -> int:
    return 2 * len(labels) + 1


def forbidden(tags: int) -> NDArray[np.bool_]:
    """[from, to], the start and end last. An I may only follow the B or I of its own label."""
    before, after = np.ogrid[: tags + 1, : tags + 1]
    is_inside = (after > 0) & (after % 2 == 0)
    return is_inside & (before != after) & (before != after - 1)


def to_spans(text: str, words: Sequence[Word], tags: Iterable[int], labels: Labels) -> tuple[Span, ...]:
    """Takes valid BIO."""
    found: list[list[int]] = []
    for (_, start, end, _), tag in zip(words, tags, strict=True):
        if tag % 2:
            found.append([tag // 2, start, end])
        elif tag:
            found[-1][2] = end
    order = list(labels)
    return tuple([Span(order[label], start, end, text[start:end]) for label, start, end in found])
