"""What every learner of a classifier shares: the rows as windows and as classes, and the F1 on them.

In an F1, a negative prediction is a miss and belongs to no class.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from sortgate.certify.calibration import ece
from sortgate.data.rows import Row
from sortgate.runtime.classify import ABSENT, TYPE_HEAD, Heads, by_head, field_classes, subclass_head
from sortgate.runtime.classify.inputs import Windower, Windows
from sortgate.runtime.classify.lexical import LexicalModel
from sortgate.train.ridge import Kernel, fit_ridge

if TYPE_CHECKING:
    from sortgate.train.classify.settings import ClassifierInputSettings
    from sortgate.train.kinds import TrainingData

IGNORED = -1
_CHUNK_ROWS = 128
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[-_./]")
_RIDGE_TARGET = 10  # For a row's own class. It puts the scores on about the scale of logits.

Targets = dict[str, NDArray[np.int64]]


class RowReader:
    """Cuts rows into the windows that the encoder reads, exactly as serving will."""

    def __init__(self, data: "TrainingData", inputs: "ClassifierInputSettings") -> None:
        self.windower = Windower(**inputs.model_dump(), titles=any(row.title for row in data.train))
        self._tokenizer, self._excerpter = data.tokenizer, None
        if self.windower.excerpts:
            self._excerpter = self.windower.excerpter(LexicalModel(data.lexical), data.labels)

    def cut(self, rows: Sequence[Row]) -> list[Windows]:
        cuts = []
        for start in range(0, len(rows), _CHUNK_ROWS):
            documents = [self.windower.prepare(row.document) for row in rows[start : start + _CHUNK_ROWS]]
            cuts += self.windower.cut(documents, self._tokenizer, self._excerpter)
        return cuts


def targets(rows: Sequence[Row], heads: Heads) -> Targets:
    """Return each row's class by head: `IGNORED` for another type's row, or a class that training lacks."""
    if rows and rows[0].fields:
        return _field_targets(rows, heads)
    codes = {head: np.full(len(rows), IGNORED) for head in heads}
    index = {head: {name: i for i, name in enumerate(classes)} for head, classes in heads.items()}
    for position, row in enumerate(rows):
        for head, name in ((TYPE_HEAD, row.label), (subclass_head(str(row.label)), row.sublabel)):
            if head in heads and name is not None:
                codes[head][position] = index[head].get(name, IGNORED)
    return codes


def _field_targets(rows: Sequence[Row], heads: Heads) -> Targets:
    codes = {head: np.full(len(rows), 0 if ABSENT in classes else IGNORED) for head, classes in heads.items()}
    places = {name: (head, code) for head, classes in heads.items() for code, name in enumerate(classes)}
    for position, row in enumerate(rows):
        for _, name in field_classes(row.fields or {}):
            if name in places:
                head, code = places[name]
                codes[head][position] = code
    return codes


def with_name_rows(train: Sequence[Row], heads: Heads) -> list[Row]:
    """Add a training row of each class's name. A catch-all's name says nothing, and is left out.

    Several fields get none, since the name of one's value is no answer to the others.
    """
    if train[0].fields:
        return list(train)
    classes: list[tuple[str, str | None]] = [(label, None) for label in heads[TYPE_HEAD]]
    classes += [(label, name) for label in heads[TYPE_HEAD] for name in heads.get(subclass_head(label), ())]
    rows = list(train)
    for label, sublabel in classes:
        text = " ".join(_WORD_BREAK.sub(" ", sublabel or label).split())
        if text.casefold() not in ("", "other", "unknown"):
            rows.append(Row(id="", text=text, label=label, sublabel=sublabel))
    return rows


def number_groups(rows: Sequence[Row]) -> NDArray:
    """Number the rows' groups. A row that has none is a group of its own."""
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(row.group or i, len(numbers)) for i, row in enumerate(rows)])


