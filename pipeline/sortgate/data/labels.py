"""One spelling for each label, and the rules that map the data's labels to the task's."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache

from sortgate.errors import SortgateError
from sortgate.inputs.table import ONE_LABEL
from sortgate.settings import Settings
from sortgate.text import normalise


class LabelRules(Settings):
    """Patterns are shell-style globs that ignore case. The first match wins."""

    merge: dict[str, tuple[str, ...]] = {}
    """A new label, and the patterns that it takes in."""
    otherwise: str | None = None
    """The label for whatever no pattern matches. Null leaves those as they are."""
    drop: tuple[str, ...] = ()
    """Rows with these labels are left out, and counted in the manifest."""

    def apply(self, label: str) -> str | None:
        """Return the new label, or None if the row is to be dropped."""
        if _matches(label, self.drop):
            return None
        merged = (new for new, patterns in self.merge.items() if _matches(label, patterns))
        return next(merged, label if label in self.merge else self.otherwise or label)


def unify_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each spelling to the commonest of those that differ from it only in case or spacing."""
    families: dict[str, Counter[str]] = defaultdict(Counter)
    for label in labels:
        families[_key(label)][label] += 1
    return {
        spelling: " ".join(normalise(max(sorted(family), key=family.__getitem__)).split())
        for family in families.values()
        for spelling in family
    }


def merged_spellings(spellings: dict[str, str]) -> dict[str, list[str]]:
    """Return, for the manifest, the other spellings of each label that has some."""
    others = defaultdict(list)
    for spelling, label in sorted(spellings.items()):
        if spelling != label:
            others[label].append(spelling)
    return dict(sorted(others.items()))


def lookalikes(labels: Iterable[str]) -> Iterator[str]:
    """Yield a warning for labels that differ only in a full stop, quotes or the like around them."""
    families = defaultdict(list)
    for label in sorted(set(labels)):
        families[_key(label).strip(".,;:!\"'`*")].append(f'"{label}"')
    for family in families.values():
        if len(family) > 1:
            yield f"{' and '.join(family)} are read as different classes. If they are one, spell them alike."


def refuse_joined(labels: Iterable[tuple[str, str]], classes: Collection[str]) -> None:
    """Refuse a label that is several classes, as doccano's "a#b" is. Each comes after its row's id."""
    known = set(map(_key, classes))
    if joined := [(id, label) for id, label in labels if _is_joined(label, known)]:
        id, label = joined[0]
        raise SortgateError(
            f'{len(joined):,} of the rows have several labels in one cell, such as "{label[:80]}" in row '
            f'{id}. {ONE_LABEL} If it is one class, put "and" between its words.'
        )


def _is_joined(label: str, known: set[str]) -> bool:
    """Say whether a label is several classes. "C#" and "Fire, theft" are not, unless their parts are."""
    parts = re.split(r"[#|;,]", label)
    if len(parts) < 2 or not all(map(str.strip, parts)):
        return False
    classes = [_key(part) in known for part in parts]
    return all(classes) or (any(classes) and bool(re.search(r"\S#[^\s\d]|[|;]", label)))


@cache
def _key(label: str) -> str:
    return "".join(normalise(label).casefold().split())


def _matches(label: str, patterns: Iterable[str]) -> bool:
    key = _key(label)  # As a glob, "memo [draft]" would not match itself.
    return any(key == pattern or fnmatchcase(key, pattern) for pattern in map(_key, patterns))
