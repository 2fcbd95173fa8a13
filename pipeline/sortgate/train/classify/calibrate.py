"""Fit, on validation, all that turns the models' logits into one calibrated guess.

The subclass heads see few rows each, so they share one model's scale and the prior shift. Fusion is each
head's own, since an encoder that reads mail well may know nothing of 25 kinds of contract: it joins only
the heads where validation shows that it helps.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from sortgate.certify.calibration import cascade_cut_off, fit_scales
from sortgate.certify.outcomes import score_rows
from sortgate.data.rows import Row
from sortgate.errors import SortgateError
from sortgate.runtime.classify import TYPE_HEAD, Heads, by_head, log_prior
from sortgate.runtime.classify.decode import (
    ClassifierCalibration,
    ClassifierScores,
    Fusion,
    choose_subclass,
    count_letters,
    margins,
    window_logits,
)
from sortgate.runtime.classify.model import ClassifierModel, FieldsModel
from sortgate.runtime.files import read_arrays
from sortgate.runtime.model import Calibration
from sortgate.text import Reading
from sortgate.train.classify.settings import ClassifierCalibrateSettings
from sortgate.train.classify.targets import IGNORED, Targets, subclass_f1, targets
from sortgate.train.fields import calibrate_fields

_MIN_SCALE = 1e-3
_MIN_SLOPE = 0.05  # A greater lead is always the surer one.
_MIN_PASSAGE_ROWS = 20
_MIN_GAIN = 2.0  # In log-likelihood: about what one useless weight would gain by chance once in twenty.

Weights = dict[str, Fusion]


class _HeadResults(NamedTuple):
    """How one head does on each row that it has a label for."""

    confidence: NDArray
    log_likelihood: NDArray
    right: NDArray


def validation_scores(
    model: ClassifierModel, rows: Sequence[Row], held_out: Sequence[Path]
) -> tuple[Sequence[Row], Sequence[ClassifierScores | str]]:
    """Return the rows that validate, with their scores from models that never saw them.

    A `FieldsModel` has the same scores.
    """
    if rows[0].fold < 0:
        return rows, score_rows(model, rows)
    (lexical, probe), heads = map(read_arrays, held_out), model.heads
    scores = [
        ClassifierScores(
            encoder=by_head(probe["encoder"][[i]], heads),
            lexical=by_head(lexical["lexical"][row], heads),
            known_pairs=float(lexical["known_pairs"][row]),
            known_runs=float(lexical["known_runs"][row]),
            known_words=float(lexical["known_words"][row]),
            letters=count_letters(rows[row].text),
            read=Reading(1, 0, 0),
            characters=len(rows[row].text),
            passage_leads=None if np.isnan(leads := lexical["passage_leads"][row]).any() else leads,
            neighbours=by_head(probe["neighbours"][i], heads) if "neighbours" in probe else {},
            nearest=float(probe["nearest"][i]),
        )
        for i, row in enumerate(probe["rows"])
    ]
    return [rows[row] for row in probe["rows"]], scores


def fit(
    model: ClassifierModel | FieldsModel,
    rows: Sequence[Row],
    scores: Sequence[ClassifierScores | str],
    settings: ClassifierCalibrateSettings,
) -> dict[str, Calibration]:
    """Calibrate the model, and the baseline in the same way but without the encoder."""
    scored = [item for item in scores if isinstance(item, ClassifierScores)]
    if not scored:
        raise SortgateError("Every validation row is over inputs.max_characters. Raise it in params.yaml.")
    rows = [row for row, item in zip(rows, scores, strict=True) if isinstance(item, ClassifierScores)]
    if isinstance(model, FieldsModel):
        sides = {"model": _parts(scored) if settings.fuse else ("encoder",), "baseline": ("lexical",)}
        return {
            name: replace(
                calibrate_fields(model.space, rows, scored, parts), **_novelty_guards(scored, settings)
            )
            for name, parts in sides.items()
        }
    truth, heads = targets(rows, model.heads), model.heads
    baseline = _fit_weights(scored, truth, heads, ("lexical",))
    weights = (
        _fuse(scored, truth, heads, baseline)
        if settings.fuse
        else _fit_weights(scored, truth, heads, ("encoder",))
    )
    if settings.confidence == "margin":
        weights, baseline = (_with_margin_curve(scored, truth, heads, side) for side in (weights, baseline))
    if settings.fuse and settings.cascade_confidence is not None:
        weights = _add_cascades(scored, truth, heads, weights, baseline, settings.cascade_confidence)
    return {
        name: _calibrate(scored, truth, heads, fitted, settings)
        for name, fitted in (("model", weights), ("baseline", baseline))
    }


def _parts(scores: Sequence[ClassifierScores]) -> tuple[str, ...]:
    return ("encoder", "lexical", "neighbours") if scores[0].neighbours else ("encoder", "lexical")


def _novelty_guards(
    scores: Sequence[ClassifierScores], settings: ClassifierCalibrateSettings
) -> dict[str, Any]:
    """Return the cut-offs of the guards that do not depend on the classes."""
    sizes = [(item.characters, item.letters) for item in scores]
    characters, letters = np.percentile(sizes, 1, axis=0) / 2 if settings.escalate_short else (0, 0)
    nearest = [item.nearest for item in scores if item.nearest is not None]
    return {
        "min_known_pairs": _cut_off([item.known_pairs for item in scores], settings.novelty_percentile),
        "min_known_wording": _cut_off([item.known_wording for item in scores], settings.wording_percentile),
        "min_nearest": _cut_off(nearest, settings.nearest_percentile),
        "min_characters": int(characters),
        "min_letters": int(letters),
    }


def _fuse(scores: Sequence[ClassifierScores], truth: Targets, heads: Heads, lexical: Weights) -> Weights:
    weights = dict(lexical)
    parts = _parts(scores)
    for head, classes in heads.items():
        fused = _fit_weights(scores, truth, {head: classes}, parts)
        before, after = (_head_results(scores, truth, head, heads, side) for side in (lexical, fused))
        if (after.log_likelihood - before.log_likelihood).sum() > _MIN_GAIN:
            weights |= fused
    return weights


def _add_cascades(
    scores: Sequence[ClassifierScores],
    truth: Targets,
    heads: Heads,
    fused: Weights,
    lexical: Weights,
    least: float,
) -> Weights:
    """Let the lexical model answer alone where it is so sure that the encoder would hardly help."""
    weights = dict(fused)
    for head in (head for head in heads if fused[head].encoder):
        alone, both = (_head_results(scores, truth, head, heads, side) for side in (lexical, fused))
        cut_off = cascade_cut_off(alone.confidence, alone.right, both.right, least)
        cascade = replace(lexical[head], min_confidence=cut_off)
        if fused[head].margin_curve:  # The rows that reach the encoder are the harder ones.
            unsure = np.flatnonzero(truth[head] != IGNORED)[alone.confidence < cut_off]
            weights = _with_margin_curve(
                [scores[i] for i in unsure], {head: truth[head][unsure]}, heads, weights
            )
        weights[head] = replace(weights[head], cascade=cascade)
    return weights


def _head_results(
    scores: Sequence[ClassifierScores], truth: Targets, head: str, heads: Heads, weights: Weights
) -> _HeadResults:
    rows = np.flatnonzero(truth[head] != IGNORED).tolist()
    logits, codes = _fused_logits([scores[i] for i in rows], head, heads, weights), truth[head][rows]
    likelihoods = log_softmax(logits, axis=1)[range(len(rows)), codes]
    return _HeadResults(weights[head].confidence(logits), likelihoods, logits.argmax(axis=1) == codes)


def _fused_logits(scores: Sequence[ClassifierScores], head: str, heads: Heads, weights: Weights) -> NDArray:
    calibration = ClassifierCalibration(heads=weights)
    logits = [window_logits(item, head, heads, calibration).mean(axis=0) for item in scores]
    return np.reshape(logits, (-1, len(heads[head])))


def _fit_weights(
    scores: Sequence[ClassifierScores], truth: Targets, heads: Heads, parts: tuple[str, ...]
) -> Weights:
    weights = _fit_shared(scores, truth, {TYPE_HEAD: heads[TYPE_HEAD]}, parts) if TYPE_HEAD in heads else {}
    if subclass_heads := _subclass_heads(heads):
        # With the prior among the parts, the fit can undo what logit adjustment did to the probabilities.
        weights |= _fit_shared(scores, truth, subclass_heads, (*parts, "prior"))
    return weights


def _subclass_heads(heads: Heads) -> Heads:
    return {head: classes for head, classes in heads.items() if head != TYPE_HEAD}


def _calibrate(
    scores: Sequence[ClassifierScores],
    truth: Targets,
    heads: Heads,
    weights: Weights,
    settings: ClassifierCalibrateSettings,
) -> ClassifierCalibration:
    calibration = ClassifierCalibration(
        heads=weights,
        min_familiarity=_cut_off([item.familiarity for item in scores], settings.ood_percentile),
        **_novelty_guards(scores, settings),
        max_passage_leads=_passage_limits(scores, truth[TYPE_HEAD], settings.passage_percentile),
        **settings.model_dump(include={"min_agreement", "min_margin", "catch_all", "min_sublabel_rows"}),
    )

    def f1_with(shift: float) -> float:
        shifted = replace(calibration, prior_shift=shift)
        predicted = {}
        for head, classes in _subclass_heads(heads).items():
            names = (choose_subclass(item, head, heads, shifted)[0] for item in scores)
            predicted[head] = np.array([list(classes).index(name) for name in names])
        return subclass_f1(truth, predicted)

    return replace(calibration, prior_shift=max(sorted(settings.prior_shifts, key=abs), key=f1_with))


def _with_margin_curve(
    scores: Sequence[ClassifierScores], truth: Targets, heads: Heads, weights: Weights
) -> Weights:
    """Give the type's head a logistic curve from the best type's lead to whether it is right."""
    logits = _fused_logits(scores, TYPE_HEAD, heads, weights)
    right = logits.argmax(axis=1) == truth[TYPE_HEAD]
    target = (right * len(right) + 0.5) / (len(right) + 1)  # As in Platt scaling, one row's worth of doubt.
    features, start = np.stack([margins(logits), np.ones(len(right))], axis=1), np.array([1.0, 0.0])

    def loss_and_gradient(line: NDArray) -> tuple[float, NDArray]:
        """Add a weak pull towards the lead as it is, for when every row is right."""
        log_odds = features @ line
        loss = (np.logaddexp(0, log_odds) - target * log_odds).sum() + np.square(line - start).sum() / 2
        return loss, features.T @ (expit(log_odds) - target) + line - start

    line = minimize(loss_and_gradient, start, jac=True, bounds=[(_MIN_SLOPE, None), (None, None)]).x
    return weights | {TYPE_HEAD: replace(weights[TYPE_HEAD], margin_curve=line.tolist())}


def _cut_off(values: list[float], percentile: float) -> float | None:
    return float(np.percentile(values, percentile)) if percentile and values else None


def _passage_limits(
    scores: Sequence[ClassifierScores], truth: NDArray, percentile: float
) -> list[list[float]] | None:
    """Return each pair of types' limit, which is measured from their usual lead as some share wording."""
    right = [
        (code, item.passage_leads)
        for item, code in zip(scores, truth, strict=True)
        if item.passage_leads is not None and item.lexical[TYPE_HEAD].argmax() == code
    ]
    if not percentile or len(right) < _MIN_PASSAGE_ROWS:
        return None
    codes, leads = map(np.array, zip(*right, strict=True))
    others = codes[:, None] != np.arange(leads.shape[1])
    bounds = np.full((leads.shape[1], leads.shape[1], 2), np.percentile(leads[others], [50, 90]))
    for code in np.flatnonzero(np.bincount(codes) >= _MIN_PASSAGE_ROWS):
        bounds[code] = np.percentile(leads[codes == code], [50, 90], axis=0).T
    usual, spread = bounds[..., 0], np.ptp(bounds, axis=2) + 0.1
    excess = ((leads - usual[codes]) / spread[codes]).max(axis=1, where=others, initial=-np.inf)
    return (usual + spread * np.percentile(excess, 100 - percentile)).tolist()


