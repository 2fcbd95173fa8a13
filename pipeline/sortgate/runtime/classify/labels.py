"""The two-level label set, as heads: one for the type, and one for each type that has subclasses."""

from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.records import Form, Label

TYPE_HEAD = "type"

Heads = dict[str, dict[str, int]]
"""Head, then class in logit order, then its number of training rows."""


def subclass_head(label: str) -> str:
    return f"subclass.{label}"


def by_head(logits: NDArray, heads: Heads) -> dict[str, NDArray]:
    """Splits the last axis, on which all heads' classes lie end to end."""
    ends = pairwise(accumulate(map(len, heads.values()), initial=0))
    return {head: logits[..., start:end] for head, (start, end) in zip(heads, ends, strict=True)}


def log_prior(classes: dict[str, int]) -> NDArray[np.float64]:
    rows = np.array(list(classes.values()))
    return np.log(rows / rows.sum())


def _tree(heads: Heads) -> dict[str, Label]:
    return {name: Label(rows, heads.get(subclass_head(name), {})) for name, rows in heads[TYPE_HEAD].items()}


FORM = Form(
    labelled_by=("label", "sublabel"),
    answers_with=("label", "sublabel", "guess", "read"),
    one_per_line=False,
    label_tree=_tree,
)
