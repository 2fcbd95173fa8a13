"""Pre-train an encoder in place, with the objective that the params name."""

from collections.abc import Sequence

import numpy as np
from torch import nn
from transformers import PreTrainedModel

from sortgate.models.encoder import prepare_for_training
from sortgate.training.loop import batches_by_length, train
from sortgate.training.objectives.clm_mlm import CausalThenMasked
from sortgate.training.objectives.masking import Masker, Tokens
from sortgate.training.objectives.mlm import MaskedLanguageModel
from sortgate.training.objectives.rtd import ReplacedTokenDetection
from sortgate.training.settings import PretrainSettings


def build_objective(
    encoder: PreTrainedModel, settings: PretrainSettings, mask_id: int | None, max_tokens: int
) -> nn.Module:
    masker = Masker(settings.masking, mask_id, encoder.config.vocab_size, settings.seed)
    match settings.objective:
        case "rtd":
            return ReplacedTokenDetection(encoder, masker, max_tokens)
        case "clm_mlm":
            return CausalThenMasked(encoder, masker, settings.causal_share)
        case _:
            return MaskedLanguageModel(encoder, masker)


def pretrain(
    encoder: PreTrainedModel, corpus: Sequence[Tokens], settings: PretrainSettings, mask_id: int | None
) -> list[float]:
    """Returns each epoch's mean loss."""
    max_tokens = max(len(tokens.ids) for tokens in corpus)
    prepare_for_training(encoder, settings.dropout, max_tokens)
    rng = np.random.default_rng(settings.seed)
    epochs = [
        batches_by_length(corpus, lambda t: len(t.ids), settings.batch_size, rng)
        for _ in range(settings.epochs)
    ]
    return list(train(build_objective(encoder, settings, mask_id, max_tokens), epochs, settings))
