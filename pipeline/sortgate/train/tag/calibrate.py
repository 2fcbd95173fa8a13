"""Fit, on validation, how much each CRF counts, the temperature of their sum, and where the student answers.

The weights give the true parses the greatest likelihood. The temperature then serves the one number that
the gate reads: the probability that the best parse is right.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from sortgate.certify.calibration import cascade_cut_off
from sortgate.certify.outcomes import is_correct, score_rows
from sortgate.data.rows import Row
from sortgate.errors import SortgateError
from sortgate.runtime.tag import Labels
from sortgate.runtime.tag.decode import TaggerCalibration, TaggerScores, assess, joined
from sortgate.runtime.tag.model import TaggerModel
from sortgate.text import split_words
from sortgate.train.tag.settings import TaggerCalibrateSettings
from sortgate.train.tag.targets import likeliest_scales, to_tags

Scored = Sequence[tuple[Row, TaggerScores]]

_RARELY = 0.02  # Where so few real rows have nothing to tag, a string without spans is a stranger.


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
    """Calibrate the model, and the baseline in the same way but without the encoder."""
    scored = [(row, item) for row, item in zip(rows, scores, strict=True) if isinstance(item, TaggerScores)]
    if not scored:
        raise SortgateError("Every validation row is over inputs.max_tokens. Raise it in params.yaml.")
    familiarity = [item.familiarity for _, item in scored]
    cut_off = float(np.percentile(familiarity, settings.ood_percentile)) if settings.ood_percentile else None
    needs_spans = bool(np.mean([not row.spans for row in rows]) < _RARELY)
    shares = {"model": _encoder_share(scored, model.labels) if settings.fuse else 1.0, "baseline": 0.0}
    fitted = {}
    for name, share in shares.items():
        weights = TaggerCalibration(
            encoder=share, lexical=1 - share, min_familiarity=cut_off, needs_spans=needs_spans
        )
        fitted[name] = replace(weights, temperature=_temperature(scored, model.labels, weights))
    if settings.fuse and settings.cascade_confidence is not None and scored[0][1].student:
        fitted["model"] = _with_cascade(scored, model.labels, fitted["model"], settings.cascade_confidence)
    return fitted


def _encoder_share(scored: Scored, labels: Labels) -> float:
    truth = [to_tags(row, split_words(row.text), labels) for row, _ in scored]
    scales = likeliest_scales(*joined([item for _, item in scored]), truth)
    return float(scales[0] / scales.sum())


def _with_cascade(
    scored: Scored, labels: Labels, fused: TaggerCalibration, least: float
) -> TaggerCalibration:
    scores = [item for _, item in scored]
    alone, both = (assess(scores, labels, side) for side in (replace(fused, cascade_confidence=0), fused))
    cheap, full = (
        np.array([is_correct(row, p) for (row, _), p in zip(scored, side, strict=True)])
        for side in (alone, both)
    )
    confidence = np.array([parse.confidence for parse in alone])
    return replace(fused, cascade_confidence=cascade_cut_off(confidence, cheap, full, least))


def _temperature(scored: Scored, labels: Labels, weights: TaggerCalibration) -> float:
    def loss(log_temperature: float) -> float:
        parses = assess(
            [item for _, item in scored], labels, replace(weights, temperature=np.exp(log_temperature))
        )
        right = np.array([is_correct(row, parse) for (row, _), parse in zip(scored, parses, strict=True)])
        target = (right * len(right) + 0.5) / (len(right) + 1)  # Platt's: one row's worth of doubt.
        p = np.clip([parse.confidence for parse in parses], 1e-12, 1 - 1e-12)
        return float(-(target * np.log(p) + (1 - target) * np.log1p(-p)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 1e-3}).x))
