"""A linear model on TF-IDF of hashed words and word pairs. It reads the whole document.

N-grams are kept as 64-bit hashes in a sorted table, so a bundle holds no text and features do not
share buckets. An n-gram that training never saw still counts in the norm: an unfamiliar document gets
small logits, which is one of the two signs that the out-of-distribution guard looks for.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.records import Document
from sortgate.runtime.text import Hashes, hash_ngrams, hash_strings, words

Block = tuple[Hashes, NDArray[np.float32]]
"""Distinct n-grams and their term frequencies. Each block's vector is scaled to length one."""

_STEM_LETTERS = 6
_HALF_WEIGHT_WORDS = 16


def count_ngrams(document: Document, opening_words: int) -> list[Block]:
    """Words and pairs of the whole text, then of its opening, where documents name themselves.

    In the opening a word counts the more the earlier it comes, and by its first letters alone: a class
    with ten examples cannot afford to learn "distribution" and "distributor" apart.
    """
    all_words = words(f"{document.title} {document.text}")
    whole, opening = (
        hash_strings(all_words),
        hash_strings(w[:_STEM_LETTERS] for w in all_words[:opening_words]),
    )
    blocks = []
    for size in (1, 2):
        hashes, counts = np.unique(hash_ngrams(whole, size), return_counts=True)
        blocks.append((hashes, 1 + np.log(counts, dtype=np.float32)))
    for size in (1, 2):
        hashes, index = np.unique(hash_ngrams(opening, size, salt=1), return_inverse=True)
        earliness = 1 / (1 + np.arange(len(index)) / _HALF_WEIGHT_WORDS)
        blocks.append((hashes, np.bincount(index, earliness).astype(np.float32)))
    return blocks


def tf_idf(blocks: list[Block], table: Hashes, idf: NDArray) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Positions in the table, and their values. `idf` ends with one more entry, for unseen n-grams."""
    positions, values = [], []
    for hashes, frequencies in blocks:
        found, known = look_up(hashes, table)
        weights = frequencies.astype(float) * idf[np.where(known, found, -1)]
        positions.append(found[known])
        values.append(weights[known] / (np.sqrt(np.square(weights).sum()) or 1))
    return np.concatenate(positions), np.concatenate(values)


def read_lexically(document: Document, model: Mapping[str, NDArray]) -> tuple[NDArray[np.float64], float]:
    """The logits of every head, end to end; and the share of the text's word pairs that training had."""
    blocks = count_ngrams(document, int(model["opening_words"]))
    positions, values = tf_idf(blocks, model["table"], model["idf"])
    pairs, frequencies = blocks[1]
    _, known = look_up(pairs, model["table"])
    logits = np.einsum("f,fc->c", values, model["weights"][positions]) + model["bias"]
    return logits, float(np.average(known, weights=frequencies)) if len(pairs) else 1.0


def look_up(hashes: Hashes, table: Hashes) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each one's position in the table, and whether it is there at all."""
    found = table.searchsorted(hashes)
    return found, table.take(found, mode="clip") == hashes
