"""Licence notices, beside a `transformers` pipeline on the same fine-tuned encoder."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerFast, pipeline

import sortgate
from benchmarks.peers.timing import Line, in_turn
from sortgate.data.rows import read_split
from sortgate.runtime.bundle import open_bundle
from sortgate.task import load_tasks
from sortgate.train.loop import Tokens
from sortgate.train.objectives import encoder_flops

TEXTS, SIDE = 300, 2048


def measure() -> Iterator[Line]:
    task = load_tasks()["licenses"]
    rows = read_split(task.paths.dataset, "test")
    rows = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))[:TEXTS]]
    texts, window = [row.text for row in rows], task.params.inputs.window_tokens
    model = AutoModelForSequenceClassification.from_pretrained(task.paths.finetune)
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(task.paths.tokenizer), pad_token="[PAD]")
    peer = partial(
        pipeline("text-classification", model, tokenizer=tokenizer, device="cpu"), texts, truncation=True
    )
    longest = model.config.max_position_embeddings

    ours = partial(sortgate.load(task.paths.bundle).predict, texts)
    taken = in_turn(ours, partial(peer, max_length=window), partial(peer, max_length=longest), rounds=3)
    for tokens, theirs in zip((window, longest), taken[1:], strict=True):
        yield Line(
            f"licence notices a second; the pipeline reads {tokens} tokens", TEXTS / taken[0], TEXTS / theirs
        )

    served = open_bundle(task.paths.bundle).model
    sequences = served.sequences([row.document for row in rows])
    forward = encoder_flops(model.base_model, [Tokens(s["input_ids"], []) for s in sequences]) / 3
    square = np.ones((SIDE, SIDE), np.float32)
    [graph], [product] = (
        in_turn(partial(served.graph.run, sequences), rounds=3),
        in_turn(lambda: square @ square, rounds=9),
    )
    yield Line(
        "GFLOP/s of the encoder, beside numpy's matrix product",
        forward / graph / 1e9,
        2 * SIDE**3 / product / 1e9,
    )
