"""Attention as plain matrix products, which every runtime has, in a form that fits a long window.

Plain attention holds a score for each head and pair of tokens: 3 GB for twelve heads on 8,192 tokens, and
several such arrays at once. One head at a time does the same arithmetic, in a twelfth of that.
"""

import sys
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

_BY_HEAD = "eager_by_head"
_ALL_HEADS_UP_TO_TOKENS = 1024


def use_plain_attention(encoder: PreTrainedModel) -> None:
    encoder.set_attn_implementation("eager")
    is_long = getattr(encoder.config, "max_position_embeddings", 0) > _ALL_HEADS_UP_TO_TOKENS
    if is_long and hasattr(sys.modules[type(encoder).__module__], "eager_attention_forward"):
        AttentionInterface.register(_BY_HEAD, _by_head)
        AttentionMaskInterface.register(_BY_HEAD, AttentionMaskInterface()["eager"])
        encoder.set_attn_implementation(_BY_HEAD)


def _by_head(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """The model's own function on each head. Query heads that share their keys stay together."""
    attend, heads = sys.modules[type(module).__module__].eager_attention_forward, key.shape[1]
    if attention_mask is None or attention_mask.shape[1] == 1:
        masks = [attention_mask] * heads
    else:
        masks = list(attention_mask.chunk(heads, dim=1))
    parts = zip(*(tensor.chunk(heads, dim=1) for tensor in (query, key, value)), masks, strict=True)
    return torch.cat([attend(module, *part, **options)[0] for part in parts], dim=2), None
