"""Fit the feature CRF with CRFsuite, choose its regularisation on validation, and keep it as arrays."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pycrfsuite
from numpy.typing import NDArray

from sortgate.data.rows import Row
from sortgate.progress import progress
from sortgate.runtime.tag import Labels, split_all, tag_count
from sortgate.runtime.tag.lexical import features
from sortgate.text import split_words
from sortgate.train.tag.settings import TaggerBaselineSettings, TaggerInputSettings
from sortgate.train.tag.targets import to_tags

Example = tuple[list[list[str]], list[str]]
"""Each word's features, and its tag, as the strings that CRFsuite takes."""


def fit(
    train: Sequence[Row],
    validation: Sequence[Row],
    labels: Labels,
    settings: TaggerBaselineSettings,
    inputs: TaggerInputSettings,
) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """Return the CRF's arrays. It reads strings of any length, so the limit in `inputs` does not apply."""
    trainer, held_out = pycrfsuite.Trainer(verbose=False), [_example(row, labels) for row in validation]
    for row in train:
        trainer.append(*_example(row, labels))

    fits = []
    with tempfile.TemporaryDirectory() as scratch:
        path = str(Path(scratch, "crf"))
        for l2 in progress(settings.l2_values, "feature CRFs", "fit"):
            options = {"c2": l2, "max_iterations": settings.max_iterations}
            trainer.set_params(options | {"feature.possible_transitions": True})
            trainer.train(path)
            tagger = pycrfsuite.Tagger()
            with tagger.open(path):
                fits.append((sum(tagger.tag(words) == tags for words, tags in held_out), tagger.info()))
    _, best = max(fits, key=lambda fit: fit[0])

    tags = tag_count(labels)
    table = np.unique(np.array([0, *map(int, best.attributes)], np.uint64))
    weights, transitions = (
        np.zeros((len(table), tags), np.float32),
        np.zeros((tags + 1, tags + 1), np.float32),
    )
    for (feature, tag), weight in best.state_features.items():
        weights[table.searchsorted(np.uint64(feature)), int(tag)] = weight
    for (before, after), weight in best.transitions.items():
        transitions[int(before), int(after)] = weight
    return {"table": table, "weights": weights, "transitions": transitions}, {}


def _example(row: Row, labels: Labels) -> Example:
    words = split_words(row.text)
    return features(split_all([row.text])).T.astype(str).tolist(), list(map(str, to_tags(row, words, labels)))
