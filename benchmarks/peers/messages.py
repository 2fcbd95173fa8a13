"""Short messages, beside frozen all-MiniLM-L6-v2 in ONNX Runtime with logistic regression. One thread each.

The peer runs the published fp32 graph as sentence-transformers would: batches of 32, sorted by length. Both
decide the certification and test splits.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

import sortgate
from benchmarks.peers.timing import Line, in_turn, one_thread
from sortgate.data.rows import read_split
from sortgate.task import load_tasks

WORKSPACE = "banking77"
MODEL = {"repo_id": "Xenova/all-MiniLM-L6-v2", "revision": "751bff37182d3f1213fa05d7196b954e230abad9"}
BATCH, TOKENS = 32, 256
TRAINING_ROWS = 2000  # More would not change the peer's speed.


def embedder() -> Callable[[Sequence[str]], NDArray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(filename="onnx/model.onnx", **MODEL), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(filename="tokenizer.json", **MODEL))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding()

    def embed(texts: Sequence[str]) -> NDArray:
        order, sums = np.argsort(list(map(len, texts))), []
        for start in range(0, len(texts), BATCH):
            encoded = tokenizer.encode_batch([texts[i] for i in order[start : start + BATCH]])
            ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
            [hidden] = session.run(
                None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            )
            sums.append(np.einsum("btd,bt->bd", hidden, mask.astype(np.float32)))
        vectors = np.vstack(sums)[order.argsort()]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def measure(workspace: Path | None) -> Iterator[Line]:
    if not workspace:
        return
    one_thread()
    embed = embedder()
    [task] = load_tasks(workspace / "params.yaml").values()
    train, *held_out = (
        read_split(workspace / task.paths.dataset, s) for s in ("train", "certification", "test")
    )
    train = train[:: 1 + len(train) // TRAINING_ROWS]
    peer = LogisticRegression(C=20).fit(embed([row.text for row in train]), [row.label for row in train])
    gate, texts = (
        sortgate.load(workspace / task.paths.bundle),
        [row.text for rows in held_out for row in rows],
    )
    ours, theirs = in_turn(
        lambda: gate.predict(texts),
        lambda: peer.predict_proba(embed(texts)),
        rounds=3,
        clock=time.process_time,
    )
    yield Line("Banking77: messages a CPU second", len(texts) / ours, len(texts) / theirs)
