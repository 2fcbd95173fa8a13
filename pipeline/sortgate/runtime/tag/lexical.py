"""The feature CRF's emissions. Features are kept as hashes in a sorted table, so a bundle holds no text.

Each function takes many strings, and gives one row for each of their words, end to end.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.text import Hashes, hash_ngrams, hash_strings
from sortgate.runtime.words import Word, shape

_DIGIT = re.compile(r"\d")
_TRAITS = 5
_REACH = 2
_MAX_DISTANCE = 6


def features(strings: Sequence[Sequence[Word]]) -> Hashes:
    """[word, feature]. The first `_TRAITS` are the word's own; the rest are its context."""
    distinct: dict[tuple[str, bool], int] = {}
    codes = [distinct.setdefault((w.text, w.attached), len(distinct)) for words in strings for w in words]
    traits = hash_strings(trait for word in distinct for trait in _traits(*word)).reshape(-1, _TRAITS)
    lengths = np.array([len(words) for words in strings], int)
    owners = np.repeat(np.arange(len(strings)), lengths)
    places = np.arange(len(codes)) + _REACH * (owners + 1)  # Blanks part each string from the next.
    padded = np.zeros((_TRAITS, len(codes) + _REACH * (len(strings) + 1)), np.uint64)
    padded[:, places] = traits[codes].T

    def at(trait: int, offset: int, size: int = 1) -> Hashes:
        return hash_ngrams(padded[trait], size, salt=trait * 8 + offset + _REACH)[places + offset]

    def distance(words: NDArray, salt: int) -> Hashes:
        return hash_ngrams(np.minimum(words, _MAX_DISTANCE).astype(np.uint64), 1, salt)

    spelling, form = 0, 1
    to_end = lengths.cumsum()[owners] - 1 - np.arange(len(codes))
    columns = [
        *(at(trait, offset) for offset in (0, -1, 1) for trait in range(_TRAITS)),
        *(at(trait, offset) for offset in (-2, 2) for trait in (spelling, form)),
        *(at(trait, offset, size=2) for offset in (-1, 0) for trait in (spelling, form)),
        distance(lengths[owners] - 1 - to_end, salt=100),
        distance(to_end, salt=101),
        np.zeros(len(codes), np.uint64),  # The bias.
    ]
    return np.stack(columns).T


class FeatureCrf:
    def __init__(self, arrays: Mapping[str, NDArray]) -> None:
        self.transitions, self._table = arrays["transitions"], arrays["table"]
        self._weights = np.pad(arrays["weights"], [(0, 1), (0, 0)])  # The last row is for unseen features.

    def score(self, strings: Sequence[Sequence[Word]]) -> tuple[NDArray, NDArray]:
        """[word, tag], and how familiar each string is: the share of its features that training saw."""
        hashes = features(strings).T
        found = self._table.searchsorted(hashes)
        known = self._table.take(found, mode="clip") == hashes
        emissions = sum(self._weights.take(rows, axis=0) for rows in np.where(known, found, -1))
        lengths = np.array([len(words) for words in strings], int)
        seen = np.add.reduceat(known.sum(axis=0), lengths.cumsum() - lengths)
        return np.asarray(emissions), seen / (lengths * len(hashes))


def _traits(word: str, attached: bool) -> tuple[str, ...]:
    folded = _DIGIT.sub("0", word.casefold())
    return folded, f"{shape(word)} {attached}", folded[:3], folded[-3:], str(min(len(folded), 8))
