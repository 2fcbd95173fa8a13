"""Fit, on validation, all that turns two models' logits into one calibrated guess.

The subclass heads see few rows each, so they share their fusion weights and prior shift. Only the
temperature is each head's own.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sortgate.data.rows import Row
from sortgate.errors import SortgateError
from sortgate.kinds.classify.settings import CalibrateSettings
from sortgate.kinds.classify.targets import IGNORED, Targets, subclass_f1, targets
from sortgate.runtime.classify.decode import Scores, choose_subclass
from sortgate.runtime.classify.labels import TYPE_HEAD, Heads, log_prior
from sortgate.runtime.classify.model import Model
from sortgate.runtime.model import Calibration
from sortgate.stats.calibration import fit_scales

_MIN_SCALE = 1e-3


def fit(
    model: Model, rows: Sequence[Row], scores: Sequence[Scores | str], settings: CalibrateSettings
) -> dict[str, Calibration]:
    """The baseline gets the same treatment and the same guards, without the encoder."""
    scored = [item for item in scores if isinstance(item, Scores)]
    if not scored:
        raise SortgateError("Every validation row is over inputs.max_characters. Raise it in params.yaml.")
    truth = targets(
        [row for row, item in zip(rows, scores, strict=True) if isinstance(item, Scores)], model.heads
    )
    voices = {"model": ("encoder", "lexical") if settings.fuse else ("encoder",), "baseline": ("lexical",)}
    return {name: _calibrate(scored, truth, model.heads, parts, settings) for name, parts in voices.items()}


def _calibrate(
    scores: Sequence[Scores],
    truth: Targets,
    heads: Heads,
    parts: tuple[str, ...],
    settings: CalibrateSettings,
) -> Calibration:
    weights = _fuse(scores, truth, {TYPE_HEAD: heads[TYPE_HEAD]}, parts)
    if subclass_heads := {head: classes for head, classes in heads.items() if head != TYPE_HEAD}:
        # With the prior among the parts, the fit can undo what logit adjustment did to the probabilities.
        weights |= _fuse(scores, truth, subclass_heads, (*parts, "prior"))
    familiarity = [item.familiarity for item in scores]
    calibration = {
        "heads": weights,
        "min_familiarity": float(np.percentile(familiarity, settings.ood_percentile))
        if settings.ood_percentile
        else None,
        **settings.model_dump(
            mode="json", include={"min_agreement", "min_margin", "catch_all", "min_sublabel_rows"}
        ),
    }

    def f1_with(shift: float) -> float:
        shifted = calibration | {"prior_shift": shift}
        predicted = {}
        for head, classes in subclass_heads.items():
            names = (choose_subclass(item, head, heads, shifted)[0] for item in scores)
            predicted[head] = np.array([list(classes).index(name) for name in names])
        return subclass_f1(truth, predicted)

    return calibration | {"prior_shift": max(sorted(settings.prior_shifts, key=abs), key=f1_with)}


def _fuse(
    scores: Sequence[Scores], truth: Targets, heads: Heads, parts: tuple[str, ...]
) -> dict[str, dict[str, float]]:
    """The encoder's and the lexical model's weights add up to one."""
    data = {}
    for head, classes in heads.items():
        known = truth[head] != IGNORED
        data[head] = (
            np.stack([_logits(scores, head, classes, part)[known] for part in parts]),
            truth[head][known],
        )
    scales = np.maximum(fit_scales(list(data.values())), _MIN_SCALE)
    total = sum(scale for part, scale in zip(parts, scales, strict=True) if part != "prior")
    shares = dict.fromkeys(("encoder", "lexical", "prior"), 0.0) | dict(
        zip(parts, (scales / total).tolist(), strict=True)
    )

    weights = {}
    for head, (logits, codes) in data.items():
        [own] = fit_scales([(np.tensordot(scales, logits, 1)[None], codes)])
        weights[head] = shares | {"temperature": float(1 / (total * max(own, _MIN_SCALE)))}
    return weights


def _logits(scores: Sequence[Scores], head: str, classes: dict[str, int], part: str) -> NDArray:
    if part == "prior":
        return np.tile(log_prior(classes), (len(scores), 1))
    return np.array(
        [item.encoder[head].mean(0) if part == "encoder" else item.lexical[head] for item in scores], float
    )
