"""Exact similarity within a crowd: many texts so alike that hashing cannot tell which pairs are near.

Form letters are the usual crowd. Each is kept as its edits, the shingles in which it differs from the crowd's
template. Two texts differ in the edits that they do not share. So a pair with no edit in common is judged by
one number each, and only the texts that share an edit are ever visited.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.text import Hashes, hash_ngrams

Positions = NDArray[np.intp]

_TEMPLATE_TEXTS = 64
"""Any template gives the right answers. One from a sample gives them as fast."""
_ROUNDING = 1e-6


class Crowd:
    def __init__(self, positions: Positions, shingles: Sequence[Hashes], min_jaccard: float) -> None:
        sample = positions[:: -(-len(positions) // _TEMPLATE_TEXTS)]
        values, counts = np.unique(np.concatenate([shingles[i] for i in sample]), return_counts=True)
        self._template, self._least = values[counts > len(sample) / 2], min_jaccard

        edits = [self._edits(shingles[i]) for i in positions]
        sizes, edited = np.array([len(shingles[i]) for i in positions]), np.array(list(map(len, edits)))
        order = self._excess(edited, sizes).argsort(kind="stable")
        self.members = positions[order]
        """The most typical first. A member's rank is its place here."""
        self._sizes, self._edited = sizes[order], edited[order]
        self._excesses = self._excess(self._edited, self._sizes)
        self._index(np.concatenate([edits[i] for i in order]))

    def near(self, hashes: Hashes, start: int = 0, stop: int | None = None) -> Positions:
        """The near-duplicates of any text, among the members of these ranks."""
        edits = self._edits(hashes)
        places = self._values.searchsorted(edits)
        known = places < len(self._values)
        places = places[known][self._values[places[known]] == edits[known]]
        excess = self._excess(len(edits), len(hashes)) - _ROUNDING
        reach = int(self._excesses.searchsorted(2 * len(places) - excess))
        stop = reach if stop is None else min(stop, reach)
        if stop <= start:
            return self.members[:0]

        lists, weights = np.unique(self._list_of[places], return_counts=True)
        firsts, lasts = self._keys.searchsorted(lists * len(self.members) + np.array([[start], [stop]]))
        holders = np.concatenate([self._ranks[:0], *map(self._ranks.__getitem__, map(slice, firsts, lasts))])
        free = int(np.clip(self._excesses.searchsorted(-excess), start, stop))  # Near without a shared edit.
        if free == start and not len(holders):
            return self.members[:0]
        shared = np.bincount(holders, np.repeat(2.0 * weights, lasts - firsts), stop)
        ranks = start + np.flatnonzero(shared[start:] - self._excesses[start:stop] >= excess)

        apart = len(edits) + self._edited[ranks] - shared[ranks]
        common = (len(hashes) + self._sizes[ranks] - apart) / 2
        return self.members[ranks[common / (common + apart) >= self._least]]

    def _edits(self, hashes: Hashes) -> Hashes:
        return np.setxor1d(hashes, self._template, assume_unique=True)

    def _excess(self, edited: NDArray | int, size: NDArray | int) -> NDArray:
        """Two texts are near if their excesses add up to no more than twice the edits that they share."""
        return np.asarray(edited - size * (1 - self._least) / (1 + self._least))

    def _index(self, edits: Hashes) -> None:
        """List who has each edit. Edits that always come together, as a paragraph's do, share one list."""
        count, order = len(self.members), edits.argsort()
        holders = np.repeat(np.arange(count), self._edited)[order]
        self._values, starts, lengths = np.unique(edits[order], return_index=True, return_counts=True)
        marks = hash_ngrams(hash_ngrams(np.arange(count, dtype=np.uint64), 1), 1)
        sums = np.add.reduceat(marks[holders], starts)
        _, first, self._list_of = np.unique(sums, return_index=True, return_inverse=True)
        kept = np.zeros(len(self._values), bool)
        kept[first] = True
        self._keys = np.sort(
            np.repeat(self._list_of[kept], lengths[kept]) * count + holders[kept.repeat(lengths)]
        )
        self._ranks = self._keys % count
