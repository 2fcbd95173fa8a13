"""How a model and its baseline did on each held-out row, and the figures that follow from that.

A scorecard has one shape for every kind, and holds no text. Rows of two runs are the same row if their keys
are equal. A figure is a function of the rows that a bootstrap draws from a scorecard. It is defined once,
here, for the report, `compare` and studies.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO, Generic

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sortgate.certify.calibration import ece
from sortgate.certify.intervals import Estimate, Rate, Statistic, paired_bootstrap, proportion
from sortgate.certify.outcomes import is_correct, judge, score_rows
from sortgate.data.readers import Check
from sortgate.data.rows import Row
from sortgate.runtime.bundle import Bundle
from sortgate.runtime.decision import UNKNOWN, decide
from sortgate.runtime.model import C, S
from sortgate.text import Document, Span


class Side(Generic[S, C]):
    """The answers of the model or of the baseline, in the order of the rows."""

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
        """Return a tagger's best spans for other texts, accepted or not."""
        scores = self.bundle.model.score([Document(text) for text in texts])
        return [item.spans or () for item in self.bundle.model.assess(scores, self.bundle.calibration)]


@dataclass(frozen=True)
class Evaluation(Generic[S, C]):
    model: Side[S, C]
    """The model on one row of each group."""
    baseline: Side[S, C]
    all_rows: Side[S, C]
    """The model on every row that was given, near-duplicates included."""


def evaluate(
    rows: Sequence[Row], bundle: Bundle[S, C], baseline: Bundle[S, C], scores: Sequence[S | str] | None = None
) -> Evaluation[S, C]:
    """Decide the rows with both bundles.

    `baseline` is the same model under the calibration and thresholds that leave its encoder out.
    """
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
"""Each kind has one, which gives the marks of each row."""


def marks(actual: Iterable[tuple], predicted: Iterable[tuple]) -> list[Mark]:
    """Mark one row. Each item is a head, a class, and whatever else must agree for a hit."""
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
    if row.fields:
        content.append(json.dumps(row.fields))
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


COMMON = ("accuracy", "ece", "coverage", "risk")
FIELD = "field."
"""The head of a field's marks is this prefix and the field's name."""
MACRO_F1 = "macro_f1:"
"""The name of a head's macro-F1 is this prefix and the head's name."""


@dataclass(frozen=True)
class Figure:
    name: str
    """Its key in the metrics and in `report.gates`."""
    meaning: str
    model: Estimate | None
    """None if there were no rows to measure it on."""
    baseline: Estimate | None = None
    gain: Estimate | None = None
    """The model minus the baseline, on the same resamples."""


def lower_is_better(figure: str) -> bool:
    return not {"ece", "risk", "wrong"}.isdisjoint(figure.partition(":")[0].split("_"))


def statistics(card: Sequence[Entry]) -> dict[str, Statistic]:
    """Return each figure that a scorecard supports, by name."""
    correct = np.array([entry.correct for entry in card], bool)
    accepted = np.array([entry.accepted for entry in card], bool)
    confidence = np.array([entry.confidence for entry in card], float)
    heads = sorted({mark.head for entry in card for mark in entry.marks if mark.actual})
    figures: dict[str, Statistic] = {
        "accuracy": Rate(correct),
        **{f"{MACRO_F1}{head}": _macro_f1(card, head) for head in sorted(heads, key=lambda h: "." in h)},
        "ece": lambda rows: ece(confidence[rows], correct[rows]),
        "coverage": Rate(accepted),
        "risk": Rate(~correct, accepted),
    }
    if len(heads) > 1 and not heads[0].startswith(FIELD):
        judged = [entry.sublabel_accepted and entry.sublabel_correct is not None for entry in card]
        figures["sublabel_coverage"] = Rate([entry.sublabel_accepted for entry in card])
        figures["sublabel_risk"] = Rate([not entry.sublabel_correct for entry in card], judged)
    return figures


def _macro_f1(card: Sequence[Entry], head: str) -> Statistic:
    """Return a head's F1, averaged over the classes that are present in the drawn rows."""
    own = [(row, mark) for row, entry in enumerate(card) for mark in entry.marks if mark.head == head]
    _, classes = np.unique([mark.name for _, mark in own], return_inverse=True)
    owners, actual, predicted = np.array([(row, mark.actual, mark.predicted) for row, mark in own]).T

    def statistic(rows: NDArray) -> float:
        drawn = np.bincount(rows, minlength=len(card))[owners]
        support, claimed, hits = (
            np.bincount(classes, drawn * counted) for counted in (actual, predicted, actual & predicted)
        )
        present = support > 0
        return float(np.mean(2 * hits[present] / (support + claimed)[present])) if present.any() else np.nan

    return statistic


def paired(name: str, meaning: str, model: Statistic | None, baseline: Statistic | None, rows: int) -> Figure:
    if model is None or baseline is None:
        return Figure(name, meaning, None)
    theirs, ours, gain = paired_bootstrap(baseline, model, rows)
    if isinstance(model, Rate) and isinstance(baseline, Rate):
        ours, theirs = (proportion(rate.hits[rate.among]) for rate in (model, baseline))
    return Figure(name, meaning, ours, theirs, gain)


def compared(
    name: str, meaning: str, evaluation: Evaluation[S, C], of: Callable[[Side[S, C]], Statistic]
) -> Figure:
    return paired(name, meaning, of(evaluation.model), of(evaluation.baseline), len(evaluation.model.rows))


def scorecard_figures(
    evaluation: Evaluation[S, C],
    marker: Callable[[Side[S, C]], list[list[Mark]]],
    accuracy: str,
    more: Sequence[tuple[str, str, str]] = (),
) -> Iterator[Figure]:
    """Yield the figures that every kind reports.

    `accuracy` says in words what counts as right. Each of `more` is a further figure: its name, its key in
    `statistics` and its meaning.
    """
    side, everything = evaluation.model, evaluation.all_rows
    model, baseline = (statistics(entries(each, marker(each))) for each in (side, evaluation.baseline))

    def figure(name: str, meaning: str, key: str = "") -> Figure:
        return paired(name, meaning, model.get(key or name), baseline.get(key or name), len(side.rows))

    alone = list(map(is_correct, side.rows, side.bundle.model.assess(side.scores, None)))
    wrong = ~everything.correct[everything.accepted]
    yield figure("coverage", "Accepted by the gate")
    yield figure("risk", "Wrong, of those accepted")
    yield Figure("all_rows_risk", "The same, counting every near-duplicate", proportion(wrong))
    yield figure("accuracy", accuracy)
    yield Figure("encoder_accuracy", "The same, for the encoder alone", proportion(alone))
    yield figure("ece", "Expected calibration error")
    yield from (figure(name, meaning, key) for name, key, meaning in more)


def check_figures(model: Sequence[Check], baseline: Sequence[Check]) -> list[Figure]:
    pairs = zip(model, baseline, strict=True)
    return [paired(a.name, a.meaning, Rate(a.passed), Rate(b.passed), len(a.passed)) for a, b in pairs]
