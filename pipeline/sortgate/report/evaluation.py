"""One split's rows, scored through the bundle, and decided twice: by the model and by the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from sortgate.data.rows import Row
from sortgate.export.outcomes import judge, score_rows
from sortgate.runtime.bundle import Bundle
from sortgate.runtime.decision import decide
from sortgate.runtime.model import C, S
from sortgate.runtime.records import Document, Span


class Side(Generic[S, C]):
    """A contender's answers, in the order of the rows."""

    def __init__(
        self, bundle: Bundle[S, C], rows: Sequence[Row], scores: Sequence[S | str] | None = None
    ) -> None:
        self.bundle, self.rows = bundle, rows
        self.scores = score_rows(bundle.model, rows) if scores is None else scores
        self.outcomes = judge(rows, bundle.model.assess(self.scores, bundle.calibration))
        self.decisions = [decide(o.id, o.assessment, bundle.thresholds) for o in self.outcomes]
        self.correct = np.array([outcome.correct for outcome in self.outcomes], bool)
        self.confidence = np.array([decision.confidence for decision in self.decisions])
        self.accepted = np.array([decision.route == "accept" for decision in self.decisions], bool)

    def parse(self, texts: Sequence[str]) -> list[tuple[Span, ...]]:
        """A tagger's best spans for other texts, accepted or not."""
        scores = self.bundle.model.score([Document(text) for text in texts])
        return [item.spans or () for item in self.bundle.model.assess(scores, self.bundle.calibration)]


@dataclass(frozen=True)
class Evaluation(Generic[S, C]):
    model: Side[S, C]
    """On one row of each group."""
    baseline: Side[S, C]
    all_rows: Side[S, C]
    """The model on every row that was given, near-duplicates included."""


def evaluate(rows: Sequence[Row], bundle: Bundle[S, C], baseline: Bundle[S, C]) -> Evaluation[S, C]:
    """`baseline` is the same model under the calibration and thresholds that leave its encoder out."""
    everything, sampled = Side(bundle, rows), [row for row in rows if row.sampled]
    scores = [item for row, item in zip(rows, everything.scores, strict=True) if row.sampled]
    return Evaluation(Side(bundle, sampled, scores), Side(baseline, sampled, scores), everything)
