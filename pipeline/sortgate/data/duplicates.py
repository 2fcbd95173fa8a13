"""Near-duplicates by Jaccard similarity of word shingles.

MinHash only proposes candidates, with bands wide enough to miss under one true pair in 10,000.
Every candidate is then checked exactly, so no pair is joined on an estimate.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from rensa import RMinHash, RMinHashLSH
from scipy.cluster.hierarchy import DisjointSet

from sortgate.data.settings import DuplicateSettings
from sortgate.progress import progress
from sortgate.runtime.text import Hashes, hash_ngrams, hash_strings, words

_MAX_PERMUTATIONS = 300
_MISS_RATE = 1e-4


def fingerprint(text: str) -> str:
    """Equal for texts that differ only in case, spacing and punctuation."""
    return hashlib.sha256((" ".join(words(text)) or text).encode()).hexdigest()[:16]


def shingles(text: str, size: int) -> Hashes:
    """Sorted and distinct. A text shorter than one shingle is its own shingle."""
    hashes = hash_strings(words(text) or [text])
    ordered = np.sort(hash_ngrams(hashes, min(size, len(hashes))))
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]  # Several times faster than np.unique.


def jaccard(a: Hashes, b: Hashes) -> float:
    shared = int(np.count_nonzero(b.take(b.searchsorted(a), mode="clip") == a))
    return shared / (len(a) + len(b) - shared)


class DuplicateIndex:
    """Finds, among fixed texts, the near-duplicates of another."""

    def __init__(self, texts: Sequence[str], settings: DuplicateSettings) -> None:
        self._settings = settings
        self._shingles = [shingles(t, settings.shingle_words) for t in progress(texts, "duplicates", "text")]
        bands, rows = _banding(settings.min_jaccard)
        self._permutations = bands * rows
        self._lsh = RMinHashLSH(settings.min_jaccard, self._permutations, bands)
        self._sketches = [self._sketch(hashes) for hashes in self._shingles]
        for position, sketch in enumerate(self._sketches):
            self._lsh.insert(position, sketch)

    def matches(self, text: str) -> Iterator[int]:
        hashes = shingles(text, self._settings.shingle_words)
        return (other for other in sorted(self._lsh.query(self._sketch(hashes))) if self._near(hashes, other))

    def neighbours(self, position: int, among: set[int]) -> Iterator[int]:
        """The same for one of the fixed texts, which is not read again."""
        candidates = among.intersection(self._lsh.query(self._sketches[position]))
        return (other for other in sorted(candidates) if self._near(self._shingles[position], other))

    def __contains__(self, text: str) -> bool:
        return next(self.matches(text), None) is not None

    def clusters(self) -> DisjointSet:
        """The texts' positions, joined wherever a chain of near-duplicates links them."""
        clusters = DisjointSet(range(len(self._shingles)))
        for position, (hashes, sketch) in enumerate(zip(self._shingles, self._sketches, strict=True)):
            for other in self._lsh.query(sketch):
                if other < position and not clusters.connected(position, other) and self._near(hashes, other):
                    clusters.merge(position, other)
        return clusters

    def _near(self, hashes: Hashes, other: int) -> bool:
        short, long = sorted((hashes, self._shingles[other]), key=len)
        least = self._settings.min_jaccard
        return len(short) / len(long) >= least and jaccard(short, long) >= least

    def _sketch(self, hashes: Hashes) -> RMinHash:
        sketch = RMinHash(self._permutations, 42)
        sketch.update(hashes.view("V8").tolist())
        return sketch


def _banding(min_jaccard: float) -> tuple[int, int]:
    """Bands, and rows in each: the most rows, and so the fewest false candidates, that keep the miss rate."""
    options = ((_MAX_PERMUTATIONS // rows, rows) for rows in range(_MAX_PERMUTATIONS, 0, -1))
    return next((bands, rows) for bands, rows in options if (1 - min_jaccard**rows) ** bands < _MISS_RATE)
