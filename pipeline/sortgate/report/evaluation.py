"""One split's rows, scored through the bundle, and decided twice: by the model and by the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sortgate.data.rows import Row
from sortgate.export.outcomes import judge, score_rows
from sortgate.runtime.bundle import Bundle
from sortgate.runtime.decision import decide
from sortgate.runtime.records import Document, Span


class Side:
    """A contender's answers, in the order of the rows."""

    def __init__(self, bundle: Bundle, rows: Sequence[Row], scores: Sequence[Any]) -> None:
        self.bundle = bundle
        self.outcomes = judge(rows, bundle.model.assess(scores, bundle.calibration))
        self.decisions = [decide(o.id, o.assessment, bundle.thresholds) for o in self.outcomes]
        self.correct = np.array([outcome.correct for outcome in self.outcomes], bool)
        self.confidence = np.array([decision.confidence for decision in self.decisions])
        self.accepted = np.array([decision.route == "accept" for decision in self.decisions], bool)

    def parse(self, texts: Sequence[str]) -> list[tuple[Span, ...]]:
        """A tagger's best spans for other texts, accepted or not."""
        scores = self.bundle.model.score([Document(text) for text in texts])
        return [item.spans or () for item in self.bundle.model.assess(scores, self.bundle.calibration)]


@dataclass(frozen=True)
class Evaluation:
    rows: list[Row]
    """One of each group."""
    scores: list[Any]
    model: Side
    baseline: Side
    all_rows: Side
    """The model on every row that was given, near-duplicates included."""


def evaluate(rows: Sequence[Row], bundle: Bundle, baseline: Bundle) -> Evaluation:
    """`baseline` is the same model under the calibration and thresholds that leave its encoder out."""
    all_scores = score_rows(bundle.model, rows)
    sampled = [row for row in rows if row.sampled]
    scores = [item for row, item in zip(rows, all_scores, strict=True) if row.sampled]
    sides = Side(bundle, sampled, scores), Side(baseline, sampled, scores), Side(bundle, rows, all_scores)
    return Evaluation(sampled, scores, *sides)
