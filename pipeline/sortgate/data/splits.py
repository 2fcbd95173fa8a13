"""Whole groups go to one of four splits, stratified by type.

Within a type, groups are ordered by a seeded hash of their content and cut at the split shares. The
order of the input does not matter, and new rows move only the old groups that lie next to a cut.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sortgate.data.duplicates import DuplicateIndex, fingerprint
from sortgate.data.rows import HELD_OUT, SPLITS, Row
from sortgate.data.settings import DatasetSettings, SplitSettings


@dataclass(frozen=True)
class Splits:
    rows: list[Row]
    """Sorted by id, with `group`, `split` and `sampled` filled in."""
    dropped: list[str]
    """Ids of given training rows that duplicate a given held-out row."""


def assign_splits(rows: Sequence[Row], settings: DatasetSettings) -> Splits:
    """Honour the rows' own splits, and carve the missing ones from the rest.

    A group that straddles the given splits is left as it is, for the audit to refuse.
    """
    clusters = DuplicateIndex([row.text for row in rows], settings.duplicates).clusters()
    held_out = {clusters[i] for i, row in enumerate(rows) if row.split in HELD_OUT}
    dropped = {i for i, row in enumerate(rows) if row.split not in HELD_OUT and clusters[i] in held_out}

    first_with_key: dict[str, int] = {}
    for i, row in enumerate(rows):
        if row.group and i not in dropped:
            clusters.merge(i, first_with_key.setdefault(row.group, i))
    members = ([rows[i] for i in subset - dropped] for subset in clusters.subsets())
    groups = {min(fingerprint(row.text) for row in group): group for group in members if group}

    given = {row.split for row in rows} & set(HELD_OUT)
    free = {name: group for name, group in groups.items() if not any(row.split in given for row in group)}
    carved = _carve(free, [split for split in SPLITS if split not in given], settings.split)
    placed = [
        replace(row, group=name, split=carved.get(name) or row.split or "train")
        for name, group in groups.items()
        for row in group
    ]
    return Splits(
        rows=sorted(_sample(placed, settings), key=lambda row: row.id),
        dropped=sorted(rows[i].id for i in dropped),
    )


def _carve(groups: dict[str, list[Row]], splits: list[str], settings: SplitSettings) -> dict[str, str]:
    strata = defaultdict(list)
    for name, group in groups.items():
        votes = Counter(row.label or "" for row in group)
        strata[max(sorted(votes), key=votes.__getitem__)].append(name)

    shares = np.array([getattr(settings, split) for split in splits])
    cuts = shares.cumsum() / shares.sum()
    assigned = {}
    for names in strata.values():
        for rank, name in enumerate(sorted(names, key=lambda name: _draw(settings.seed, name))):
            # However rare a type is, its first group trains.
            assigned[name] = splits[cuts.searchsorted((rank + 0.5) / len(names))] if rank else "train"
    return assigned


def _sample(rows: list[Row], settings: DatasetSettings) -> Iterable[Row]:
    taken: Counter[str] = Counter()
    for row in sorted(rows, key=lambda row: (_draw(settings.split.seed, row.text), row.id)):
        cap = settings.max_train_rows_per_group if row.split == "train" else 1
        taken[row.group] += 1
        yield replace(row, sampled=cap is None or taken[row.group] <= cap)


def _draw(seed: int, key: str) -> bytes:
    return hashlib.sha256(f"{seed}:{key}".encode()).digest()
