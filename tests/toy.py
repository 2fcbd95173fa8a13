"""A toy language, and encoders small enough to learn it in a second.

A sentence picks one of four topics, and draws all its words from that topic's three.
"""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, PreTrainedModel

from sortgate.train.encoder import new_bert
from sortgate.train.loop import (
    NO_WORD,
    Checkpoints,
    Tokens,
    TrainingPlan,
    batches_by_length,
    in_memory,
    train,
)
from sortgate.train.objectives import finetuning, keep_selected, pretraining

OPENING, CLOSING, MASK = 2, 3, 4
TOPICS = [[5, 6, 7], [8, 9, 10], [11, 12, 13], [14, 15, 16]]
VOCABULARY_SIZE = 17
MAX_TOKENS = 32

_ARCHITECTURES = {
    "bert": {"intermediate_size": 64},
    "distilbert": {"hidden_dim": 64},
    "roberta": {"intermediate_size": 64, "max_position_embeddings": MAX_TOKENS + 2},
    "modernbert": {
        "intermediate_size": 64,
        "local_attention": 8,
        "pad_token_id": 0,
        **dict.fromkeys(("bos_token_id", "cls_token_id"), OPENING),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), CLOSING),
    },
}
ARCHITECTURES = list(_ARCHITECTURES)


def sentences(count: int, seed: int = 0) -> list[Tokens]:
    rng = random.Random(seed)
    drawn = (rng.choices(TOPICS[i % len(TOPICS)], k=rng.randint(6, 9)) for i in range(count))
    return [Tokens([OPENING, *ids, CLOSING], [NO_WORD, *range(len(ids)), NO_WORD]) for ids in drawn]


def bert(vocabulary_size: int = VOCABULARY_SIZE, width: int = 32) -> PreTrainedModel:
    """As the pipeline builds one from scratch."""
    torch.manual_seed(0)
    return new_bert(1, width, vocabulary_size, MAX_TOKENS)


def foreign(architecture: str, vocabulary_size: int = VOCABULARY_SIZE, **overrides: int) -> PreTrainedModel:
    """Three layers, with random weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = sizes | {"max_position_embeddings": MAX_TOKENS} | _ARCHITECTURES[architecture] | overrides
    return AutoModel.from_config(AutoConfig.for_model(architecture, vocab_size=vocabulary_size, **config))


def run(plan: TrainingPlan) -> list[float]:
    """Each epoch's loss."""
    with TemporaryDirectory() as scratch:
        return [epoch["train_loss"] for epoch in train(plan, Checkpoints(Path(scratch))).curve]


def pretrain(encoder, corpus, settings):
    rng = np.random.default_rng(settings.seed)
    stream = in_memory([batches_by_length(corpus, settings, rng) for _ in range(settings.epochs)])
    return run(pretraining(encoder, stream, settings, MASK, MAX_TOKENS))


def finetune(trainer, settings):
    with TemporaryDirectory() as scratch:
        checkpoints = Checkpoints(Path(scratch))
        history = train(finetuning(trainer, settings, MASK), checkpoints)
        return keep_selected(trainer, history.curve, checkpoints)
