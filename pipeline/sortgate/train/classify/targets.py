"""Which rows a head learns from, and its F1 on them. A negative prediction is a miss and no class."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.data.rows import Row
from sortgate.runtime.classify import TYPE_HEAD, Heads, subclass_head

IGNORED = -1

Targets = dict[str, NDArray[np.int64]]


def targets(rows: Sequence[Row], heads: Heads) -> Targets:
    """Per head, each row's class; `IGNORED` for another type's row, or a class that training lacks."""
    codes = {head: np.full(len(rows), IGNORED) for head in heads}
    index = {head: {name: i for i, name in enumerate(classes)} for head, classes in heads.items()}
    for position, row in enumerate(rows):
        for head, name in ((TYPE_HEAD, row.label), (subclass_head(str(row.label)), row.sublabel)):
            if head in heads and name is not None:
                codes[head][position] = index[head].get(name, IGNORED)
    return codes


def name_rows(heads: Heads) -> list[Row]:
    """Each class's name as a text of that class. A catch-all's name says nothing of its texts."""
    named = [(label, None) for label in heads[TYPE_HEAD]]
    pairs = [*named, *((label, name) for label, _ in named for name in heads.get(subclass_head(label), ()))]
    texts = (
        " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[-_./]", " ", name or label).split()) for label, name in pairs
    )
    rows = (
        Row(id="", text=text, label=pair[0], sublabel=pair[1])
        for text, pair in zip(texts, pairs, strict=True)
    )
    return [row for row in rows if row.text.casefold() not in ("", "other", "unknown")]


def per_class(linear: Any, classes: int, absent: float) -> NDArray[np.float32]:
    """[feature, class] of a scikit-learn model, with the bias last. An unseen class scores `absent`."""
    own = np.vstack([linear.coef_.T, linear.intercept_])
    weights = np.zeros((len(own), classes), np.float32)
    weights[-1] = absent
    weights[:, linear.classes_] = np.hstack([-own, own]) if own.shape[1] == 1 else own
    return weights


def head_f1(truth: NDArray, predicted: NDArray) -> float:
    return macro_f1(truth[truth != IGNORED], predicted[truth != IGNORED])


def subclass_f1(truth: Targets, predicted: Targets) -> float:
    """Macro-F1 over the subclasses of all heads, each row being given its true type. 0 if there are none."""
    heads = [head for head in truth if head != TYPE_HEAD and (truth[head] != IGNORED).any()]
    classes = [len(set(truth[head]) - {IGNORED}) for head in heads]
    return (
        float(np.average([head_f1(truth[h], predicted[h]) for h in heads], weights=classes)) if heads else 0.0
    )


def f1_per_class(truth: NDArray, predicted: NDArray, classes: int) -> NDArray[np.float64]:
    """NaN for a class that is absent from the truth."""
    support = np.bincount(truth, minlength=classes)
    claimed = np.bincount(predicted[predicted >= 0], minlength=classes)
    hits = np.bincount(truth[truth == predicted], minlength=classes)
    return np.divide(2 * hits, support + claimed, out=np.full(classes, np.nan), where=support > 0)


def macro_f1(truth: NDArray, predicted: NDArray) -> float:
    """The mean over the classes present in the truth; NaN of no rows."""
    if not len(truth):
        return np.nan
    return float(np.nanmean(f1_per_class(truth, predicted, int(max(truth.max(), predicted.max())) + 1)))
