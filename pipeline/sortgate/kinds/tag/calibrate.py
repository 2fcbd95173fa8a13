"""Fit, on validation, how much each CRF counts and the temperature of their sum.

The weights give the true parses the greatest likelihood. The temperature then serves the one number that
the gate reads: the probability that the best parse is right.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from sortgate.data.rows import Row
from sortgate.errors import SortgateError
from sortgate.kinds.tag.settings import TaggerCalibrateSettings
from sortgate.kinds.tag.targets import to_tags
from sortgate.measure.outcomes import score_rows
from sortgate.runtime.tag.decode import TaggerCalibration, TaggerScores, assess, chains
from sortgate.runtime.tag.labels import Labels
from sortgate.runtime.tag.lexical import log_partition, path_score
from sortgate.runtime.tag.model import TaggerModel

Scored = Sequence[tuple[Row, TaggerScores]]


def validation_scores(
    model: TaggerModel, rows: Sequence[Row], held_out: object
) -> tuple[Sequence[Row], Sequence[TaggerScores | str]]:
    return rows, score_rows(model, rows)


def fit(
    model: TaggerModel,
    rows: Sequence[Row],
    scores: Sequence[TaggerScores | str],
    settings: TaggerCalibrateSettings,
) -> dict[str, TaggerCalibration]:
    """The baseline gets the same treatment and the same guard, without the encoder."""
    scored = [(row, item) for row, item in zip(rows, scores, strict=True) if isinstance(item, TaggerScores)]
    if not scored:
        raise SortgateError("Every validation row is over inputs.max_tokens. Raise it in params.yaml.")
    familiarity = [item.familiarity for _, item in scored]
    cut_off = float(np.percentile(familiarity, settings.ood_percentile)) if settings.ood_percentile else None
    shares = {"model": _encoder_share(scored, model.labels) if settings.fuse else 1.0, "baseline": 0.0}
    fitted = {}
    for name, share in shares.items():
        weights = TaggerCalibration(encoder=share, lexical=1 - share, min_familiarity=cut_off)
        fitted[name] = replace(weights, temperature=_temperature(scored, model.labels, weights))
    return fitted


def _encoder_share(scored: Scored, labels: Labels) -> float:
    truth = [to_tags(row, item.encoded.words, labels) for row, item in scored]

    def loss(scales: Sequence[float]) -> float:
        weights = TaggerCalibration(encoder=scales[0], lexical=scales[1])
        total = float(np.square(scales).sum())  # A weak prior, for when every row is right.
        for positions, emissions, transitions in chains([item for _, item in scored], weights):
            gold = path_score(emissions, transitions, np.array([truth[i] for i in positions]))
            total += (log_partition(emissions, transitions) - gold).sum()
        return total

    scales = minimize(loss, [0.5, 0.5], bounds=[(1e-3, 10)] * 2).x
    return float(scales[0] / scales.sum())


def _temperature(scored: Scored, labels: Labels, weights: TaggerCalibration) -> float:
    def loss(log_temperature: float) -> float:
        parses = assess(
            [item for _, item in scored], labels, replace(weights, temperature=np.exp(log_temperature))
        )
        right = np.array([parse.spans == row.spans for (row, _), parse in zip(scored, parses, strict=True)])
        target = (right * len(right) + 0.5) / (len(right) + 1)  # Platt's: one row's worth of doubt.
        p = np.clip([parse.confidence for parse in parses], 1e-12, 1 - 1e-12)
        return float(-(target * np.log(p) + (1 - target) * np.log1p(-p)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 1e-3}).x))
