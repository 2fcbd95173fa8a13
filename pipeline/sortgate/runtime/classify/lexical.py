"""A linear model on TF-IDF of hashed words, word pairs and runs of characters.

N-grams are kept as 64-bit hashes in a sorted table, so a bundle holds no text and features do not
share buckets. An n-gram that training never saw still counts in the norm: an unfamiliar document gets
small logits, which is one of the two signs that the out-of-distribution guard looks for.
"""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sortgate.runtime.records import Document
from sortgate.runtime.text import Hashes, hash_ngrams, hash_strings, words

Block = tuple[Hashes, NDArray[np.float32]]
"""Distinct n-grams and their term frequencies. Each block's vector is scaled to length one."""

_STEM_LETTERS = 6
_HALF_WEIGHT_WORDS = 16
_PASSAGE_WORDS, _STRIDE_WORDS, _LEAST_WORDS = 160, 4, 16


def count_ngrams(document: Document, opening_words: int, characters: int = 0) -> list[Block]:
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
    if characters:  # Of the text as it is, so punctuation, emoji and scripts without spaces count too.
        text = " ".join(f"{document.title} {document.text}"[:characters].casefold().split())
        codes = np.frombuffer(f" {text} ".encode("utf-32-le"), np.uint32).astype(np.uint64)
        runs = np.concatenate([hash_ngrams(codes, size, salt=2) for size in (2, 3, 4, 5)])
        hashes, counts = np.unique(runs, return_counts=True)
        blocks.append((hashes, 1 + np.log(counts, dtype=np.float32)))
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
    blocks = count_ngrams(document, int(model["opening_words"]), int(model.get("characters", 0)))
    positions, values = tf_idf(blocks, model["table"], model["idf"])
    pairs, frequencies = blocks[1]
    _, known = look_up(pairs, model["table"])
    logits = np.einsum("f,fc->c", values, model["weights"][positions]) + model["bias"]
    return logits, float(np.average(known, weights=frequencies)) if len(pairs) else 1.0


def passage_leads(
    document: Document, model: Mapping[str, NDArray], types: int, answer: int
) -> NDArray | None:
    """For each type, its greatest lead over `answer` in any passage. None for a text of one passage.

    A passage starts at every fourth word, and is read as a document of its own, opening and all.
    """
    all_words = words(f"{document.title} {document.text}")
    if len(all_words) < 2 * _LEAST_WORDS:
        return None
    starts, steps = (len(all_words) - _LEAST_WORDS) // _STRIDE_WORDS + 1, _PASSAGE_WORDS // _STRIDE_WORDS
    earliness = 1 / (1 + (np.arange(steps) + 0.375) * _STRIDE_WORDS / _HALF_WEIGHT_WORDS)
    logits = np.tile(model["bias"][:types].astype(float), (starts, 1))

    def over_passages(values: NDArray, weights: NDArray) -> NDArray:
        padded = np.pad(values, [(0, (starts + steps - 1) * _STRIDE_WORDS - len(values)), (0, 0)])
        strides = padded.reshape(-1, _STRIDE_WORDS, values.shape[1]).sum(axis=1)
        return np.einsum("scw,w->sc", sliding_window_view(strides, steps, axis=0), weights)

    stems = (word[:_STEM_LETTERS] for word in all_words)
    for salt, (tokens, weights) in enumerate([(all_words, np.ones(steps)), (stems, earliness)]):
        hashes = hash_strings(tokens)
        for size in (1, 2):
            found, known = look_up(hash_ngrams(hashes, size, salt), model["table"])
            idf = model["idf"][np.where(known, found, -1), None]
            pulls = model["weights"][found * known, :types] * idf * known[:, None]
            logits += over_passages(pulls, weights) / np.sqrt(over_passages(idf**2, weights**2))
    return (logits - logits[:, [answer]]).max(axis=0)


def look_up(hashes: Hashes, table: Hashes) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each one's position in the table, and whether it is there at all."""
    found = table.searchsorted(hashes)
    return found, table.take(found, mode="clip") == hashes
