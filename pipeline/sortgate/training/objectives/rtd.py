"""ELECTRA's replaced-token detection: a small generator fills the masks, and the encoder finds its work."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional
from transformers import ElectraConfig, ElectraModel, PreTrainedModel

from sortgate.training.encoder import prepare_for_training
from sortgate.training.objectives.base import Objective, encoder_flops
from sortgate.training.objectives.masking import Masker, Tokens
from sortgate.training.objectives.mlm import MaskedLanguageModel, embedding_table, token_loss

_DETECTION_WEIGHT = 50  # As in the paper: a binary loss is small beside one over the vocabulary.


class ReplacedTokenDetection(Objective):
    def __init__(self, encoder: PreTrainedModel, masker: Masker, max_tokens: int) -> None:
        super().__init__()
        self.generator = MaskedLanguageModel(_generator(encoder, max_tokens), masker)
        self.encoder = encoder
        hidden = encoder.config.hidden_size
        self.head = nn.Sequential(nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, 1))

    def detect(self, ids: torch.Tensor, attention: torch.Tensor) -> torch.Tensor:
        """For each token, the logit that it was replaced."""
        return self.head(self.encoder(ids, attention_mask=attention).last_hidden_state)[..., 0].float()

    def forward(self, batch: Sequence[Tokens], done: float) -> torch.Tensor:
        masked = self.generator.masker(batch, self.encoder.device)
        logits = self.generator.predict(masked)
        cumulative = logits.detach().softmax(-1).cumsum(-1)
        draws = torch.rand(len(logits), 1, device=logits.device) * cumulative[:, -1:]
        # NaN sorts past the last token. Clamped, it goes on to the loop's check on the loss.
        guesses = torch.searchsorted(cumulative, draws)[:, 0].clamp(max=logits.shape[1] - 1)
        filled = masked.original.masked_scatter(masked.chosen, guesses)

        real = masked.attention.bool()
        replaced = (filled != masked.original)[real].float()  # A lucky guess counts as original.
        detection = functional.binary_cross_entropy_with_logits(
            self.detect(filled, masked.attention)[real], replaced
        )
        return token_loss(logits, masked.original[masked.chosen]) + _DETECTION_WEIGHT * detection

    def flops(self, batch: Sequence[Tokens], done: float) -> float:
        return self.generator.flops(batch, done) + encoder_flops(self.encoder, batch)


def _generator(encoder: PreTrainedModel, max_tokens: int) -> PreTrainedModel:
    """A third as deep as the encoder, whose token embeddings it shares."""
    vocabulary_size, width = embedding_table(encoder).shape
    heads = max(width // 32, 1)
    config = ElectraConfig(
        vocab_size=vocabulary_size,
        embedding_size=width,
        num_hidden_layers=max(encoder.config.num_hidden_layers // 3, 1),
        num_attention_heads=heads,
        hidden_size=32 * heads,
        intermediate_size=128 * heads,
        max_position_embeddings=max_tokens,
    )
    generator = ElectraModel(config)
    generator.set_input_embeddings(encoder.get_input_embeddings())
    prepare_for_training(generator, 0.0, max_tokens)
    return generator
