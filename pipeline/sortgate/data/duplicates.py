"""Near-duplicates by Jaccard similarity of word shingles.

MinHash only proposes candidates, with bands wide enough to miss under one true pair in 10,000. Every
candidate is then checked exactly, so no pair is joined on an estimate. Form letters fill a bucket, and would
all be each other's candidates, so the texts of large buckets are indexed by their template instead.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from rensa import RMinHash
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sortgate.data.settings import DuplicateSettings
from sortgate.progress import progress
from sortgate.text import Hashes, hash_ngrams, hash_strings, words

Positions = NDArray[np.intp]

_TEMPLATE_TEXTS = 64
"""Any template gives the right answers. One from a sample gives them as fast."""
_ROUNDING = 1e-6
_MAX_PERMUTATIONS = 300
_MISS_RATE = 1e-4
_LARGE_BUCKET = 12
_MAX_PRESENT = 2**26 - 1


def fingerprint(text: str) -> str:
    """Return a hash that is equal for texts that differ only in case, spacing and punctuation."""
    return hashlib.sha256((" ".join(words(text)) or text).encode()).hexdigest()[:16]


def shingles(text: str, size: int) -> Hashes:
    """Return the sorted, distinct shingles. A text shorter than one shingle is its own shingle."""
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
        self._mixers = hash_ngrams(np.arange(bands * rows, dtype=np.uint64), 1).reshape(bands, rows) | 1
        self._bands = np.fromiter(map(self._sketch, self._shingles), (np.uint64, bands), len(texts))

        order = self._bands.argsort(axis=None)
        keys, owners = self._bands.ravel()[order], order // bands
        opens = np.append(True, keys[1:] != keys[:-1])[: len(keys)]
        sizes = np.diff(np.flatnonzero(opens), append=len(keys))
        in_large_bucket = (sizes >= _LARGE_BUCKET).repeat(sizes)
        openers = owners[opens & in_large_bucket].repeat(sizes[sizes >= _LARGE_BUCKET])
        self._template_of = _template_numbers(len(texts), owners[in_large_bucket], openers)
        self._templates = {
            int(self._template_of[members[0]]): _TemplateIndex(members, self._shingles, settings.min_jaccard)
            for members in _grouped(self._template_of)
        }
        kept = opens | ~in_large_bucket  # A large bucket keeps one text, to stand for its template.
        self._keys, self._owners = keys[kept], owners[kept]

    def matches(self, text: str) -> Iterator[int]:
        return iter(sorted(other for found in self._search_text(text) for other in found.tolist()))

    def neighbours(self, position: int) -> Positions:
        """Return the near-duplicates of one of the fixed texts, in no order, and itself included."""
        return np.concatenate(list(self._search(self._shingles[position], self._bands[position])))

    def __contains__(self, text: str) -> bool:
        return any(map(len, self._search_text(text)))

    def clusters(self) -> DisjointSet:
        """Return the texts' positions, joined wherever a chain of near-duplicates links them."""
        clusters = DisjointSet(range(len(self._shingles)))
        roots = np.arange(len(self._shingles))
        for template in self._templates.values():
            self._join(template, clusters, roots)
        for position, (hashes, own) in enumerate(zip(self._shingles, self._template_of, strict=True)):
            others = self._candidates(self._bands[position])
            others = others[(others < position) & ((own < 0) | (self._template_of[others] != own))]
            for other in set(others.tolist()):
                if not clusters.connected(position, other) and self._near(hashes, other):
                    clusters.merge(position, other)
        return clusters

    def _join(self, template: "_TemplateIndex", clusters: DisjointSet, roots: Positions) -> None:
        """Join each member to the earlier ones near it. `roots` names each text's cluster, as an array."""
        members, joined = template.members.tolist(), 1  # So many of the first members are in one cluster.
        for rank, position in enumerate(members[1:], start=1):
            hashes = self._shingles[position]
            if self._near(hashes, members[0]):
                near = np.append(
                    members[0], template.near(hashes, joined, rank) if joined < rank else roots[:0]
                )
            else:
                near = template.near(hashes, 1, rank)
            found = roots[near]
            for root in {*found[:1].tolist(), *found[found != found[:1]].tolist()}:
                smaller, larger = sorted((int(roots[position]), int(roots[root])), key=clusters.subset_size)
                roots[list(clusters.subset(smaller))] = larger
                clusters.merge(smaller, larger)
            while joined <= rank and roots[members[joined]] == roots[members[0]]:
                joined += 1

    def _search_text(self, text: str) -> Iterator[Positions]:
        """Search, unless the text has too many shingles that no fixed text has, as most do."""
        hashes = shingles(text, self._settings.shingle_words)
        known = np.count_nonzero(self._present[hashes % len(self._present)])
        if known / len(hashes) >= self._settings.min_jaccard:
            yield from self._search(hashes, self._sketch(hashes))

    @cached_property
    def _present(self) -> NDArray[np.bool_]:
        """Whether a fixed text may have a shingle, by its hash. False is certain."""
        present = np.zeros(min(8 * sum(map(len, self._shingles)) + 1, _MAX_PRESENT), bool)
        for hashes in self._shingles:
            present[hashes % len(present)] = True
        return present

    def _search(self, hashes: Hashes, bands: Hashes) -> Iterator[Positions]:
        """Yield the near-duplicates a few at a time, the quickest to find first."""
        others = self._candidates(bands)
        templates = self._template_of[others]
        for other in set(others[templates < 0].tolist()):
            if self._near(hashes, other):
                yield np.array([other])
        for number in set(templates.tolist()) - {-1}:
            template = self._templates[number]
            if self._near(hashes, template.members[0]):
                yield template.members[:1]
            yield template.near(hashes, 1)

    def _candidates(self, bands: Hashes) -> Positions:
        """Return the texts in these buckets, some of them several times."""
        firsts = self._keys.searchsorted(bands)
        lengths = self._keys.searchsorted(bands, "right") - firsts
        ends = lengths.cumsum()
        return self._owners[np.arange(ends[-1]) + (firsts + lengths - ends).repeat(lengths)]

    def _near(self, hashes: Hashes, other: int) -> bool:
        short, long = sorted((hashes, self._shingles[other]), key=len)
        least = self._settings.min_jaccard
        return len(short) / len(long) >= least and jaccard(short, long) >= least

    def _sketch(self, hashes: Hashes) -> Hashes:
        """Return the text's bucket in each band."""
        sketch = RMinHash(self._mixers.size, 42)
        sketch.update(hashes.view("V8").tolist())
        return (np.array(sketch.digest(), np.uint64).reshape(self._mixers.shape) * self._mixers).sum(axis=1)


