"""Text as every model sees it, in training and in serving alike."""

import re
import unicodedata
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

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
