"""Pre-train an encoder in place, with the objective that the params name."""

from transformers import PreTrainedModel

from sortgate.train.batches import Feed
from sortgate.train.encoder import prepare_for_training
from sortgate.train.loop import Course
from sortgate.train.masking import Masker
from sortgate.train.objectives import CausalThenMasked, MaskedLanguageModel, Objective, ReplacedTokenDetection
from sortgate.train.settings import PretrainSettings


def pretraining(
    encoder: PreTrainedModel, feed: Feed, settings: PretrainSettings, mask_id: int | None, max_tokens: int
) -> Course:
    prepare_for_training(encoder, settings.dropout, max_tokens, settings.gradient_checkpointing)
    return Course(build_objective(encoder, settings, mask_id, max_tokens), feed, settings)


def build_objective(
    encoder: PreTrainedModel, settings: PretrainSettings, mask_id: int | None, max_tokens: int
) -> Objective:
    masker = Masker(settings.masking, mask_id, encoder.config.vocab_size)
    match settings.objective:
        case "rtd":
            return ReplacedTokenDetection(encoder, masker, max_tokens)
        case "clm_mlm":
            return CausalThenMasked(encoder, masker, settings.causal_share)
        case _:
            return MaskedLanguageModel(encoder, masker)
