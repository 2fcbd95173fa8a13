"""What every learner of a classifier shares: the rows as windows and as classes, and the F1 on them.

In an F1, a negative prediction is a miss and belongs to no class.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from sortgate.certify.calibration import ece
from sortgate.data.rows import Row
from sortgate.runtime.classify import TYPE_HEAD, Heads, by_head, subclass_head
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
    codes = {head: np.full(len(rows), IGNORED) for head in heads}
    index = {head: {name: i for i, name in enumerate(classes)} for head, classes in heads.items()}
    for position, row in enumerate(rows):
        for head, name in ((TYPE_HEAD, row.label), (subclass_head(str(row.label)), row.sublabel)):
            if head in heads and name is not None:
                codes[head][position] = index[head].get(name, IGNORED)
    return codes


def name_rows(heads: Heads) -> list[Row]:
    """Make a training row of each class's name. A catch-all's name says nothing, and is left out."""
    classes: list[tuple[str, str | None]] = [(label, None) for label in heads[TYPE_HEAD]]
    classes += [(label, name) for label in heads[TYPE_HEAD] for name in heads.get(subclass_head(label), ())]
    rows = []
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
    coefficients, logits = [], []
    for head, classes in heads.items():
        rows = np.flatnonzero(truth[head] != IGNORED)
        wanted = np.zeros((len(rows), len(classes)), np.float32)
        wanted[np.arange(len(rows)), truth[head][rows]] = _RIDGE_TARGET
        coefficients.append(np.zeros((len(groups), len(classes)), np.float32))
        coefficients[-1][rows], scores = fit_ridge(kernel, rows, wanted, groups, held_out)
        logits.append(scores)
    return np.hstack(coefficients), np.hstack(logits)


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
