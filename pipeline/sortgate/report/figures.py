"""A figure with its interval, beside the baseline's, and the figures that every kind of task has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sortgate.data.extension import Check
from sortgate.export.outcomes import is_correct
from sortgate.report.evaluation import Evaluation, Side
from sortgate.stats.calibration import ece
from sortgate.stats.intervals import Estimate, Statistic, bootstrap, paired_bootstrap, proportion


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


def compared(name: str, meaning: str, evaluation: Evaluation, of: Callable[[Side], Statistic]) -> Figure:
    baseline, model, gain = paired_bootstrap(
        of(evaluation.baseline), of(evaluation.model), len(evaluation.rows)
    )
    return Figure(name, meaning, model, baseline, gain)


def share(name: str, meaning: str, evaluation: Evaluation, of: Callable[[Side], ArrayLike]) -> Figure:
    """A share of all the rows."""
    return _paired_share(name, meaning, of(evaluation.model), of(evaluation.baseline))


def share_among(name: str, meaning: str, evaluation: Evaluation, of: Callable[[Side], ArrayLike]) -> Figure:
    """A share of rows that each side picks for itself, so that the two cannot be paired."""
    return Figure(name, meaning, proportion(of(evaluation.model)), proportion(of(evaluation.baseline)))


def common_figures(evaluation: Evaluation, accuracy: str) -> list[Figure]:
    """`accuracy` says what counts as right for the kind."""
    everything, model = evaluation.all_rows, evaluation.model.bundle.model
    alone = list(map(is_correct, evaluation.rows, model.assess(evaluation.scores, None)))
    return [
        share("coverage", "Accepted by the gate", evaluation, lambda side: side.accepted),
        share_among("risk", "Wrong, of those accepted", evaluation, lambda s: ~s.correct[s.accepted]),
        Figure(
            "all_rows_risk",
            "The same, counting every near-duplicate",
            proportion(~everything.correct[everything.accepted]),
        ),
        share("accuracy", accuracy, evaluation, lambda side: side.correct),
        Figure("encoder_accuracy", "The same, for the encoder alone", proportion(alone)),
        compared(
            "ece",
            "Expected calibration error",
            evaluation,
            lambda side: lambda rows: ece(side.confidence[rows], side.correct[rows]),
        ),
    ]


def check_figures(model: Sequence[Check], baseline: Sequence[Check]) -> list[Figure]:
    return [
        _paired_share(a.name, a.meaning, a.passed, b.passed) for a, b in zip(model, baseline, strict=True)
    ]


def _paired_share(name: str, meaning: str, model: ArrayLike, baseline: ArrayLike) -> Figure:
    gains = np.asarray(model, float) - np.asarray(baseline, float)
    gain = bootstrap(lambda rows: gains[rows].mean(), len(gains))
    return Figure(name, meaning, proportion(model), proportion(baseline), gain)
