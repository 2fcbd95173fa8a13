"""The leak audit. It looks at the finished splits afresh, and trusts nothing that made them.

It also finds labels that show where they should not: spelt out, or as a stock phrase like an exhibit number.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sortgate.data.duplicates import DuplicateIndex, fingerprint
from sortgate.data.rows import SPLITS, Row
from sortgate.data.settings import DuplicateSettings
from sortgate.errors import SortgateError, plural
from sortgate.text import is_file_name

_EXAMPLES = 10
_ADVICE = "Correct these rows, or unset the `split` or `title` column under dataset.columns in params.yaml."
_OPENING_CHARACTERS = 200

_MIN_GROUPS = 20
_MIN_PURITY = 0.95
_MIN_REACH = 0.25


@dataclass(frozen=True)
class Finding:
    check: str
    meaning: str
    fatal: bool
    rows: list[str]
    """One entry per offending row: its id, and what it clashes with."""
    examples: Sequence[str] = ()
    """What to show in place of the first rows."""

    def summary(self) -> dict[str, object]:
        severity = "fail" if self.fatal else "warn"
        return {
            "meaning": self.meaning,
            "severity": severity,
            "rows": len(self.rows),
            "examples": list(self.examples or self.rows)[:_EXAMPLES],
        }


def audit(rows: Sequence[Row], duplicates: DuplicateSettings) -> list[Finding]:
    same_text = _buckets(rows, lambda row: fingerprint(row.text))
    return [
        Finding("exact_duplicates_across_splits", "the same text is in two splits", True,
                _across_splits(same_text)),
        Finding("near_duplicates_across_splits", "nearly the same text is in two splits", True,
                _near(rows, duplicates)),
        Finding("groups_across_splits", "a group has rows in two splits", True,
                _across_splits(_buckets(rows, lambda row: row.group))),
        Finding("filename_shaped_titles", "a title is a file name, which must never be model input", True,
                [f"{row.id} ({row.title})" for row in rows if _is_file_name(row)]),
        Finding("conflicting_labels", "the same text has different labels", False, _conflicts(same_text)),
        Finding("groups_of_mixed_types", "near-duplicates or rows of one group have different types", False,
                _mixed(_buckets(rows, lambda row: row.group))),
        Finding("label_in_filename", "the file name gives the label away; the model never sees it", False,
                _showing_label(rows, lambda row: row.filename)),
        Finding("label_in_title", "the title names the label; it must do so in production too", False,
                _showing_label(rows, lambda row: row.title)),
        Finding("label_in_opening", "the opening names the label; it must do so in production too", False,
                _showing_label(rows, lambda row: row.text[:_OPENING_CHARACTERS])),
        Finding("code_in_opening", "a number in the opening all but fixes the class; inputs.mask can hide it",
                False, *opening_codes(rows)),
    ]  # fmt: skip


def refuse_leaks(findings: Iterable[Finding], advice: str = _ADVICE) -> None:
    lines = [
        f"  {finding.meaning}, in {plural(len(finding.rows), 'row')}: {'; '.join(finding.rows[:_EXAMPLES])}"
        for finding in findings
        if finding.fatal and finding.rows
    ]
    if lines:
        raise SortgateError("\n".join(["The leak audit failed:", *lines, advice]))


def _buckets(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    buckets = defaultdict(list)
    for row in rows:
        buckets[key(row)].append(row)
    return [bucket for value, bucket in buckets.items() if value and len(bucket) > 1]


def _pair(row: Row, other: Row) -> str:
    return f"{row.id} ({row.split}) and {other.id} ({other.split})"


def _across_splits(buckets: list[list[Row]]) -> list[str]:
    return [_pair(row, first) for first, *rest in buckets for row in rest if row.split != first.split]


def _near(rows: Sequence[Row], settings: DuplicateSettings) -> list[str]:
    """Pair each row with its first near-duplicate in each later split, leaving out exact copies."""
    if len({row.split for row in rows}) < 2:
        return []
    index = DuplicateIndex([row.text for row in rows], settings)
    mixed = (part for part in index.clusters().subsets() if len({rows[i].split for i in part}) > 1)
    suspects = sorted(position for part in mixed for position in part)
    ranks, texts = np.full(len(rows), -1), np.zeros(len(rows), np.uint64)
    for position in suspects:
        row = rows[position]
        ranks[position], texts[position] = SPLITS.index(row.split), int(fingerprint(row.text), 16)

    found = []
    for position in suspects:
        near = index.neighbours(position)
        near = near[texts[near] != texts[position]]
        for rank in range(ranks[position] + 1, len(SPLITS)):
            if len(later := near[ranks[near] == rank]):
                found.append((rank, position, later.min()))
    return [_pair(rows[position], rows[other]) for _, position, other in sorted(found)]


def _conflicts(buckets: list[list[Row]]) -> list[str]:
    def answers(bucket: list[Row]) -> int:
        spans = {tuple((span.label, fingerprint(span.text)) for span in row.spans or ()) for row in bucket}
        labels = {(row.label, str(row.fields)) for row in bucket}
        return max(len(spans), len(labels), len({row.sublabel for row in bucket} - {None}))

    return [row.id for bucket in buckets if answers(bucket) > 1 for row in bucket]


def _mixed(buckets: list[list[Row]]) -> list[str]:
    """Return the rows that differ from their group's commonest type."""
    found = []
    for bucket in buckets:
        [(commonest, _)] = Counter(row.label for row in bucket).most_common(1)
        found += [f"{row.id} ({row.label} among {commonest})" for row in bucket if row.label != commonest]
    return found


