"""Find hashes in a sorted table.

Hashes are spread evenly, so their first bits say where to look, within a step or two. A binary search would
miss the processor's cache a dozen times for each.
"""

import numpy as np
from numpy.typing import NDArray

from sortgate.text import Hashes


class Index:
    def __init__(self, table: Hashes) -> None:
        self.missing = len(table)
        """The position given to a hash that is not in the table."""
        bits = max((len(table) - 1).bit_length(), 1)
        self._shift = np.uint64(64 - bits)
        self._table = np.append(table, np.iinfo(np.uint64).max)
        self._firsts = np.bincount(self._buckets(table) + 1, minlength=2**bits).cumsum(dtype=np.int32)

    def find(self, hashes: Hashes) -> NDArray[np.intp]:
        wanted = hashes.ravel()
        found = self._firsts.take(self._buckets(wanted)).astype(np.intp)
        behind = np.flatnonzero(self._table.take(found) < wanted)
        while len(behind):
            found[behind] = ahead = found[behind] + 1
            behind = behind[self._table.take(ahead) < wanted.take(behind)]
        return np.where(self._table.take(found) == wanted, found, self.missing).reshape(hashes.shape)

    def _buckets(self, hashes: Hashes) -> NDArray[np.int64]:
        return (hashes >> self._shift).view(np.int64)
