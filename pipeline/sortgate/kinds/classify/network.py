"""An encoder, mean and max pooling, a type head, and a subclass head per type."""

import torch
from torch import nn
from transformers import PreTrainedModel

from sortgate.runtime.classify.labels import Heads
from sortgate.training.encoder import Network


class Classifier(Network):
    def __init__(self, encoder: PreTrainedModel, heads: Heads) -> None:
        super().__init__()
        self.encoder = encoder
        self.output_names = tuple(heads)
        self.sizes = [len(classes) for classes in heads.values()]
        self.top = nn.Linear(2 * encoder.config.hidden_size, sum(self.sizes))

    def forward(
        self, input_ids: torch.Tensor, attention: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, ...]:
        hidden = self.encoder(input_ids, attention_mask=attention).last_hidden_state.float()
        if attention is None:
            mean, peak = hidden.mean(dim=1), hidden.amax(dim=1)
        else:
            mean = (hidden * attention[..., None]).sum(dim=1) / attention.sum(dim=1, keepdim=True)
            peak = hidden.masked_fill(attention[..., None] == 0, -torch.inf).amax(dim=1)
        return self.top(torch.cat([mean, peak], dim=1)).float().split(self.sizes, dim=1)


build = Classifier
