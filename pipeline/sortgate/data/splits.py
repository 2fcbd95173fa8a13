"""The record of each row's split, which git keeps so that the row stays there as the data grows.

It is a CSV file of hashes, below one line that names the settings which made the splits.

Whole groups go to one of four splits, and stay there.

At first, the groups of a type are ordered by a seeded hash of their content and cut at the split shares. A
group that comes later is placed by its hash alone. The order of the input never matters.

Training-only rows have no say in the others' splits. A model may have picked them, so letting them pull their
near-duplicates into training would leave a certification split that is no random sample.
"""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from sortgate.data.duplicates import DuplicateIndex, fingerprint
from sortgate.data.rows import AUDITED, FOLDS, HELD_OUT, SPLITS, TRAIN_ONLY, Row
from sortgate.data.settings import DatasetSettings, DuplicateSettings, SplitSettings
from sortgate.errors import SortgateError

_COLUMNS = "fingerprint,split,scored"


@dataclass(frozen=True)
class Ledger:
    splits: dict[str, str] = field(default_factory=dict)
    """By the text's fingerprint. A row that leaves the data stays here, in case it comes back."""
    scored: dict[str, str] = field(default_factory=dict)
    """By fingerprint, a hash of the exact text that stands for its held-out group."""

    def split_of(self, row: Row) -> str:
        return self.splits.get(fingerprint(row.text), "") if self.splits else ""

    def scores(self, row: Row) -> bool:
        return bool(self.scored) and self.scored.get(fingerprint(row.text)) == _exact(row)

    def with_rows(self, rows: Iterable[Row]) -> "Ledger":
        splits, scored = dict(self.splits), dict(self.scored)
        for row in rows:
            splits[key := fingerprint(row.text)] = row.split
            if row.sampled and row.split in HELD_OUT:
                scored[key] = _exact(row)
        return Ledger(splits, scored)


def read_ledger(path: Path, settings: DatasetSettings) -> Ledger:
    """Empty if there is none yet, or if other settings made it: a new seed asks for new splits."""
    if not path.exists():
        return Ledger()
    lines = path.read_text("utf-8", "replace").splitlines()
    entries = [line.split(",") for line in lines[2:]]
    if lines[1:2] != [_COLUMNS] or any(len(entry) != 3 or entry[1] not in SPLITS for entry in entries):
        raise SortgateError(f"{path} is damaged. Restore it with git, or delete it to split all rows afresh.")
    if lines[0] != _heading(settings):
        print(f"warning: {path} was made with other split settings, so every row is split afresh.")
        return Ledger()
    return Ledger({key: split for key, split, _ in entries}, {key: text for key, _, text in entries if text})


def write_ledger(path: Path, ledger: Ledger, settings: DatasetSettings) -> None:
    entries = (f"{key},{split},{ledger.scored.get(key, '')}" for key, split in sorted(ledger.splits.items()))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    partial.write_bytes("\n".join([_heading(settings), _COLUMNS, *entries, ""]).encode())
    partial.replace(path)


def _heading(settings: DatasetSettings) -> str:
    shares = {name: getattr(settings.split, name) for name in (*SPLITS, "seed")}
    rule = settings.duplicates.shingle_words, settings.duplicates.min_jaccard
    return f"# {json.dumps(shares | {'duplicates': rule, 'grouped': bool(settings.columns.group)})}"


def _exact(row: Row) -> str:
    return hashlib.sha256(row.text.encode()).hexdigest()[:6]


DUPLICATE, BRIDGE = "duplicates a held-out row", "would join two splits"
OUTRANKED = "only trains, and another source labels the same text"
_FOLDED_GROUPS = 1500


@dataclass(frozen=True)
class Splits:
    rows: list[Row]
    """Sorted by id, with `group`, `split` and `sampled` filled in."""
    dropped: dict[str, list[str]]
    """Ids by reason."""
    ledger: Ledger
    """The earlier one, with these rows but for those that only train."""


