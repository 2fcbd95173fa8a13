"""An encoder, pooling, a type head, and a subclass head per type.

The heads read the mean and the maximum of the hidden states. A network that starts from a probe reads the
mean alone, at length one, and gives that as one more output.
"""

import torch
from numpy.typing import NDArray
from torch import nn
from transformers import PreTrainedModel

from sortgate.runtime.classify import Heads
from sortgate.runtime.classify.neighbours import EMBEDDING
from sortgate.train.encoder import Network


class Classifier(Network):
    def __init__(self, encoder: PreTrainedModel, heads: Heads) -> None:
        super().__init__()
        self.encoder = encoder
        self.probed = getattr(encoder.config, "probed", False)  # Saved with the encoder.
        self.output_names = (*heads, *[EMBEDDING] * self.probed)
        self.sizes = [len(classes) for classes in heads.values()]
        self.top = nn.Linear((1 if self.probed else 2) * encoder.config.hidden_size, sum(self.sizes))

    def forward(
        self, input_ids: torch.Tensor, attention: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, ...]:
        hidden = self.encoder(input_ids, attention_mask=attention).last_hidden_state.float()
        if attention is None:
            mean = hidden.mean(dim=1)
        else:
            mean = (hidden * attention[..., None]).sum(dim=1) / attention.sum(dim=1, keepdim=True)
        if self.probed:
            unit = mean / mean.square().sum(dim=1, keepdim=True).sqrt()
            return *self.top(unit).float().split(self.sizes, dim=1), unit
        if attention is not None:
            hidden = hidden.masked_fill(attention[..., None] == 0, -torch.inf)
        return self.top(torch.cat([mean, hidden.amax(dim=1)], dim=1)).float().split(self.sizes, dim=1)

    def set_heads(self, weights: NDArray) -> None:
        """[dimension, class], with the bias as the last row."""
        self.top.load_state_dict({"weight": torch.tensor(weights[:-1].T), "bias": torch.tensor(weights[-1])})


build = Classifier
