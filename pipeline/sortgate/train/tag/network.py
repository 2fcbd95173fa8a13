"""The tagger's network: an encoder that also sees each word's shape, with a CRF on top."""

import sys
from bisect import bisect
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel

from sortgate.errors import SortgateError
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.tag import Labels, forbidden, tag_count
from sortgate.runtime.tag.inputs import SHAPE_IDS, Encoded, encode
from sortgate.train.encoder import Network, attention_mask, pad
from sortgate.train.loop import NO_WORD, Tokens
from sortgate.train.tag.settings import TaggerInputSettings

_FORBIDDEN = -1e4  # Not -inf, whose gradient is NaN.
_NEGLIGIBLE = -70.0  # Below the best tag's score. Its exponential is still a normal fp32 number.


class CRF(nn.Module):
    forbidden: torch.Tensor

    def __init__(self, forbidden: torch.Tensor) -> None:
        """`forbidden` is [from, to], with the start and end as the last tag."""
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(forbidden.shape))
        self.register_buffer("forbidden", forbidden, persistent=False)

    def loss(
        self, emissions: torch.Tensor, tags: torch.Tensor, lengths: torch.Tensor, smoothing: float = 0.0
    ) -> torch.Tensor:
        """Return each padded sequence's negative log-likelihood, in fp32 whatever the encoder ran in.

        Smoothing moves that share of the target from the true path to all valid paths alike.
        """
        with torch.autocast(emissions.device.type, enabled=False):
            emissions = emissions.float()
            target = self._path_score(emissions, tags, lengths)
            if smoothing:
                target = torch.lerp(target, self._mean_path_score(emissions, lengths), smoothing)
            return self._log_partition(emissions, self.transitions, lengths) - target

    def _path_score(self, emissions: torch.Tensor, tags: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(tags.shape[1] + 1, device=tags.device)
        real = positions[:-1] < lengths[:, None]
        edged = functional.pad(tags.masked_fill(~real, -1), (1, 1), value=-1)
        steps = self.transitions[edged[:, :-1], edged[:, 1:]] * (positions <= lengths[:, None])
        return (emissions.gather(2, tags[..., None])[..., 0] * real).sum(1) + steps.sum(1)

    def _mean_path_score(self, emissions: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """Return the mean score of valid paths. At zero, the partition's gradient is each score's use."""
        transitions = self.transitions.expand(len(emissions), -1, -1)
        with torch.enable_grad():
            zeros = [torch.zeros_like(scores, requires_grad=True) for scores in (emissions, transitions)]
            uses = torch.autograd.grad(self._log_partition(zeros[0], zeros[1], lengths).sum(), zeros)
        return (uses[0] * emissions).sum((1, 2)) + (uses[1] * transitions).sum((1, 2))

    def _log_partition(
        self, emissions: torch.Tensor, transitions: torch.Tensor, lengths: torch.Tensor
    ) -> torch.Tensor:
        transitions = transitions.masked_fill(self.forbidden, _FORBIDDEN)
        first, *rest = emissions.unbind(1)
        inner, alphas = transitions[..., :-1, :-1], [transitions[..., -1, :-1] + first]
        peak = inner.detach().amax(-2)
        odds = (inner - peak[..., None, :]).exp()
        for emission in rest:  # A log-sum-exp over the last tag, as a matrix product: several times faster.
            top = alphas[-1].detach().amax(1, keepdim=True)
            reach = (alphas[-1] - top).clamp(min=_NEGLIGIBLE).exp()[:, None] @ odds
            alphas.append(reach[:, 0].log() + top + peak + emission)
        last = torch.stack(alphas, 1)[torch.arange(len(lengths)), lengths - 1]
        return (last + transitions[..., :-1, -1]).logsumexp(1)


class TaggerHead(nn.Module):
    def __init__(self, encoder: PreTrainedModel, tags: int) -> None:
        super().__init__()
        words = encoder.get_input_embeddings()
        assert isinstance(words, nn.Embedding)
        self.shapes = nn.Embedding(SHAPE_IDS, words.embedding_dim)
        nn.init.normal_(self.shapes.weight, std=0.02)
        self.emit = nn.Linear(encoder.config.hidden_size, tags)
        self.crf = CRF(torch.from_numpy(forbidden(tags)))


class Tagger(Network):
    top: TaggerHead
    input_names = ("input_ids", "shape_ids")
    output_names = ("emissions", "transitions")

    def __init__(self, encoder: PreTrainedModel, labels: Labels) -> None:
        super().__init__()
        self.encoder = encoder
        self.top = TaggerHead(encoder, tag_count(labels))

    def forward(
        self, input_ids: torch.Tensor, shape_ids: torch.Tensor, attention: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the emissions, and the transitions too, so that the graph holds the whole model."""
        embedded = self.encoder.get_input_embeddings()(input_ids) + self.top.shapes(shape_ids)
        hidden = self.encoder(inputs_embeds=embedded, attention_mask=attention).last_hidden_state
        return self.top.emit(hidden).float(), self.top.crf.transitions.expand(input_ids.shape[0], -1, -1)

    def word_scores(self, batch: Sequence[Encoded], ids: Sequence[Sequence[int]] = ()) -> torch.Tensor:
        """Return [string, word, tag]. `ids` replace the strings' own, where words were dropped."""
        device, ids = self.encoder.device, ids or [string.ids for string in batch]
        shape_ids = pad([string.shape_ids for string in batch], device=device)
        emissions, _ = self(pad(ids, device=device), shape_ids, attention_mask(ids, device))
        firsts = pad([string.firsts for string in batch], device=device)
        return emissions.take_along_dim(firsts[..., None], dim=1)


build = Tagger


def tokenise(texts: Sequence[str], tokenizer: FrozenTokenizer, settings: TaggerInputSettings) -> list[Tokens]:
    return [Tokens(item.ids, word_ids(item)) for item in readable(texts, tokenizer, settings).values()]


def readable(
    texts: Sequence[str], tokenizer: FrozenTokenizer, settings: TaggerInputSettings
) -> dict[int, Encoded]:
    """Encode the texts that serving would read, by position. Nothing trains on the others."""
    encoded = encode(texts, tokenizer, settings.max_tokens)
    kept = {position: item for position, item in enumerate(encoded) if isinstance(item, Encoded)}
    limit = f"inputs.max_tokens ({settings.max_tokens})"
    if not kept:
        raise SortgateError(
            f"Every text is longer than {limit}. Raise it in params.yaml, or split the texts."
        )
    if long := encoded.count("oversized"):
        print(
            f"warning: {long} of {len(texts)} texts are longer than {limit}, and are left out.",
            file=sys.stderr,
        )
    return kept


def word_ids(item: Encoded) -> list[int]:
    return [bisect(item.firsts, i) - 1 if shape else NO_WORD for i, shape in enumerate(item.shape_ids)]