def _fit_shared(
    scores: Sequence[ClassifierScores], truth: Targets, heads: Heads, parts: tuple[str, ...]
) -> Weights:
    """Fit weights that the heads share, which add up to one, and a temperature for each head."""
    data = {}
    for head, classes in heads.items():
        known = truth[head] != IGNORED
        data[head] = (
            np.stack([_logits(scores, head, classes, part)[known] for part in parts]),
            truth[head][known],
        )
    scales = np.maximum(fit_scales(list(data.values())), _MIN_SCALE)
    total = sum(scale for part, scale in zip(parts, scales, strict=True) if part != "prior")
    shares = dict(zip(parts, (scales / total).tolist(), strict=True))

    weights = {}
    for head, (logits, codes) in data.items():
        [own] = fit_scales([(np.tensordot(scales, logits, 1)[None], codes)])
        weights[head] = Fusion(**shares, temperature=float(1 / (total * max(own, _MIN_SCALE))))
    return weights


def _logits(scores: Sequence[ClassifierScores], head: str, classes: dict[str, int], part: str) -> NDArray:
    if part == "prior":
        return np.tile(log_prior(classes), (len(scores), 1))
    return np.array(
        [item.encoder[head].mean(0) if part == "encoder" else getattr(item, part)[head] for item in scores],
        float,
    )
