"""The feature CRF's emissions. Features are kept as hashes in a sorted table, so a bundle holds no text."""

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


def features(words: Sequence[Word]) -> Hashes:
    """[word, feature]. The first `_TRAITS` are the word's own; the rest are its context."""
    count = len(words)
    own = hash_strings(trait for word in words for trait in _traits(word)).reshape(count, _TRAITS)
    padded = np.pad(own, [(_REACH, _REACH), (0, 0)]).T

    def at(trait: int, offset: int, size: int = 1) -> Hashes:
        return hash_ngrams(padded[trait], size, salt=trait * 8 + offset + _REACH)[_REACH + offset :][:count]

    spelling, form = 0, 1
    distance = np.minimum(np.arange(count, dtype=np.uint64), _MAX_DISTANCE)
    columns = [
        *(at(trait, offset) for offset in (0, -1, 1) for trait in range(_TRAITS)),
        *(at(trait, offset) for offset in (-2, 2) for trait in (spelling, form)),
        *(at(trait, offset, size=2) for offset in (-1, 0) for trait in (spelling, form)),
        hash_ngrams(distance, 1, salt=100),
        hash_ngrams(distance[::-1], 1, salt=101),
        np.zeros(count, np.uint64),  # The bias.
    ]
    return np.stack(columns, axis=1)


def lexical_emissions(words: Sequence[Word], model: Mapping[str, NDArray]) -> tuple[NDArray, float]:
    """[word, tag], and how familiar the string is: the share of its features that training saw."""
    hashes, table = features(words), model["table"]
    found = np.minimum(table.searchsorted(hashes), len(table) - 1)
    known = table[found] == hashes
    return (model["weights"][found] * known[..., None]).sum(axis=1), float(known.mean())


def _traits(word: Word) -> tuple[str, ...]:
    folded = _DIGIT.sub("0", word.text.casefold())
    return folded, f"{shape(word.text)} {word.attached}", folded[:3], folded[-3:], str(min(len(folded), 8))
