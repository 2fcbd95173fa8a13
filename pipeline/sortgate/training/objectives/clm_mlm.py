"""Next-token prediction for the first share of the steps, then masked language modelling."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from sortgate.errors import SortgateError
from sortgate.models.encoder import attention_mask, pad
from sortgate.training.objectives.masking import Masker, Tokens
from sortgate.training.objectives.mlm import MaskedLanguageModel, embedding_table, token_loss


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
