"""Spans as BIO tags, one per word. Tag 0 is O; label number n has B at 2n + 1 and I at 2n + 2."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.records import Form, Label, Span
from sortgate.runtime.words import Word

Labels = dict[str, int]
"""Each label, in tag order, and its number of spans in training."""

FORM = Form(
    labelled_by=("spans",),
    answers_with=("spans",),
    one_per_line=True,
    label_tree=lambda labels: {name: Label(spans, {}) for name, spans in labels.items()},
)


def tag_count(labels: Labels) -> int:
    return 2 * len(labels) + 1


def forbidden(tags: int) -> NDArray[np.bool_]:
    """[from, to], the start and end last. An I may only follow the B or I of its own label."""
    before, after = np.ogrid[: tags + 1, : tags + 1]
    is_inside = (after > 0) & (after % 2 == 0)
    return is_inside & (before != after) & (before != after - 1)


def to_spans(text: str, words: Sequence[Word], tags: Iterable[int], labels: Labels) -> tuple[Span, ...]:
    """Takes valid BIO."""
    found: list[list[int]] = []
    for (_, start, end, _), tag in zip(words, tags, strict=True):
        if tag % 2:
            found.append([tag // 2, start, end])
        elif tag:
            found[-1][2] = end
    order = list(labels)
    return tuple([Span(order[label], start, end, text[start:end]) for label, start, end in found])
