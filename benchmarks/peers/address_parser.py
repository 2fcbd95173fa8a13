"""`usaddress`, trained again on the train split: the model that it ships has seen every test row.

It keeps its own features, tags, tokens and settings. Its tags become spans by the rule that made the truth.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycrfsuite
from numpy.typing import NDArray
from usaddress import tokens2features

from benchmarks.peers.quality import compared
from sortgate.data.rows import Row, read_split
from sortgate.examples.addresses.archives import read_labelled, to_row
from sortgate.task import load_tasks

SETTINGS = {"c1": 0.1, "c2": 0.01}  # Those of parserator, which trains it.


def measure() -> Iterator[str]:
    task = load_tasks()["addresses"]
    tagged = {to_row("", address).text: address for address in read_labelled(task.sources["usaddress"])}
    trainer, tagger = pycrfsuite.Trainer(params=SETTINGS, verbose=False), pycrfsuite.Tagger()
    for row in read_split(task.paths.dataset, "train"):
        tags, tokens = zip(*tagged[row.text], strict=True)
        trainer.append(tokens2features(tokens), tags)

    def judge(row: Row) -> tuple[float, bool]:
        tokens = [token for _, token in tagged[row.text]]
        tags = tagger.tag(tokens2features(tokens))
        return tagger.probability(tags), to_row("", list(zip(tags, tokens, strict=True))).spans == row.spans

    def peer(rows: Sequence[Row]) -> tuple[NDArray, NDArray]:
        confidence, right = zip(*map(judge, rows), strict=True)
        return np.array(confidence), np.array(right)

    with TemporaryDirectory() as scratch:
        trainer.train(path := str(Path(scratch, "crf")))
        with tagger.open(path):
            yield from compared(task, "the feature CRF", "usaddress, trained on the same rows", peer)
