"""The one definition of each figure that every kind has. The report, `compare` and studies all read it.

A figure is a function of the rows that a bootstrap draws from a scorecard.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sortgate.data.extension import Check
from sortgate.measure.calibration import ece
from sortgate.measure.intervals import Estimate, Rate, Statistic, paired_bootstrap, proportion
from sortgate.measure.outcomes import is_correct
from sortgate.measure.scorecard import Entry, Evaluation, Mark, Side, entries
from sortgate.runtime.model import C, S

COMMON = ("accuracy", "ece", "coverage", "risk")
MACRO_F1 = "macro_f1:"
"""With a head's name after it."""


@dataclass(frozen=True)
class Figure:
    name: str
    """Its key in the metrics and in `report.gates`."""
    meaning: str
    model: Estimate | None
    """None: not measured, for want of rows."""
    baseline: Estimate | None = None
    gain: Estimate | None = None
    """The model minus the baseline, on the same resamples."""


def lower_is_better(figure: str) -> bool:
    return not {"ece", "risk", "wrong"}.isdisjoint(figure.partition(":")[0].split("_"))


def statistics(card: Sequence[Entry]) -> dict[str, Statistic]:
    def column(field: str) -> NDArray:
        return np.array([getattr(entry, field) or False for entry in card])

    correct, confidence, accepted = column("correct"), column("confidence"), column("accepted")
    heads = sorted({mark.head for entry in card for mark in entry.marks if mark.actual})
    figures: dict[str, Statistic] = {
        "accuracy": Rate(correct),
        **{f"{MACRO_F1}{head}": _macro_f1(card, head) for head in sorted(heads, key=lambda h: "." in h)},
        "ece": lambda rows: ece(confidence[rows], correct[rows]),
        "coverage": Rate(accepted),
        "risk": Rate(~correct, accepted),
    }
    if len(heads) > 1:
        answered = column("sublabel_accepted")
        judged = answered & [entry.sublabel_correct is not None for entry in card]
        figures["sublabel_coverage"] = Rate(answered)
        figures["sublabel_risk"] = Rate(~column("sublabel_correct"), judged)
    return figures


def _macro_f1(card: Sequence[Entry], head: str) -> Statistic:
    """Over the classes present in the drawn rows."""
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
    """`accuracy` says what counts as right. Each of `more` is a name, a key of `statistics` and a meaning."""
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
