"""Serving a classifier. Its labels are heads: one for the type, and one for each type that has subclasses."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

TYPE_HEAD = "type"

Heads = dict[str, dict[str, int]]
"""Head, then class in logit order, then its number of training rows."""


def subclass_head(label: str) -> str:
    return f"subclass.{label}"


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
