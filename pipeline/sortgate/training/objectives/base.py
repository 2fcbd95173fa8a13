"""All that the loop knows of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from sortgate.training.objectives.masking import Tokens


class Objective(nn.Module, ABC):
    """`done` is the share of training that is done. Random draws must come from torch's own generator."""

    @abstractmethod
    def forward(self, batch: Sequence[Any], done: float) -> torch.Tensor:
        """The batch's mean loss."""

    @abstractmethod
    def flops(self, batch: Sequence[Any], done: float) -> float:
        """Of the matrix products in a forward and a backward pass, without padding."""


def encoder_flops(encoder: PreTrainedModel, batch: Sequence[Tokens]) -> float:
    """Six for each weight and token, and attention between every two tokens (Kaplan et al., 2020)."""
    matrices = (
        m.weight for n, m in encoder.named_modules() if isinstance(m, nn.Linear) and "pooler" not in n
    )
    per_token = 6 * sum(matrix.numel() for matrix in matrices)
    per_pair = 12 * encoder.config.num_hidden_layers * encoder.config.hidden_size
    return float(sum(len(tokens.ids) * (per_token + per_pair * len(tokens.ids)) for tokens in batch))
