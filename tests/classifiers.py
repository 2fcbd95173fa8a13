"""A tiny classifier's tokenizer, params and fine-tuning, on the rows of `bundles`."""

from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from bundles import make_rows
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.train.classify.dataset import label_set
from sortgate.train.classify.network import ClassifierTrainer
from sortgate.train.classify.settings import ClassifierParams
from sortgate.train.kinds import Curve, TrainingData
from sortgate.train.settings import TokenizerSettings
from sortgate.train.tokenizer import train_tokenizer
from toy import MAX_TOKENS, finetune

TRAIN, VALIDATION = make_rows(96, seed=1), make_rows(40, seed=2)
HEADS = label_set(TRAIN)


def make_tokenizer(folder: Path, **settings: Any) -> FrozenTokenizer:
    train_tokenizer([row.text for row in TRAIN], TokenizerSettings(**settings), folder)
    return FrozenTokenizer(folder / "tokenizer.json")


def make_params(**finetune: Any) -> ClassifierParams:
    quick = {"epochs": 4, "learning_rate": 5e-3, "head_learning_rate": 1e-2, "precision": "fp32"}
    return ClassifierParams.model_validate(
        {
            "kind": "classify",
            "sources": {"main": {"path": "rows.csv"}},
            "dataset": {"columns": {"label": "label"}},
            "encoder": {"layers": 1, "width": 32},
            "inputs": {"window_tokens": MAX_TOKENS, "overlap_tokens": 4},
            "finetune": quick | finetune,
        }
    )


def fit(
    encoder: PreTrainedModel, tokenizer: FrozenTokenizer, **settings: Any
) -> tuple[ClassifierTrainer, Curve]:
    params = make_params(**settings)
    trainer = ClassifierTrainer(
        encoder, TrainingData(HEADS, tokenizer, TRAIN, VALIDATION), params.inputs, params.finetune
    )
    return trainer, finetune(trainer, params.finetune)