def held_out_positions(train: Sequence[Row], validation: Sequence[Row]) -> NDArray:
    """Return the validation rows' positions among the training rows. A validation split has none."""
    position = {row.id: i for i, row in enumerate(train)}
    return np.array([position[row.id] for row in validation if row.fold >= 0], int)


def fit_ridge_heads(
    kernel: Kernel, truth: Targets, heads: Heads, groups: NDArray, held_out: NDArray
) -> tuple[NDArray, NDArray]:
    """Fit each head on its own rows. Return the coefficients and the held-out rows' logits, [row, class]."""
    together = defaultdict(list)  # Heads that have the same rows share one factorisation of the kernel.
    for head in heads:
        together[(truth[head] != IGNORED).tobytes()].append(head)
    columns = by_head(np.arange(width := sum(map(len, heads.values()))), heads)
    coefficients, logits = np.zeros((len(groups), width), np.float32), np.zeros((len(held_out), width))
    for names in together.values():
        rows = np.flatnonzero(truth[names[0]] != IGNORED)
        wanted = np.hstack([np.eye(len(heads[head]), dtype=np.float32)[truth[head][rows]] for head in names])
        own = np.concatenate([columns[head] for head in names])
        fitted, logits[:, own] = fit_ridge(kernel, rows, _RIDGE_TARGET * wanted, groups, held_out)
        coefficients[np.ix_(rows, own)] = fitted
    return coefficients, logits


def per_class(linear: Any, classes: int, absent: float) -> NDArray[np.float32]:
    """Return a scikit-learn model's [feature, class], the bias last. An unseen class scores `absent`."""
    own = np.vstack([linear.coef_.T, linear.intercept_])
    weights = np.zeros((len(own), classes), np.float32)
    weights[-1] = absent
    weights[:, linear.classes_] = np.hstack([-own, own]) if own.shape[1] == 1 else own
    return weights


def epoch_figures(logits: NDArray, truth: Targets, heads: Heads) -> dict[str, float]:
    scores = by_head(logits, heads)
    predicted = {head: own.argmax(axis=1) for head, own in scores.items()}
    correct = predicted[TYPE_HEAD] == truth[TYPE_HEAD]
    return {
        "accuracy": float(correct.mean()),
        "type_f1": head_f1(truth[TYPE_HEAD], predicted[TYPE_HEAD]),
        "subclass_f1": subclass_f1(truth, predicted),
        "ece": ece(softmax(scores[TYPE_HEAD], axis=1).max(axis=1), correct),
    }


def head_f1(truth: NDArray, predicted: NDArray) -> float:
    return macro_f1(truth[truth != IGNORED], predicted[truth != IGNORED])


def subclass_f1(truth: Targets, predicted: Targets) -> float:
    """Return the macro-F1 over all heads' subclasses, given each row's true type, or 0 if there are none."""
    heads = [head for head in truth if head != TYPE_HEAD and (truth[head] != IGNORED).any()]
    classes = [len(set(truth[head]) - {IGNORED}) for head in heads]
    return (
        float(np.average([head_f1(truth[h], predicted[h]) for h in heads], weights=classes)) if heads else 0.0
    )


def f1_per_class(truth: NDArray, predicted: NDArray, classes: int) -> NDArray[np.float64]:
    """Return each class's F1, which is NaN for a class that is absent from the truth."""
    support = np.bincount(truth, minlength=classes)
    claimed = np.bincount(predicted[predicted >= 0], minlength=classes)
    hits = np.bincount(truth[truth == predicted], minlength=classes)
    return np.divide(2 * hits, support + claimed, out=np.full(classes, np.nan), where=support > 0)


def macro_f1(truth: NDArray, predicted: NDArray) -> float:
    """Return the mean F1 of the classes that are present in the truth, or NaN of no rows."""
    if not len(truth):
        return np.nan
    return float(np.nanmean(f1_per_class(truth, predicted, int(max(truth.max(), predicted.max())) + 1)))
