"""Labels that show where they should not: spelt out, or as a stock phrase such as an exhibit number."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from sortgate.data.rows import Row

OPENING_CHARACTERS = 200

_MIN_GROUPS = 20
_MIN_PURITY = 0.95
_MIN_REACH = 0.25


def showing_label(rows: Iterable[Row], field: Callable[[Row], str]) -> list[str]:
    """The rows in whose field the label or sublabel is spelt out."""
    found = []
    for row in rows:
        shown = f" {' '.join(_parts(field(row)))} "
        labels = (label for label in (row.label, row.sublabel) if label and _parts(label))
        if named := [label for label in labels if f" {' '.join(_parts(label))} " in shown]:
            found.append(f"{row.id} ({', '.join(named)})")
    return found


def opening_codes(rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    """The rows that open with a word and a number which all but fix their class, and a line on each code.

    Groups are counted, not rows, so that one document's many copies make no code.
    """
    holders: dict[str, list[Row]] = defaultdict(list)
    for row in (row for row in rows if row.label):
        pairs = pairwise(_parts(row.text[:OPENING_CHARACTERS]))
        for code in {f"{word} {number}" for word, number in pairs if word.isalpha() and number.isdigit()}:
            holders[code].append(row)

    sizes, found, codes = _groups_by_class(rows), set(), []
    for code, holding in holders.items():
        counts, groups = _groups_by_class(holding), len({row.group or row.id for row in holding})
        telling = [
            name
            for name, count in counts.items()
            if count >= max(_MIN_GROUPS, _MIN_PURITY * groups, _MIN_REACH * sizes[name])
        ]
        if telling:
            name = max(telling, key=len)  # The subclass, if the code tells that too.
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
    """Lower-case words and numbers, so that "SupplyAgreement_2.pdf" shows "supply agreement"."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
