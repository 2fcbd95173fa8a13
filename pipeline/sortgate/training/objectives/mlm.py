"""Masked language modelling, from the start or after a share of next-token prediction."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel

from sortgate.errors import SortgateError
from sortgate.training.encoder import attention_mask, pad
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


class CausalThenMasked(MaskedLanguageModel):
    def __init__(self, encoder: PreTrainedModel, masker: Masker, causal_share: float) -> None:
        super().__init__(encoder, masker)
        self.causal_share = causal_share
        self._refuse_look_ahead()

    def causal_states(self, ids: torch.Tensor) -> torch.Tensor:
        """Padding is on the right, so hiding the future hides it too."""
        rows, length = ids.shape
        future = torch.full((length, length), -torch.inf, device=ids.device).triu(1)
        return self.encoder(ids, attention_mask=future.expand(rows, 1, length, length)).last_hidden_state

    def forward(self, batch: Sequence[Tokens], done: float) -> torch.Tensor:
        if done >= self.causal_share:
            return super().forward(batch, done)
        sequences = [tokens.ids for tokens in batch]
        ids = pad(sequences, device=self.encoder.device)
        has_next = attention_mask(sequences, self.encoder.device)[:, 1:].bool()
        logits = self.head(self.causal_states(ids)[:, :-1][has_next], embedding_table(self.encoder))
        return token_loss(logits, ids[:, 1:][has_next])

    def predicted_share(self, done: float) -> float:
        return super().predicted_share(done) if done >= self.causal_share else 1

    @torch.no_grad()
    def _refuse_look_ahead(self) -> None:
        """Not every architecture takes a ready-made mask, and one that ignored it would learn to copy."""
        self.encoder.eval()
        try:
            states = self.causal_states(torch.tensor([[5, 6, 7], [5, 6, 8]], device=self.encoder.device))
            blind = torch.allclose(states[0, :2], states[1, :2], atol=1e-5)
        except (RuntimeError, ValueError):
            blind = False
        if not blind:
            raise SortgateError(
                f"A {self.encoder.config.model_type} encoder cannot be made causal. Use mlm or rtd."
            )