def _template_numbers(count: int, texts: Positions, mates: Positions) -> Positions:
    """Return the number of each text's template, or -1, from the pairs that share a large bucket."""
    links = coo_array((np.ones(len(texts), bool), (texts, mates)), shape=(count, count))
    return np.where(np.bincount(texts, minlength=count) > 0, connected_components(links)[1], -1)


def _grouped(numbers: Positions) -> list[Positions]:
    """Return the positions that have each number but -1."""
    order = numbers.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order], prepend=-1)))[1:]


def _banding(min_jaccard: float) -> tuple[int, int]:
    """Return the bands and rows a band that give the fewest false candidates within the miss rate."""
    options = ((_MAX_PERMUTATIONS // rows, rows) for rows in range(_MAX_PERMUTATIONS, 0, -1))
    return next((bands, rows) for bands, rows in options if (1 - min_jaccard**rows) ** bands < _MISS_RATE)


class _TemplateIndex:
    """Finds near-duplicates exactly, among texts so alike that hashing cannot tell which pairs are near.

    Each text is kept as its edits: the shingles in which it differs from the template that they share. Two
    texts differ in the edits that they do not share. So a pair with no edit in common is judged by one number
    each, and only the texts that share an edit are ever visited.
    """

    def __init__(self, positions: Positions, shingles: Sequence[Hashes], min_jaccard: float) -> None:
        sample = positions[:: math.ceil(len(positions) / _TEMPLATE_TEXTS)]
        values, counts = np.unique(np.concatenate([shingles[i] for i in sample]), return_counts=True)
        self._template, self._least = values[counts > len(sample) / 2], min_jaccard

        edits = [self._edits(shingles[i]) for i in positions]
        sizes, edited = np.array([len(shingles[i]) for i in positions]), np.array(list(map(len, edits)))
        order = self._excess(edited, sizes).argsort(kind="stable")
        self.members = positions[order]
        """The texts' positions, the most typical first. A member's rank is its place here."""
        self._sizes, self._edited = sizes[order], edited[order]
        self._excesses = self._excess(self._edited, self._sizes)
        self._index(np.concatenate([edits[i] for i in order]))

    def near(self, hashes: Hashes, start: int = 0, stop: int | None = None) -> Positions:
        """Return a text's near-duplicates among the members of these ranks."""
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
        """Return a text's excess. Two are near if theirs add up to at most twice their shared edits."""
        return np.asarray(edited - size * (1 - self._least) / (1 + self._least))

    def _index(self, edits: Hashes) -> None:
        """List the texts with each edit. Edits that always come together share one list."""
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
