"""Serving a classifier. Its labels are heads: one for the type, and one for each type that has subclasses.

An answer with several fields has a head for each field, and a head of two classes for each label of a set.
The first of them takes the type's place.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.schema import Values
from sortgate.schema.named import label_of

TYPE_HEAD = "type"
ABSENT = "absent"
"""The first class in the head of a set's label. Any other class of a field has "=" in its name."""

Heads = dict[str, dict[str, int]]
"""Head, then class in logit order, then its number of training rows."""


def subclass_head(label: str) -> str:
    return f"subclass.{label}"


def field_classes(values: Values) -> list[tuple[str, str]]:
    """Return the head and the class of each field's value, and of each label that is in a set."""
    classes = []
    for name, value in values.items():
        if isinstance(value, list):
            classes += [(label_of(name, label), label_of(name, label)) for label in value]
        else:
            classes.append((f"field.{name}", label_of(name, value)))
    return classes


def field_heads(answers: Sequence[Values]) -> Heads:
    """Return the heads for these training answers. What never varies needs none."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for values in answers:
        for head, name in field_classes(values):
            counts[head][name] += 1
    heads: Heads = {}
    for head in sorted(counts, key=lambda head: (head in counts[head], head)):
        absent = len(answers) - counts[head].total()
        classes = ({ABSENT: absent} if absent else {}) | dict(sorted(counts[head].items()))
        if len(classes) > 1:
            heads[head if heads else TYPE_HEAD] = classes
    return heads


def by_head(logits: NDArray, heads: Heads) -> dict[str, NDArray]:
    """Split the last axis, on which all heads' classes lie end to end."""
    ends = pairwise(accumulate(map(len, heads.values()), initial=0))
    return {head: logits[..., start:end] for head, (start, end) in zip(heads, ends, strict=True)}


def log_prior(classes: dict[str, int]) -> NDArray[np.float64]:
    rows = np.array(list(classes.values()))
    return np.log(rows / rows.sum())


def label_tree(heads: Heads) -> dict[str, dict[str, Any]]:
    return {
        name: {"examples": rows, "sublabels": heads.get(subclass_head(name), {})}
        for name, rows in heads[TYPE_HEAD].items()
    }
