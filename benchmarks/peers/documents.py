"""Documents, beside scikit-learn's TF-IDF on words and pairs with a linear SVM. Each has one thread.

The peer is trained on the same rows, and predicts the type alone. Both decide the whole test split.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import sortgate
from benchmarks.peers.timing import Line, in_turn, one_thread
from sortgate.data.rows import read_split
from sortgate.runtime.files import visible_files
from sortgate.task import Paths

WORKSPACE = "mailroom"
TARGET_MB = 30


def measure(workspace: Path | None) -> Iterator[Line]:
    one_thread()
    name, root = ("mailroom", workspace) if workspace else ("licenses", Path())
    train, test = (read_split(root / Paths(name).dataset, split) for split in ("train", "test"))
    peer = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2), LinearSVC())
    peer.fit([row.text for row in train], [row.label for row in train])
    gate, texts = sortgate.load(bundle := root / Paths(name).bundle), [row.text for row in test]
    ours, theirs = in_turn(
        lambda: gate.predict(texts), lambda: peer.predict(texts), rounds=5, clock=time.process_time
    )
    yield Line(f"{name}: documents a CPU second", len(texts) / ours, len(texts) / theirs)
    size = sum(file.stat().st_size for file in visible_files(bundle).values())
    yield Line(f"{name}: the bundle's MB, beside the target", size / 1e6, TARGET_MB)
