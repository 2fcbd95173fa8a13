"""Licence types from a frozen sentence embedding and logistic regression.

The embedding is all-MiniLM-L6-v2 as its card gives it: six layers, 256 tokens, mean pooling, unit length.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, PreTrainedTokenizerFast

from benchmarks.peers.quality import compared
from sortgate.data.rows import Row, read_split
from sortgate.task import load_tasks
from sortgate.train import loop
from sortgate.train.settings import LoopSettings

TOKENS, C_VALUES = 256, (1, 3, 10, 30, 100, 300)


def measure() -> Iterator[str]:
    task = load_tasks()["licenses"]
    encoder = AutoModel.from_pretrained(task.paths.encoder)
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(task.paths.tokenizer))

    @cache
    def embed(text: str) -> NDArray:
        ids = tokenizer(text, truncation=True, max_length=TOKENS, return_tensors="pt")["input_ids"]
        with torch.no_grad(), loop.autocast(LoopSettings()):
            pooled = encoder(ids).last_hidden_state[0].float().mean(0)
        return (pooled / pooled.norm()).numpy()

    def table(rows: Sequence[Row]) -> tuple[NDArray, NDArray]:
        return np.stack([embed(row.text) for row in rows]), np.array([row.label for row in rows])

    train, validation = (table(read_split(task.paths.dataset, split)) for split in ("train", "validation"))
    fits = (LogisticRegression(C=c, max_iter=1000).fit(*train) for c in C_VALUES)
    best = max(fits, key=lambda fit: fit.score(*validation))

    def peer(rows: Sequence[Row]) -> tuple[NDArray, NDArray]:
        vectors, labels = table(rows)
        return best.predict_proba(vectors).max(axis=1), best.predict(vectors) == labels

    yield from compared(task, "the linear model", "a frozen embedding", peer)
