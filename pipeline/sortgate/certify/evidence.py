"""What a bundle carries so that new data can test or renew its certificate. None of it is text.

Each row of the data set is kept as a MinHash sketch, so that its near-duplicates are recognised as
well as its copies. The sketch is computed here, not by rensa, because it is a file format: it must not
change with a library's version.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from sortgate.certify.outcomes import Outcome, read_outcomes, write_outcomes
from sortgate.certify.settings import SweepSettings
from sortgate.data.duplicates import shingles
from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError
from sortgate.runtime.bundle import MANIFEST, SEEN, SETTINGS, VALIDATION
from sortgate.runtime.files import read_json, write_json
from sortgate.text import hash_ngrams

_SKETCH_BYTES = 256
_PREFIX_BYTES = 16
"""Sketches are compared on so many bytes first, which rules out most rows."""
_MISS_RATE = 1e-3
"""The chance to overlook a borderline near-duplicate. It is low, since leaving out a new row costs little."""
_MULTIPLIERS = hash_ngrams(np.arange(_SKETCH_BYTES, dtype=np.uint64), 1) | np.uint64(1)
_BLOCK_SHINGLES = 1024
_GATHER_COST = 30
"""Copying one sketch out of the array costs as much as comparing so many in place."""


@dataclass(frozen=True)
class Evidence:
    dataset: DatasetSettings
    sweep: SweepSettings
    seen: NDArray[np.uint8]
    """[row, byte]. The share of bytes on which two sketches agree estimates their Jaccard similarity."""
    validation: list[Outcome]

    def has_seen(self, row: Row) -> bool:
        """Say whether the row is a copy or a near-duplicate of one that built the bundle."""
        sketch = _sketch(row, self.dataset)[: self.seen.shape[1]]
        prefix, whole = self._least_agreeing
        first = _agreeing(self.seen[:, :_PREFIX_BYTES], sketch[:_PREFIX_BYTES])
        close = np.flatnonzero(first >= prefix)
        if len(close) * _GATHER_COST <= len(first):
            return bool((self.seen[close] == sketch).sum(axis=1).max(initial=0) >= whole)
        # Form letters all agree on the prefix. If any is a near-duplicate, the closest one nearly always is.
        if np.count_nonzero(self.seen[first.argmax()] == sketch) >= whole:
            return True
        rest = _agreeing(self.seen[:, _PREFIX_BYTES:], sketch[_PREFIX_BYTES:])
        return bool((rest[close].astype(int) + first[close] >= whole).any())

    @cached_property
    def _least_agreeing(self) -> list[int]:
        """The bytes on which a near-duplicate agrees at least: in the prefix, and in the whole sketch."""
        sizes = [_PREFIX_BYTES, self.seen.shape[1]]  # Older bundles have shorter sketches.
        return (
            binom.ppf([_MISS_RATE / 10, _MISS_RATE], sizes, self.dataset.duplicates.min_jaccard)
            .astype(int)
            .tolist()
        )


def write_evidence(
    folder: Path,
    dataset: DatasetSettings,
    sweep: SweepSettings,
    *,
    seen: Iterable[Row],
    validation: Iterable[Outcome],
) -> None:
    settings = {"dataset": dataset.model_dump(mode="json"), "sweep": sweep.model_dump(mode="json")}
    write_json(folder / SETTINGS, settings)
    write_seen(folder, seen, dataset)
    anonymous = (
        replace(o, id="", group="", assessment=replace(o.assessment, spans=None, read=None))
        for o in validation
    )
    write_outcomes(folder / VALIDATION, sorted(anonymous, key=lambda o: o.assessment.confidence))


def write_seen(
    folder: Path, rows: Iterable[Row], dataset: DatasetSettings, earlier: NDArray[np.uint8] | None = None
) -> None:
    sketches = np.array([_sketch(row, dataset) for row in rows])
    if earlier is not None:
        sketches = np.vstack([earlier, sketches[:, : earlier.shape[1]]])
    np.save(folder / SEEN, np.unique(sketches, axis=0))


def read_evidence(folder: Path) -> Evidence:
    """Read the evidence of a bundle whose hashes have been verified."""
    if missing := sorted({SETTINGS, SEEN, VALIDATION} - set(read_json(folder / MANIFEST)["files"])):
        raise SortgateError(f"{folder} has no {', '.join(missing)}. Run `dvc repro` to export it again.")
    settings = read_json(folder / SETTINGS)
    try:
        dataset, sweep = DatasetSettings(**settings["dataset"]), SweepSettings(**settings["sweep"])
    except ValueError as error:
        raise SortgateError(f"{folder / SETTINGS} has unknown settings. Upgrade sortgate.") from error
    seen = np.asfortranarray(np.load(folder / SEEN))  # `has_seen` is several times faster by column.
    return Evidence(dataset, sweep, seen, read_outcomes(folder / VALIDATION))


def _agreeing(sketches: NDArray[np.uint8], sketch: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Count the bytes in which each row equals the sketch. The count is one byte, so pass fewer than 256."""
    return (sketches == sketch).view(np.uint8).sum(axis=1, dtype=np.uint8)


def _sketch(row: Row, dataset: DatasetSettings) -> NDArray[np.uint8]:
    """Return a middle byte of each MinHash minimum, whose high bits are zero and low bits poorly mixed."""
    hashes = shingles(row.text, dataset.duplicates.shingle_words)
    blocks = np.split(hashes, range(_BLOCK_SHINGLES, len(hashes), _BLOCK_SHINGLES))
    minima = np.min([np.outer(block, _MULTIPLIERS).min(axis=0) for block in blocks], axis=0)
    return (minima >> np.uint64(24)).astype(np.uint8)
