"""A rough run time, from the arithmetic that the encoder does."""

import math

from sortgate.data.rows import HELD_OUT, Row
from sortgate.params import TaskParams
from sortgate.workspace.survey import Survey

_FLOPS = 6e10
"""Sustained on two CPU cores. Those with bf16 instructions do two or three times as much."""
_FIXED_SECONDS = 120
"""Starting the stages, and exporting the graph."""
_CHARACTERS_PER_TOKEN = 4
_HELD_OUT_PASSES = 3
_PINNED_WIDTHS = {"sentence-transformers/all-MiniLM-L6-v2": 384, "answerdotai/ModernBERT-base": 768}
_SECONDS_PER_CHARACTER = 3e-6
"""Normalising, grouping, hashing and tokenising read every text whole."""


def expected_seconds(params: TaskParams, survey: Survey) -> float:
    encoder, finetune, pretrain = params.encoder, params.finetune, params.pretrain
    width = encoder.width or _PINNED_WIDTHS[str(encoder.pin and encoder.pin.hub)]
    weights = 12 * (encoder.layers or 1) * width**2
    most = params.inputs.sequence_tokens if getattr(params.inputs, "max_windows", 1) else math.inf

    def tokens(rows: list[Row]) -> float:
        return sum(min(len(row.text) / _CHARACTERS_PER_TOKEN + 2, most) for row in rows)

    epochs = finetune.epochs * (2 if finetune.mlm_weight else 1)
    epochs += 0 if pretrain.objective == "none" else pretrain.epochs
    trained = epochs * tokens(survey.sampled("train"))
    scored = finetune.epochs * tokens(survey.sampled("validation"))
    scored += _HELD_OUT_PASSES * sum(tokens(survey.sampled(split)) for split in HELD_OUT)
    reading = _SECONDS_PER_CHARACTER * sum(len(row.text) for row in survey.rows)
    return _FIXED_SECONDS + reading + weights * (6 * trained + 2 * scored) / _FLOPS
