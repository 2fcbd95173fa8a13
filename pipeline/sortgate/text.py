"""A text and its spans, and how every model normalises, splits and hashes it, in training and in serving.

A tagger's words are found in the caller's own string, so their offsets never need mapping back.
"""

import re
import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_FILE_NAME = re.compile(
    r"""
      .*\w\.(pdf|docx?|rtf|odt|txt|md|html?|xml|eml|msg|csv|xlsx?|json|tiff?|png|jpe?g)  # an extension
    | \S*[^\W_]_+[^\W_]+_+[^\W_]\S*                                                      # joined_like_this
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Document:
    """A text to decide on. The title is read only by a model that was trained with titles."""

    text: str
    title: str = ""
    id: str | None = None


@dataclass(frozen=True)
class Span:
    """A labelled stretch of a string: `string[start:end] == text`."""

    label: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Reading:
    """How much of a document the encoder read."""

    windows: int
    tokens: int
    total_tokens: int


Hashes = NDArray[np.uint64]

# Controls that are not white space, zero-width and direction marks, the soft hyphen, lone surrogates.
INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff]")  # fmt: skip  # noqa: E501
_WIDE_SEPARATOR = re.compile(r"[^\x00-\x7f\w]")
_SEPARATORS_TO_SPACES = bytes(b if b > 127 or re.match(r"\w", chr(b)) else ord(" ") for b in range(256))
_MIX = np.uint64(0x9E3779B97F4A7C15)


def normalise(text: str) -> str:
    """NFKC, nothing invisible, single spaces, and at most one blank line in a row."""
    text = unicodedata.normalize("NFKC", INVISIBLE.sub("", text))
    lines = "\n".join(" ".join(line.split()) for line in text.splitlines())
    return re.sub(r"\n{3,}", "\n\n", lines).strip()


def words(text: str) -> list[str]:
    """The runs of `\\w` in the text, without case. A table of bytes finds them several times faster."""
    folded = text.casefold()
    if not folded.isascii():
        folded = _WIDE_SEPARATOR.sub(" ", folded)
    return folded.encode().translate(_SEPARATORS_TO_SPACES).decode().split()


def hash_strings(strings: Iterable[str]) -> Hashes:
    return np.fromiter(map(zlib.crc32, map(str.encode, strings)), dtype=np.uint64)


def hash_ngrams(hashes: Hashes, size: int, salt: int = 0) -> Hashes:
    """One 64-bit hash for each run of `size` neighbours. Different salts give unrelated hashes."""
    count = max(len(hashes) - size + 1, 0)
    mixed = np.full(count, salt * 256 + size, dtype=np.uint64) * _MIX
    for offset in range(size):
        mixed = (mixed ^ hashes[offset : offset + count]) * _MIX
        mixed ^= mixed >> np.uint64(29)
    return mixed


# On a string of the same length with one letter per character: see `_character_class`.
WORD = re.compile(r"(a[am]*+(?:i++[am]++)*+|[sm]m*+)")


class Word(NamedTuple):
    text: str
    """Normalised."""
    start: int
    end: int
    attached: bool
    """No space parts it from the word before."""


def split_words(text: str) -> list[Word]:
    """A word is a run of letters and digits, or any other one character, with its combining marks."""
    words, end, parts = [], 0, WORD.split(character_classes(text))
    for gap, letters in zip(parts[::2], parts[1::2], strict=False):
        attached, start = end > 0 and " " not in gap, end + len(gap)
        word = text[start : (end := start + len(letters))]
        words.append(Word(word if word.isascii() else normalise(word), start, end, attached))
    return words


def character_classes(text: str) -> str:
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


def is_file_name(title: str) -> bool:
    return bool(_FILE_NAME.fullmatch(title[-255:]))
