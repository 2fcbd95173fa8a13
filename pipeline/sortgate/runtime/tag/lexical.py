"""The feature CRF, and inference in it or any linear-chain CRF, for many strings at once.

Features are kept as hashes in a sorted table, so a bundle holds no text.

`emissions` is [word, tag], with the strings end to end, and `counts` says how many words each has.
`transitions` is [from, to] with one tag more, the last, which stands for the start and the end of a string.
A forbidden transition scores -inf.
"""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.index import Index
from sortgate.runtime.tag import SHAPES, Words, forbidden
from sortgate.text import Hashes, hash_ngrams, hash_strings

_DIGIT = re.compile(r"\d")
_TRAITS = 5
_REACH = 2
_MAX_DISTANCE = 6
_FORMS = hash_strings(f"{shape} {attached}" for shape in range(SHAPES) for attached in (False, True))
_SIZES = hash_strings(map(str, range(9)))
Paths = NDArray[np.int64]

_NEGLIGIBLE = -600.0  # Below the best tag's score. Raising a score to it can only lower a confidence.


def features(words: Words) -> Hashes:
    """Return [feature, word]. The first `_TRAITS` are the word's own, and the rest its context."""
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
    """Hash each word's spelling, its shape and attachment, its start, its end and its length."""
    folded = _DIGIT.sub("0", "\n".join(words.spellings).casefold()).split("\n")
    sizes = np.fromiter(map(len, folded), int, len(folded))
    return [
        hash_strings(folded)[words.codes],
        _FORMS[2 * words.shapes[words.codes] + words.attached],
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
        """Return the scores, [word, tag]."""
        total = np.zeros((hashes.shape[1], self._weights.shape[1]), np.float32)
        for rows in self._index.find(hashes):
            total += self._weights.take(rows, axis=0)
        return total

    def familiarity(self, hashes: Hashes, counts: NDArray) -> list[float]:
        """Return the share of each string's features that training saw."""
        known = (self._index.find(hashes) != self._index.missing).sum(axis=0)
        return (np.add.reduceat(known, counts.cumsum() - counts) / (counts * len(hashes))).tolist()


def valid(transitions: NDArray) -> NDArray:
    return np.where(forbidden(len(transitions) - 1), -np.inf, transitions.astype(float))


def viterbi(emissions: NDArray, transitions: NDArray, counts: NDArray) -> Paths:
    """Return each word's tag on its string's best path."""
    transitions = transitions.astype(emissions.dtype)
    steps, inner = _steps(counts), transitions[:-1, :-1]
    bests = [transitions[-1, :-1, None] + emissions[steps[0]].T]  # Strings last, for long inner loops.
    for words in steps[1:]:
        bests.append((bests[-1][:, None, : len(words)] + inner[..., None]).max(axis=0) + emissions[words].T)
    tags, following = np.zeros(len(emissions), int), np.full(len(counts), -1)
    # Finding again the one step that was taken is cheaper than noting them all.
    for words, best in zip(steps[::-1], bests[::-1], strict=True):
        own = following[: len(words)]
        tags[words] = own[:] = (best + transitions[:-1, own]).argmax(axis=0)
    return tags


def path_score(emissions: NDArray, transitions: NDArray, counts: NDArray, tags: Paths) -> NDArray:
    ends, before = counts.cumsum(), np.roll(tags, 1)
    before[ends - counts] = -1
    scores = emissions[np.arange(len(tags)), tags] + transitions[before, tags]
    return np.bincount(np.arange(len(counts)).repeat(counts), scores) + transitions[tags[ends - 1], -1]


def log_partition(emissions: NDArray, transitions: NDArray, counts: NDArray) -> NDArray:
    """Return each string's log of the sum, over all paths, of exp(score)."""
    last = _forward(emissions, transitions, counts)[counts.cumsum() - 1] + transitions[:-1, -1]
    top = last.max(axis=1)
    return np.log(np.exp(last - top[:, None]).sum(axis=1)) + top


def marginals(emissions: NDArray, transitions: NDArray, counts: NDArray) -> NDArray:
    """Return [word, tag]: the probability of that tag at that word."""
    backward = _forward(emissions[::-1], transitions.T, counts[::-1])[::-1]
    both = _forward(emissions, transitions, counts) + backward - emissions
    return np.exp(both - log_partition(emissions, transitions, counts).repeat(counts)[:, None])


def _steps(counts: NDArray) -> list[NDArray]:
    """Return every string's first word, then every second word, and so on, the longest strings first."""
    firsts = (counts.cumsum() - counts)[np.argsort(-counts)]
    longer = len(counts) - np.bincount(counts).cumsum()[:-1]
    return [firsts[:strings] + position for position, strings in enumerate(longer.tolist())]


def _forward(emissions: NDArray, transitions: NDArray, counts: NDArray) -> NDArray:
    """Run the forward pass. Its matrix products are einsum's, as BLAS rounds by the size of the batch."""
    peak, (first, *rest) = transitions[:-1, :-1].max(axis=0), _steps(counts)
    odds, alphas = np.exp(transitions[:-1, :-1] - peak), np.empty(emissions.shape)
    alphas[first] = alpha = transitions[-1, :-1] + emissions[first]
    for words in rest:
        top = (alpha := alpha[: len(words)]).max(axis=1, keepdims=True)
        reach = np.einsum("sf,ft->st", np.exp(np.maximum(alpha - top, _NEGLIGIBLE)), odds)
        alphas[words] = alpha = np.log(reach) + top + peak + emissions[words]
    return alphas
