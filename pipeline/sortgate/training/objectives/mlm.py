"""Masked language modelling."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel

from sortgate.training.objectives.base import Objective, encoder_flops
from sortgate.training.objectives.masking import MaskedBatch, Masker, Tokens


def embedding_table(encoder: PreTrainedModel) -> torch.Tensor:
    return encoder.get_input_embeddings().get_parameter("weight")


class TokenHead(nn.Module):
    """Predicts tokens through the encoder's own embeddings. It starts fresh, so any encoder will do."""

    def __init__(self, encoder: PreTrainedModel) -> None:
        super().__init__()
        vocabulary_size, width = embedding_table(encoder).shape
        self.transform = nn.Sequential(
            nn.Linear(encoder.config.hidden_size, width), nn.GELU(), nn.LayerNorm(width)
        )
        self.bias = nn.Parameter(torch.zeros(vocabulary_size))

    def forward(self, hidden: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        return functional.linear(self.transform(hidden), embeddings, self.bias).float()


def token_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Zero, not NaN, for a batch in which nothing was chosen."""
    return functional.cross_entropy(logits, targets, reduction="sum") / max(len(targets), 1)


class MaskedLanguageModel(Objective):
    def __init__(self, encoder: PreTrainedModel, masker: Masker) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = TokenHead(encoder)
        self.masker = masker

    def predict(self, masked: MaskedBatch) -> torch.Tensor:
        """Logits at the chosen positions only."""
        hidden = self.encoder(masked.corrupted, attention_mask=masked.attention).last_hidden_state
        return self.head(hidden[masked.chosen], embedding_table(self.encoder))

    def forward(self, batch: Sequence[Tokens], done: float) -> torch.Tensor:
        masked = self.masker(batch, self.encoder.device)
        return token_loss(self.predict(masked), masked.original[masked.chosen])

    def flops(self, batch: Sequence[Tokens], done: float) -> float:
        predicted = self.predicted_share(done) * sum(len(tokens.ids) for tokens in batch)
        return encoder_flops(self.encoder, batch) + 6 * predicted * embedding_table(self.encoder).numel()

    def predicted_share(self, done: float) -> float:
        return self.masker.settings.rate
