"""Split a string into the words that get a tag each.

Words are found in the caller's own string and normalised one by one, so offsets never need mapping back.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from sortgate.runtime.text import INVISIBLE, normalise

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
