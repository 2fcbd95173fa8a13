"""A scorecard's figures, as functions of the rows that a bootstrap draws."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sortgate.report.scorecard import Entry
from sortgate.stats.calibration import ece
from sortgate.stats.intervals import Statistic

MACRO_F1 = "macro_f1:"
"""With a head's name after it."""
LOWER_IS_BETTER = ("ece", "risk", "sublabel_risk")


def statistics(entries: Sequence[Entry]) -> dict[str, Statistic]:
    def column(field: str) -> NDArray:
        return np.array([getattr(entry, field) or 0 for entry in entries], float)

    correct, confidence, accepted = column("correct"), column("confidence"), column("accepted")
    heads = sorted({mark.head for entry in entries for mark in entry.marks if mark.actual})
    figures: dict[str, Statistic] = {
        "accuracy": _share(correct, np.ones(len(entries))),
        **{f"{MACRO_F1}{head}": _macro_f1(entries, head) for head in sorted(heads, key=lambda h: "." in h)},
        "ece": lambda rows: ece(confidence[rows], correct[rows]),
        "coverage": _share(accepted, np.ones(len(entries))),
        "risk": _share(1 - correct, accepted),
    }
    if len(heads) > 1:
        answered = column("sublabel_accepted")
        judged = answered * [entry.sublabel_correct is not None for entry in entries]
        figures["sublabel_coverage"] = _share(answered, np.ones(len(entries)))
        figures["sublabel_risk"] = _share(1 - column("sublabel_correct"), judged)
    return figures


def _share(hits: NDArray, among: NDArray) -> Statistic:
    return lambda rows: hits[rows] @ among[rows] / total if (total := among[rows].sum()) else np.nan


def _macro_f1(entries: Sequence[Entry], head: str) -> Statistic:
    """Over the classes present in the drawn rows."""
    own = [(row, mark) for row, entry in enumerate(entries) for mark in entry.marks if mark.head == head]
    _, classes = np.unique([mark.name for _, mark in own], return_inverse=True)
    owners, actual, predicted = np.array([(row, mark.actual, mark.predicted) for row, mark in own]).T

    def statistic(rows: NDArray) -> float:
        drawn = np.bincount(rows, minlength=len(entries))[owners]
        support, claimed, hits = (
            np.bincount(classes, drawn * counted) for counted in (actual, predicted, actual & predicted)
        )
        present = support > 0
        return float(np.mean(2 * hits[present] / (support + claimed)[present])) if present.any() else np.nan

    return statistic
