"""The tags that a row's spans ask for, and the weights of models under which those tags are likeliest."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from sortgate.data.rows import Row
from sortgate.runtime.tag import Labels
from sortgate.runtime.tag.lexical import log_partition, path_score, valid
from sortgate.text import Word


def to_tags(row: Row, words: Sequence[Word], labels: Labels) -> list[int]:
    """Tag each word by the span that holds its first character. A label that training lacks is O."""
    tags, order = [0] * len(words), list(labels)
    for span in (span for span in row.spans or () if span.label in labels):
        inside = [i for i, word in enumerate(words) if span.start <= word.start < span.end]
        for i in inside:
            tags[i] = 2 * order.index(span.label) + (1 if i == inside[0] else 2)
    return tags


def likeliest_scales(emissions: NDArray, transitions: NDArray, truth: Sequence[Sequence[int]]) -> NDArray:
    """Return each model's scale. Takes [model, word, tag], [model, from, to] and each string's tags."""
    tags, counts = np.concatenate(truth), np.array(list(map(len, truth)))

    def loss(scales: NDArray) -> float:
        chain = np.tensordot(scales, emissions, 1), valid(np.tensordot(scales, transitions, 1)), counts
        prior = np.square(scales).sum()  # A weak one, for when every row is right.
        return float(prior + (log_partition(*chain) - path_score(*chain, tags)).sum())

    return minimize(loss, [1 / len(emissions)] * len(emissions), bounds=[(1e-3, 10)] * len(emissions)).x
