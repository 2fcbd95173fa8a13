"""How a model and its baseline did on each held-out row, in one shape for every kind.

A scorecard holds no text. Rows of two runs are the same row if their keys are equal.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO, Generic

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sortgate.data.rows import Row
from sortgate.measure.outcomes import judge, score_rows
from sortgate.runtime.bundle import Bundle
from sortgate.runtime.decision import UNKNOWN, decide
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


def evaluate(
    rows: Sequence[Row], bundle: Bundle[S, C], baseline: Bundle[S, C], scores: Sequence[S | str] | None = None
) -> Evaluation[S, C]:
    """`baseline` is the same model under the calibration and thresholds that leave its encoder out."""
    sampled, others = [row for row in rows if row.sampled], [row for row in rows if not row.sampled]
    if scores is None:  # The others are only decided, so they need no more than serving would score.
        full = iter(score_rows(bundle.model, sampled))
        served = iter(score_rows(bundle.model, others, bundle.calibration))
        scores = [next(full if row.sampled else served) for row in rows]
    everything = Side(bundle, rows, scores)
    scores = [item for row, item in zip(rows, everything.scores, strict=True) if row.sampled]
    return Evaluation(Side(bundle, sampled, scores), Side(baseline, sampled, scores), everything)


@dataclass(frozen=True)
class Mark:
    """One count towards a class's F1: a hit if it is both actual and predicted."""

    head: str
    name: str
    actual: bool
    predicted: bool


@dataclass(frozen=True, kw_only=True)
class Entry:
    id: str
    group: str
    key: str
    """A digest of the row's text and labels."""
    confidence: float
    correct: bool
    accepted: bool
    sublabel_correct: bool | None
    sublabel_accepted: bool
    marks: tuple[Mark, ...]


Marker = Callable[[Side], list[list[Mark]]]
"""A kind's marks for each row."""


def marks(actual: Iterable[tuple], predicted: Iterable[tuple]) -> list[Mark]:
    """Each item is a head, a class, and whatever else must agree for a hit."""
    true, found = set(actual), set(predicted)
    return [Mark(item[0], item[1], item in true, item in found) for item in sorted(true | found)]


def write_scorecard(path: Path, splits: Mapping[str, Evaluation], marker: Marker) -> None:
    records = [
        {"split": split, "side": name, **asdict(entry)}
        for split, evaluation in splits.items()
        for name, side in (("model", evaluation.model), ("baseline", evaluation.baseline))
        for entry in entries(side, marker(side))
    ]
    pq.write_table(pa.Table.from_pylist(records), path)


def read_scorecard(file: Path | BinaryIO, split: str, side: str = "model") -> list[Entry]:
    table = pq.read_table(file, filters=[("split", "=", split), ("side", "=", side)])
    return [
        Entry(**record | {"marks": tuple(Mark(**mark) for mark in record["marks"])})
        for record in table.drop_columns(["split", "side"]).to_pylist()
    ]


def entries(side: Side[S, C], marked: Sequence[Sequence[Mark]]) -> list[Entry]:
    return [
        Entry(
            id=row.id,
            group=row.group,
            key=_key(row),
            confidence=decision.confidence,
            correct=outcome.correct,
            accepted=decision.route == "accept",
            sublabel_correct=outcome.sublabel_correct,
            sublabel_accepted=decision.sublabel != UNKNOWN,
            marks=tuple(row_marks),
        )
        for row, outcome, decision, row_marks in zip(
            side.rows, side.outcomes, side.decisions, marked, strict=True
        )
    ]


def _key(row: Row) -> str:
    content = [row.text, row.label, row.sublabel, [asdict(span) for span in row.spans or ()]]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
