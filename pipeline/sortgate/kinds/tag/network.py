"""An encoder that also sees each word's shape, a score per token and tag, and a CRF."""

import torch
from torch import nn
from transformers import PreTrainedModel

from sortgate.models.checkpoint import Network
from sortgate.models.crf import CRF
from sortgate.runtime.tag.inputs import SHAPE_IDS
from sortgate.runtime.tag.labels import Labels, forbidden, tag_count


class Top(nn.Module):
    def __init__(self, encoder: PreTrainedModel, tags: int) -> None:
        super().__init__()
        words = encoder.get_input_embeddings()
        assert isinstance(words, nn.Embedding)
        self.shapes = nn.Embedding(SHAPE_IDS, words.embedding_dim)
        nn.init.normal_(self.shapes.weight, std=0.02)
        self.emit = nn.Linear(encoder.config.hidden_size, tags)
        self.crf = CRF(torch.from_numpy(forbidden(tags)))


class Tagger(Network):
    top: Top
    input_names = ("input_ids", "shape_ids")
    output_names = ("emissions", "transitions")

    def __init__(self, encoder: PreTrainedModel, labels: Labels) -> None:
        super().__init__()
        self.encoder = encoder
        self.top = Top(encoder, tag_count(labels))

    def forward(
        self, input_ids: torch.Tensor, shape_ids: torch.Tensor, attention: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The transitions are an output so that the graph holds the whole model."""
        embedded = self.encoder.get_input_embeddings()(input_ids) + self.top.shapes(shape_ids)
        hidden = self.encoder(inputs_embeds=embedded, attention_mask=attention).last_hidden_state
        return self.top.emit(hidden).float(), self.top.crf.transitions.expand(input_ids.shape[0], -1, -1)


build = Tagger
