"""The record of each row's split, which git keeps so that the row stays there as the data grows.

It is a CSV file of hashes, below one line that names the settings which made the splits.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sortgate.data.duplicates import fingerprint
from sortgate.data.rows import HELD_OUT, SPLITS, Row
from sortgate.data.settings import DatasetSettings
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