def _is_file_name(row: Row) -> bool:
    return is_file_name(row.title) or (bool(row.title) and row.title == row.filename)


def _showing_label(rows: Iterable[Row], field: Callable[[Row], str]) -> list[str]:
    """Return the rows in whose field the label or sublabel is spelt out."""
    found = []
    for row in rows:
        shown = f" {' '.join(_parts(field(row)))} "
        labels = (label for label in (row.label, row.sublabel) if label and _parts(label))
        if named := [label for label in labels if f" {' '.join(_parts(label))} " in shown]:
            found.append(f"{row.id} ({', '.join(named)})")
    return found


def opening_codes(rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    """Return the rows whose opening has a word and number that all but fix the class, and a line on each.

    Groups are counted, not rows, so that one document's many copies make no code.
    """
    holders: dict[str, list[Row]] = defaultdict(list)
    for row in (row for row in rows if row.label):
        pairs = pairwise(_parts(row.text[:_OPENING_CHARACTERS]))
        for code in {f"{word} {number}" for word, number in pairs if word.isalpha() and number.isdigit()}:
            holders[code].append(row)

    sizes, found, codes = _groups_by_class(rows), set(), []
    for code, holding in holders.items():
        counts, groups = _groups_by_class(holding), len({row.group or row.id for row in holding})
        predicted = [
            name
            for name, count in counts.items()
            if count >= max(_MIN_GROUPS, _MIN_PURITY * groups, _MIN_REACH * sizes[name])
        ]
        if predicted:
            name = max(predicted, key=len)  # The subclass, if the code tells that too.
            codes.append((-counts[name], f'"{code}" opens {counts[name]} of {sizes[name]} groups of {name}'))
            found |= {row.id for row in holding}
    return sorted(found), [line for _, line in sorted(codes)]


def _groups_by_class(rows: Iterable[Row]) -> Counter[str]:
    members = {
        (name, row.group or row.id)
        for row in rows
        for name in (row.label, row.sublabel and f"{row.label} / {row.sublabel}")
        if name
    }
    return Counter(name for name, _ in members)


def _parts(text: str) -> list[str]:
    """Split into lower-case words and numbers, so that "SupplyAgreement_2.pdf" has "supply agreement"."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
