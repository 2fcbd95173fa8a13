"""Choose whole words to hide, and hide them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from sortgate.errors import SortgateError
from sortgate.train.encoder import attention_mask, pad
from sortgate.train.settings import MaskingSettings

NO_WORD = -1


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    words: Sequence[int]
    """For each token, the word that it is part of; `NO_WORD` for special tokens."""


@dataclass(frozen=True)
class MaskedBatch:
    original: torch.Tensor
    corrupted: torch.Tensor
    chosen: torch.Tensor
    attention: torch.Tensor


class Masker:
    def __init__(self, settings: MaskingSettings, mask_id: int | None, vocabulary_size: int) -> None:
        if mask_id is None:
            raise SortgateError("The tokenizer has no mask token, which masked objectives need.")
        self.vocabulary_size = vocabulary_size
        self.mask_id = mask_id
        self.settings = settings

    def choose(self, words: Sequence[int]) -> NDArray[np.bool_]:
        """Which tokens to predict. Each word is chosen with probability `rate`, however short the text."""
        rate, span = self.settings.rate, self.settings.mean_span_words
        index = np.asarray(words)
        index = np.where(index == NO_WORD, NO_WORD, index - index[index != NO_WORD].min(initial=index.max()))
        draws = torch.rand(max(index.max() + 1, 1)).numpy()
        hidden = draws < rate
        if span > 1:  # A two-state chain with the same rate, whose hidden runs have that mean length.
            leave = min(1 / span, 1 - rate)
            enter = leave * rate / (1 - rate)
            for word in range(1, len(draws)):
                hidden[word] = draws[word] < (1 - leave if hidden[word - 1] else enter)
        return hidden[index] & (index != NO_WORD)

    def __call__(self, batch: Sequence[Tokens], device: torch.device) -> MaskedBatch:
        """As in BERT: 80% of the chosen tokens become the mask, 10% a random token, and 10% stay."""
        original = pad([tokens.ids for tokens in batch], device=device)
        chosen = pad([self.choose(tokens.words).tolist() for tokens in batch], device=device).bool()
        draws = torch.rand(original.shape).to(device)
        random = torch.randint(self.vocabulary_size, original.shape).to(device)
        hidden = torch.where(draws < 0.8, self.mask_id, torch.where(draws < 0.9, random, original))
        attention = attention_mask([tokens.ids for tokens in batch], device)
        return MaskedBatch(original, torch.where(chosen, hidden, original), chosen, attention)