def assign_splits(rows: Sequence[Row], settings: DatasetSettings, ledger: Ledger | None = None) -> Splits:
    """Honour the rows' own splits, then the ledger, and carve the missing splits from the other rows.

    A group that straddles the given splits is left as it is, for the audit to refuse.
    """
    ledger, (population, only, outranked) = ledger or Ledger(), _by_role(rows, settings.split)
    given = {row.split for row in population} & set(HELD_OUT)
    # Beside a test set, "train" means the rest. Beside unmarked rows alone, it means what it says.
    fixed = given or ({"train"} if any(not row.split for row in population) else set())

    def earlier(row: Row) -> str:
        recorded = "" if row.split in given else ledger.split_of(row)
        if recorded and not (row.split == "train" and recorded in given):  # Unless the user has moved it.
            return recorded
        return row.split if row.split in fixed else ""

    groups, duplicates = group_rows(population, settings.duplicates)
    bridges: list[Row] = []
    for name, group in list(groups.items()):
        if len(set(map(earlier, group)) - {""}) > 1 and not any(row.split in given for row in group):
            kept = _untangled(group, {row.id: earlier(row) for row in group}, settings.duplicates)
            bridges += [row for row in group if row.id not in kept]
            del groups[name]
            groups |= group_rows([row for row in group if row.id in kept], settings.duplicates)[0]

    marked = {name for name, group in groups.items() if any(row.split in given for row in group)}
    free = {name: group for name, group in groups.items() if name not in marked}
    known = {name: split for name, group in free.items() if (split := max(map(earlier, group)))}
    carved = _carve(
        free,
        known,
        [split for split in SPLITS if split not in given and getattr(settings.split, split)],
        settings.split,
    )
    placed = [
        replace(row, group=name, split=carved.get(name) or row.split or "train")
        for name, group in groups.items()
        for row in group
    ]
    if not any(row.split == "validation" for row in placed):
        # A fold may be large where rows that only train make up for it.
        count = (
            math.ceil(FOLDS * len(placed) / max(len(rows), 1)) if not settings.split.certification else FOLDS
        )
        placed = _with_folds(placed, settings.split.seed, max(count, 2))
    added, clashing = _add_train_only(only, placed, population, settings.duplicates) if only else ([], [])
    sampled = sorted(_sample([*placed, *added], settings, ledger), key=lambda row: row.id)
    ids = {row.id for row in placed}
    return Splits(
        rows=sampled,
        dropped={
            DUPLICATE: sorted(row.id for row in (*duplicates, *clashing)),
            BRIDGE: sorted(row.id for row in bridges),
            OUTRANKED: sorted(row.id for row in outranked),
        },
        ledger=ledger.with_rows(row for row in sampled if row.id in ids),
    )


def _by_role(rows: Sequence[Row], settings: SplitSettings) -> tuple[list[Row], list[Row], list[Row]]:
    """The rows to split, those that only train, and those whose text has a label from a better source."""
    population = [row for row in rows if row.split not in (TRAIN_ONLY, AUDITED)]
    if len(population) == len(rows):
        return population, [], []
    labelled, only, outranked = {fingerprint(row.text) for row in population}, [], []
    for row in (row for row in rows if row.split in (TRAIN_ONLY, AUDITED)):
        if fingerprint(row.text) in labelled:
            outranked.append(row)
        elif row.split == AUDITED and not settings.certification and not settings.test:
            population.append(replace(row, split=""))
        else:
            only.append(replace(row, split=TRAIN_ONLY))
    return population, only, outranked


def group_rows(rows: Sequence[Row], settings: DuplicateSettings) -> tuple[dict[str, list[Row]], list[Row]]:
    """The groups by name; and the rows that are in none, since they duplicate a row marked as held out."""
    clusters = DuplicateIndex([row.text for row in rows], settings).clusters()
    held_out = {clusters[i] for i, row in enumerate(rows) if row.split in HELD_OUT}
    dropped = {i for i, row in enumerate(rows) if row.split not in HELD_OUT and clusters[i] in held_out}

    first_with_key: dict[str, int] = {}
    for i, row in enumerate(rows):
        if row.group and i not in dropped:
            clusters.merge(i, first_with_key.setdefault(row.group, i))
    members = ([rows[i] for i in subset - dropped] for subset in clusters.subsets())
    groups = {min(fingerprint(row.text) for row in group): group for group in members if group}
    return groups, [rows[i] for i in dropped]


