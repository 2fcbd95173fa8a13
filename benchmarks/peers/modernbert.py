"""Documents, beside ModernBERT-base in fp32 over every window, as Mailroom-ML serves it.

The peer would take hours on the whole split. So it is timed on real windows from the shortest to the longest,
and a quadratic through those times gives every other window's. Its tokenising is not counted.
"""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from platformdirs import user_cache_path
from transformers import AutoModel, AutoTokenizer

import sortgate
from benchmarks.peers.timing import Line, apart, in_turn, seconds
from sortgate.data.rows import read_split
from sortgate.task import Paths
from sortgate.train.classify.network import Classifier
from sortgate.train.export import export_graph

MODEL = {"pretrained_model_name_or_path": "answerdotai/ModernBERT-base"}
MODEL["revision"] = "8949b909ec900327062f0ebf497f51aef5e6f0c8"
WINDOW, OVERLAP, SHORT = 8192, 512, 256
TIMED_LENGTHS = (128, 512, 1024, 2048, 4096, WINDOW)
SHORT_DOCUMENTS = 21
WORKSPACE = "mailroom"


def export(path: Path) -> None:
    """The head is untrained, which costs the same."""
    heads = {"type": dict.fromkeys("abcde", 1)}
    export_graph(Classifier(AutoModel.from_pretrained(**MODEL), heads), heads, path)


def measure(mailroom: Path | None) -> Iterator[Line]:
    name, root = ("mailroom", mailroom) if mailroom else ("licenses", Path())
    texts = [row.text for row in read_split(root / Paths(name).dataset, "test", all_rows=True)]
    gate, tokenizer = sortgate.load(root / Paths(name).bundle), AutoTokenizer.from_pretrained(**MODEL)
    if not (path := user_cache_path("sortgate") / f"peer-{MODEL['revision']}.onnx").exists():
        apart(export, path)
    session = onnxruntime.InferenceSession(path)

    def peer(ids: list[int]) -> float:
        return seconds(partial(session.run, None, {"input_ids": np.array([ids])}))

    encoded = tokenizer(texts, verbose=False)["input_ids"]
    starts = [range(0, max(len(ids) - OVERLAP, 1), WINDOW - OVERLAP) for ids in encoded]
    windows = [ids[start : start + WINDOW] for ids, own in zip(encoded, starts, strict=True) for start in own]
    peer(windows[0][:SHORT])
    timed = [min(windows, key=lambda ids: abs(len(ids) - length)) for length in TIMED_LENGTHS]
    times = np.array([peer(ids) for ids in timed])
    cost = np.polyfit([len(ids) for ids in timed], times, 2, w=1 / times)
    theirs = np.polyval(cost, [len(ids) for ids in windows]).sum()
    [ours] = in_turn(partial(gate.predict, texts), rounds=3)
    yield Line(f"{name}: documents a second, of {len(texts)}", len(texts) / ours, len(texts) / theirs)

    short = [ids[:SHORT] for ids in encoded if len(ids) >= SHORT]
    short = [short[i] for i in np.random.default_rng(0).permutation(len(short))]
    cut = tokenizer.batch_decode(short, skip_special_tokens=True)
    theirs = 1000 * statistics.median(map(peer, short[:SHORT_DOCUMENTS]))
    read = [text for text, decision in zip(cut, gate.predict(cut), strict=True) if decision.read]
    for which, sample in (("any", cut), ("one that the encoder reads", read)):
        if taken := [seconds(partial(gate.predict, [text])) for text in sample[:SHORT_DOCUMENTS]]:
            work = f"{name}: median ms for a document of {SHORT} tokens, {which}"
            yield Line(work, 1000 * statistics.median(taken), theirs, inverse=True)
