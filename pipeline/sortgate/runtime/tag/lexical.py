"""The feature CRF, and inference in it or any linear-chain CRF, for a batch of sequences of one length.

Features are kept as hashes in a sorted table, so a bundle holds no text.

`emissions` is [sequence, position, tag], unless it says otherwise. `transitions` is [from, to] with one tag
more, the last, which stands for the start and the end of a sequence. A forbidden transition scores -inf.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.index import Index
from sortgate.runtime.tag.labels import SHAPES, Words, forbidden, shape
from sortgate.runtime.text import Hashes, hash_ngrams, hash_strings

_DIGIT = re.compile(r"\d")
_TRAITS = 5
_REACH = 2
_MAX_DISTANCE = 6
_FORMS = hash_strings(f"{shape} {attached}" for shape in range(SHAPES) for attached in (False, True))
_SIZES = hash_strings(map(str, range(9)))
Paths = NDArray[np.int64]

_NEGLIGIBLE = -600.0  # Below the best tag's score. Raising a score to it can only lower a confidence.


def features(words: Words) -> Hashes:
    """[feature, word]. The first `_TRAITS` are the word's own; the rest are its context."""
    lengths, total = words.counts, len(words.codes)
    owners = np.arange(len(lengths)).repeat(lengths)
    places = np.arange(total) + _REACH * (owners + 1)  # Blanks part each string from the next.
    padded = np.zeros((_TRAITS, total + _REACH * (len(lengths) + 1)), np.uint64)
    padded[:, places] = _traits(words)

    def at(trait: int, offset: int, size: int = 1) -> Hashes:
        return hash_ngrams(padded[trait], size, salt=trait * 8 + offset + _REACH).take(places + offset)

    def distance(apart: NDArray, salt: int) -> Hashes:
        return hash_ngrams(np.minimum(apart, _MAX_DISTANCE).astype(np.uint64), 1, salt)

    spelling, form = 0, 1
    to_end = lengths.cumsum()[owners] - 1 - np.arange(total)
    return np.stack(
        [
            *(at(trait, offset) for offset in (0, -1, 1) for trait in range(_TRAITS)),
            *(at(trait, offset) for offset in (-2, 2) for trait in (spelling, form)),
            *(at(trait, offset, size=2) for offset in (-1, 0) for trait in (spelling, form)),
            distance(lengths[owners] - 1 - to_end, salt=100),
            distance(to_end, salt=101),
            np.zeros(total, np.uint64),  # The bias.
        ]
    )


def _traits(words: Words) -> list[Hashes]:
    """Of each word: its spelling; its shape, and whether it is attached; its start; its end; its length."""
    folded = _DIGIT.sub("0", "\n".join(words.spellings).casefold()).split("\n")
    shapes, sizes = np.array(list(map(shape, words.spellings)), int), np.array(list(map(len, folded)))
    return [
        hash_strings(folded)[words.codes],
        _FORMS[2 * shapes[words.codes] + words.attached],
        hash_strings([word[:3] for word in folded])[words.codes],
        hash_strings([word[-3:] for word in folded])[words.codes],
        _SIZES.take(sizes, mode="clip")[words.codes],
    ]


class FeatureCrf:
    def __init__(self, arrays: Mapping[str, NDArray], prefix: str = "") -> None:
        table, weights, self.transitions = (
            arrays[prefix + name] for name in ("table", "weights", "transitions")
        )
        self._index = Index(table)
        self._weights = np.pad(weights.astype(np.float32), [(0, 1), (0, 0)])  # A row for unseen features.

    def emissions(self, hashes: Hashes) -> NDArray[np.float32]:
        """[word, tag]"""
        total = np.zeros((hashes.shape[1], self._weights.shape[1]), np.float32)
        for rows in self._index.find(hashes):
            total += self._weights.take(rows, axis=0)
        return total

    def familiarity(self, hashes: Hashes, counts: NDArray) -> list[float]:
        """Of each string: the share of its features that training saw."""
        known = (self._index.find(hashes) != self._index.missing).sum(axis=0)
        return (np.add.reduceat(known, counts.cumsum() - counts) / (counts * len(hashes))).tolist()


def valid(transitions: NDArray) -> NDArray:
    return np.where(forbidden(len(transitions) - 1), -np.inf, transitions.astype(float))


def by_length(counts: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """For each number of words: those strings, and [string, position], the rows of their words."""
    firsts = counts.cumsum() - counts
    for length in np.flatnonzero(np.bincount(counts)):
        strings = np.flatnonzero(counts == length)
        yield strings, firsts[strings, None] + np.arange(length)


def best_parses(emissions: NDArray, transitions: NDArray, counts: NDArray) -> tuple[Paths, NDArray]:
    """Takes [word, tag]. Gives each word's tag, and the probability of each string's parse."""
    tags, log_p = np.zeros(len(emissions), int), np.zeros(len(counts))
    for strings, rows in by_length(counts):
        own = emissions[rows].astype(float)
        tags[rows] = paths = viterbi(own, transitions)
        log_p[strings] = path_score(own, transitions, paths) - log_partition(own, transitions)
    return tags, np.minimum(np.exp(log_p), 1)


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
