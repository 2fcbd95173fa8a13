"""A linear model on TF-IDF of hashed words and word pairs. It reads the whole document.

N-grams are kept as 64-bit hashes in a sorted table, so a bundle holds no text and features do not
share buckets. An n-gram that training never saw still counts in the norm: an unfamiliar document gets
small logits, which is what the out-of-distribution guard looks for.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.records import Document
from sortgate.runtime.text import Hashes, hash_ngrams, hash_strings, words

Block = tuple[Hashes, NDArray[np.int64], float]
"""Distinct n-grams, their counts, and the length to which the block's vector is scaled."""

_OPENING_LENGTH = 0.5


def count_ngrams(document: Document, opening_words: int) -> list[Block]:
    """Words and pairs, of the whole text and again of its opening, where documents name themselves."""
    hashes = hash_strings(words(f"{document.title} {document.text}"))
    parts = ((hashes, 1.0), (hashes[:opening_words], _OPENING_LENGTH))
    return [
        (*np.unique(hash_ngrams(part, size, salt), return_counts=True), length)
        for salt, (part, length) in enumerate(parts)
        for size in (1, 2)
    ]


def tf_idf(blocks: list[Block], table: Hashes, idf: NDArray) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Positions in the table, and their values. `idf` ends with one more entry, for unseen n-grams."""
    positions, values = [], []
    for hashes, counts, length in blocks:
        found = table.searchsorted(hashes)
        known = table.take(found, mode="clip") == hashes
        weights = (1 + np.log(counts)) * idf[np.where(known, found, -1)]
        positions.append(found[known])
        values.append(weights[known] * length / (np.sqrt(np.square(weights).sum()) or 1))
    return np.concatenate(positions), np.concatenate(values)


def lexical_logits(document: Document, model: Mapping[str, NDArray]) -> NDArray[np.float64]:
    """The logits of every head, end to end."""
    blocks = count_ngrams(document, int(model["opening_words"]))
    positions, values = tf_idf(blocks, model["table"], model["idf"])
    return np.einsum("f,fc->c", values, model["weights"][positions]) + model["bias"]
