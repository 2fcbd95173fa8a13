"""ELECTRA's replaced-token detection: a small generator fills the masks, and the encoder finds its work."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel

from sortgate.models.encoder import new_bert, prepare_for_training
from sortgate.training.objectives.masking import Masker, Tokens
from sortgate.training.objectives.mlm import MaskedLanguageModel, token_loss

_DETECTION_WEIGHT = 50  # As in the paper: a binary loss is small beside one over the vocabulary.


class ReplacedTokenDetection(nn.Module):
    def __init__(self, encoder: PreTrainedModel, masker: Masker, max_tokens: int) -> None:
        super().__init__()
        embeddings = encoder.get_input_embeddings()
        vocabulary_size, width = embeddings.weight.shape
        generator = new_bert(
            max(encoder.config.num_hidden_layers // 3, 1), width, vocabulary_size, max_tokens
        )
        generator.set_input_embeddings(embeddings)
        prepare_for_training(generator, 0.0, max_tokens)
        self.generator = MaskedLanguageModel(generator, masker)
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
        filled = masked.original.masked_scatter(masked.chosen, torch.searchsorted(cumulative, draws)[:, 0])

        real = masked.attention.bool()
        replaced = (filled != masked.original)[real].float()  # A lucky guess counts as original.
        detection = functional.binary_cross_entropy_with_logits(
            self.detect(filled, masked.attention)[real], replaced
        )
        return token_loss(logits, masked.original[masked.chosen]) + _DETECTION_WEIGHT * detection