def _untangled(group: list[Row], earlier: dict[str, str], settings: DuplicateSettings) -> set[str]:
    """The ids that stay. Held-out rows come first and new ones last, each unless it joins two splits."""
    order = [*reversed(SPLITS), ""]
    rows = sorted(group, key=lambda row: (order.index(earlier[row.id]), row.text, row.id))
    index = DuplicateIndex([row.text for row in rows], settings)
    parts = np.full(len(rows), -1)  # Of each row that stays.
    split_of: dict[int, str] = {}
    with_key: dict[str, int] = {}
    for i, row in enumerate(rows):
        near = parts[index.neighbours(i)]
        near = np.append(near[near >= 0], parts[with_key[row.group]] if row.group in with_key else near[:0])
        linked = {*near[:1].tolist(), *near[near != near[:1]].tolist()}
        if len(splits := {earlier[row.id], *(split_of[part] for part in linked)} - {""}) <= 1:
            parts[i] = part = min(linked, default=i)
            for other in linked - {part}:
                parts[parts == other] = part
            split_of[part] = max(splits, default="")
            with_key |= {row.group: i} if row.group else {}
    return {row.id for row, part in zip(rows, parts, strict=True) if part >= 0}


def _add_train_only(
    rows: list[Row], placed: list[Row], unplaced: list[Row], settings: DuplicateSettings
) -> tuple[list[Row], list[Row]]:
    """Those that train, each in its group; and those that share a text or a key with a held-out row."""
    held_out = {row.id: row.text for row in placed if row.split in HELD_OUT}
    index = DuplicateIndex(list(held_out.values()), settings)
    keys = {row.group for row in unplaced if row.id in held_out} - {""}
    clashing = {row.id: row for row in rows if row.group in keys or row.text in index}
    groups, _ = group_rows([row for row in rows if row.id not in clashing], settings)
    added = [replace(row, group=name, split="train") for name, group in groups.items() for row in group]
    return added, list(clashing.values())


def _carve(
    groups: dict[str, list[Row]], known: dict[str, str], splits: list[str], settings: SplitSettings
) -> dict[str, str]:
    strata = defaultdict(list)
    for name, group in groups.items():
        votes = Counter(row.label or "" for row in group)
        strata[max(sorted(votes), key=votes.__getitem__)].append(name)

    shares = np.array([getattr(settings, split) for split in splits])
    cuts = shares.cumsum() / shares.sum()
    assigned = dict(known)
    for label, names in strata.items():
        # Cutting each of many tiny types at the same places would round all their shares the same way.
        offset = 0.5 if settings.validation else _uniform(settings.seed, label)
        new = sorted((name for name in names if name not in known), key=lambda n: _draw(settings.seed, n))
        for rank, name in enumerate(new):
            if len(new) < len(names):  # By rank, rows that arrive a few at a time would all train.
                assigned[name] = splits[cuts.searchsorted(_uniform(settings.seed, name))]
            else:  # However rare a type is, its first group trains.
                assigned[name] = splits[cuts.searchsorted((rank + offset) / len(new))] if rank else "train"
    return assigned


def _with_folds(rows: list[Row], seed: int, count: int) -> list[Row]:
    """Each type's training groups are dealt to the folds in turn. Of many, a sample is the only fold."""
    order = sorted(
        {(r.label or "", _uniform(seed + 1, r.group), r.group) for r in rows if r.split == "train"}
    )
    if len(order) <= _FOLDED_GROUPS:
        fold = {group: rank % count for rank, (*_, group) in enumerate(order)}
    else:
        fold = {group: 0 for _, draw, group in order if draw < min(1 / FOLDS, _FOLDED_GROUPS / len(order))}
    return [replace(row, fold=fold.get(row.group, -1)) for row in rows]


def _sample(rows: list[Row], settings: DatasetSettings, ledger: Ledger) -> Iterable[Row]:
    taken: Counter[str] = Counter()
    for row in sorted(rows, key=lambda r: (not ledger.scores(r), _draw(settings.split.seed, r.text), r.id)):
        cap = settings.max_train_rows_per_group if row.split == "train" else 1
        taken[row.group] += 1
        yield replace(row, sampled=cap is None or taken[row.group] <= cap)


def _uniform(seed: int, key: str) -> float:
    return int.from_bytes(_draw(seed, key)[:6]) / 2**48


def _draw(seed: int, key: str) -> bytes:
    return hashlib.sha256(f"{seed}:{key}".encode()).digest()
