"""A rough run time, from the arithmetic that the encoder does."""

from typing import Any

from sortgate.data.rows import HELD_OUT, Row
from sortgate.workspace.survey import Survey

_FLOPS = 6e10
"""Sustained on two CPU cores. Those with bf16 instructions do two or three times as much."""
_FIXED_SECONDS = 120
"""Starting the stages, and exporting the graph."""
_CHARACTERS_PER_TOKEN = 4
_HELD_OUT_PASSES = 3
_PINNED_WIDTH = 384
"""Of the one encoder that a preset pins."""


def expected_seconds(params: Any, survey: Survey) -> float:
    encoder, finetune, pretrain = params.encoder, params.finetune, params.pretrain
    weights = 12 * encoder.layers * (encoder.width or _PINNED_WIDTH) ** 2

    def tokens(rows: list[Row]) -> float:
        return sum(min(len(row.text) / _CHARACTERS_PER_TOKEN + 2, params.inputs.max_tokens) for row in rows)

    epochs = finetune.epochs * (2 if finetune.mlm_weight else 1)
    epochs += 0 if pretrain.objective == "none" else pretrain.epochs
    trained = epochs * tokens(survey.sampled("train"))
    scored = finetune.epochs * tokens(survey.sampled("validation"))
    scored += _HELD_OUT_PASSES * sum(tokens(survey.sampled(split)) for split in HELD_OUT)
    return _FIXED_SECONDS + weights * (6 * trained + 2 * scored) / _FLOPS
