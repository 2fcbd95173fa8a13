"""The tags that a row's spans ask for."""

from collections.abc import Sequence

from sortgate.data.rows import Row
from sortgate.runtime.tag.labels import Labels, Word


def to_tags(row: Row, words: Sequence[Word], labels: Labels) -> list[int]:
    """A word belongs to the span that holds its first character. A label that training lacks is O."""
    tags, order = [0] * len(words), list(labels)
    for span in (span for span in row.spans or () if span.label in labels):
        inside = [i for i, word in enumerate(words) if span.start <= word.start < span.end]
        for i in inside:
            tags[i] = 2 * order.index(span.label) + (1 if i == inside[0] else 2)
    return tags
