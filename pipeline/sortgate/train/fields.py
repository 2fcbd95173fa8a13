"""Calibrate a model whose answer has several fields: each field's weights, each set's cut, and the curve."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from sortgate.certify.calibration import fit_scales
from sortgate.data.rows import Row
from sortgate.runtime.classify.decode import ClassifierScores, sigmoid
from sortgate.runtime.classify.fields import PARTS, AnswerSpace, FieldsCalibration
from sortgate.schema.named import SetField

_CUTS = (0.5, 0.45, 0.4, 0.35, 0.3)
_MIN_SLOPE = 0.05  # A likelier answer is always the surer one.


def calibrate_fields(
    space: AnswerSpace, rows: Sequence[Row], scores: Sequence[ClassifierScores], parts: Sequence[str]
) -> FieldsCalibration:
    """Fit a calibration in which only these of `PARTS` count. It has no guards yet."""
    logits, used = space.logits(scores), np.isin(PARTS, parts)
    weights = _combination_weights(space, rows, logits, used)
    biases, cuts = {}, {}
    for field in space.sets:
        name = field.name
        weights[name], biases[name], cuts[name] = _fit_set(space, field, rows, logits[name], used)
    calibration = FieldsCalibration(weights=weights, biases=biases, cuts=cuts)

    decoded = space.decode(logits, calibration)
    right = [
        space.schema.agree(answer.values, row.fields) and _is_possible(space, row)
        for answer, row in zip(decoded, rows, strict=True)
    ]
    evidence = np.array([answer.evidence for answer in decoded])
    curve = _logistic(evidence, np.array(right), start=[1, 0, 0], least=[_MIN_SLOPE, 0, None])
    return replace(calibration, curve=curve)


def _is_possible(space: AnswerSpace, row: Row) -> bool:
    """Say whether a model that had not trained on this row could give its combination."""
    own = 1 if row.fold >= 0 else 0
    return space.counts[space.key(row.fields or {})] > own


def _combination_weights(
    space: AnswerSpace, rows: Sequence[Row], logits: Mapping[str, NDArray], used: NDArray
) -> dict[str, list[float]]:
    """Fit the weights of all choices together, by the likelihood of the rows' combinations."""
    weights = np.zeros((len(space.singles), len(PARTS)))
    weights[:, used] = 1 / used.sum()
    places = {key: place for place, key in enumerate(space.counts)}
    known = [i for i, row in enumerate(rows) if space.key(row.fields or {}) in places]
    if len(places) > 1 and known:
        truth = np.array([places[space.key(rows[i].fields or {})] for i in known])
        joint = np.concatenate([space.joint(f, logits[f.name][used][:, known]) for f in space.singles])
        weights[:, used] = np.reshape(fit_scales([(joint, truth)]), (len(space.singles), -1))
    return {field.name: own for field, own in zip(space.singles, weights.tolist(), strict=True)}


def _fit_set(
    space: AnswerSpace, field: SetField, rows: Sequence[Row], logits: NDArray, used: NDArray
) -> tuple[list[float], float, float]:
    """Return the weights and the bias that a set's labels share, and its cut.

    The cut is the one at which the share of right sets and the micro-F1 of their labels add up to most.
    """
    name, varies, weights = field.name, ~space.constant(field), np.zeros(len(PARTS))
    if not varies.any():
        return weights.tolist(), 0.0, _CUTS[0]
    truth = np.array([[label in (row.fields or {})[name] for label in space.options[name]] for row in rows])
    features = np.stack([*logits[used], np.ones(truth.shape)], axis=-1)
    count = int(used.sum())
    line = _logistic(
        features[:, varies].reshape(-1, count + 1),
        truth[:, varies].ravel(),
        start=[*[1 / count] * count, 0],
        least=[*[0] * count, None],
    )
    chances = np.where(varies, sigmoid(features @ line), 1)

    def merit(cut: float) -> float:
        chosen = space.chosen(name, chances, cut)
        f1 = 2 * (chosen & truth).sum() / max(chosen.sum() + truth.sum(), 1)
        return float((chosen == truth).all(axis=1).mean() + f1)

    weights[used] = line[:-1]
    return weights.tolist(), line[-1], max(_CUTS, key=merit)


def _logistic(features: NDArray, hits: NDArray, start: list[float], least: list[float | None]) -> list[float]:
    """Fit a logistic regression, with one row's worth of doubt and a weak pull towards `start`."""
    target = (hits * len(hits) + 0.5) / (len(hits) + 1)

    def loss_and_gradient(line: NDArray) -> tuple[float, NDArray]:
        log_odds = features @ line
        loss = (np.logaddexp(0, log_odds) - target * log_odds).sum() + np.square(line - start).sum() / 2
        return loss, features.T @ (sigmoid(log_odds) - target) + line - start

    bounds = [(low, None) for low in least]
    return minimize(loss_and_gradient, np.array(start, float), jac=True, bounds=bounds).x.tolist()
