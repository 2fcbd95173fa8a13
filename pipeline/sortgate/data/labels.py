"""One spelling for each label, and the rules that map the data's labels to the task's."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

from sortgate.runtime.text import normalise
from sortgate.settings import Settings


class LabelRules(Settings):
    """Patterns are shell-style globs that ignore case. The first match wins."""

    merge: dict[str, tuple[str, ...]] = {}
    """A new label, and the patterns that it takes in."""
    otherwise: str | None = None
    """The label for whatever no pattern matches. Null leaves those as they are."""
    drop: tuple[str, ...] = ()
    """Rows with these labels are left out, and counted in the manifest."""

    def apply(self, label: str) -> str | None:
        """The new label, or None if the row is to be dropped."""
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
    """For the manifest: each label that was spelt in other ways too."""
    others = defaultdict(list)
    for spelling, label in sorted(spellings.items()):
        if spelling != label:
            others[label].append(spelling)
    return dict(sorted(others.items()))


@cache
def _key(label: str) -> str:
    return "".join(normalise(label).casefold().split())


def _matches(label: str, patterns: Iterable[str]) -> bool:
    key = _key(label)  # As a glob, "memo [draft]" would not match itself.
    return any(key == pattern or fnmatchcase(key, pattern) for pattern in map(_key, patterns))
