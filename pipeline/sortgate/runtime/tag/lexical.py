"""The feature CRF, and inference in it or any linear-chain CRF, for a batch of sequences of one length.

Features are kept as hashes in a sorted table, so a bundle holds no text.

Each function takes many strings, and gives one row for each of their words, end to end.

`emissions` is [sequence, position, tag]. `transitions` is [from, to] with one tag more, the last, which
stands for the start and the end of a sequence. A forbidden transition scores -inf.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.tag.labels import Word, shape
from sortgate.runtime.text import Hashes, hash_ngrams, hash_strings

_DIGIT = re.compile(r"\d")
_TRAITS = 5
_REACH = 2
_MAX_DISTANCE = 6
Paths = NDArray[np.int64]

_NEGLIGIBLE = -600.0  # Below the best tag's score. Raising a score to it can only lower a confidence.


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


def viterbi(emissions: NDArray, transitions: NDArray) -> Paths:
    """The best path of each sequence."""
    first, *rest = np.ascontiguousarray(emissions.transpose(1, 2, 0))  # Sequences last, for long inner loops.
    bests = [transitions[-1, :-1, None] + first]
    for emission in rest:
        bests.append((bests[-1][:, None] + transitions[:-1, :-1, None]).max(axis=0) + emission)
    path = [np.full(len(emissions), -1)]
    for best in reversed(bests):  # Finding again the one step that was taken is cheaper than noting them all.
        path.append((best + transitions[:-1, path[-1]]).argmax(axis=0))
    return np.stack(path[:0:-1], axis=1)


def path_score(emissions: NDArray, transitions: NDArray, paths: Paths) -> NDArray:
    edged = np.pad(paths, [(0, 0), (1, 1)], constant_values=-1)
    emitted = np.take_along_axis(emissions, paths[..., None], axis=2)[..., 0]
    return emitted.sum(axis=1) + transitions[edged[:, :-1], edged[:, 1:]].sum(axis=1)


def log_partition(emissions: NDArray, transitions: NDArray) -> NDArray:
    """The log of the sum, over all paths, of exp(score)."""
    return _log_sum_exp(_forward(emissions, transitions)[:, -1] + transitions[:-1, -1])


def marginals(emissions: NDArray, transitions: NDArray) -> NDArray:
    """[sequence, position, tag]: the probability of each tag at each position."""
    backward = _forward(emissions[:, ::-1], transitions.T)[:, ::-1]
    both = _forward(emissions, transitions) + backward - emissions
    return np.exp(both - log_partition(emissions, transitions)[:, None, None])


def _forward(emissions: NDArray, transitions: NDArray) -> NDArray:
    """Each log-sum-exp is a matrix product. It is einsum's, as BLAS rounds by the size of the batch."""
    peak = transitions[:-1, :-1].max(axis=0)
    odds, alphas = np.exp(transitions[:-1, :-1] - peak), [transitions[-1, :-1] + emissions[:, 0]]
    for position in range(1, emissions.shape[1]):
        top = alphas[-1].max(axis=1, keepdims=True)
        reach = np.einsum("sf,ft->st", np.exp(np.maximum(alphas[-1] - top, _NEGLIGIBLE)), odds)
        alphas.append(np.log(reach) + top + peak + emissions[:, position])
    return np.stack(alphas, axis=1)


def _log_sum_exp(values: NDArray) -> NDArray:
    """Over axis 1."""
    top = values.max(axis=1, keepdims=True)
    return np.log(np.exp(values - top).sum(axis=1)) + top[:, 0]
