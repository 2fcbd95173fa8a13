"""A linear model on TF-IDF of hashed words, word pairs and runs of characters.

N-grams are kept as 64-bit hashes in a sorted table, so a bundle holds no text and features do not
share buckets. An n-gram that training never saw still counts in the norm: an unfamiliar document gets
small logits, which is one of the two signs that the out-of-distribution guard looks for.

Many documents are counted at once, end to end in one array. Each one's sums still run in its own order.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sortgate.runtime.index import Index
from sortgate.text import Document, Hashes, hash_ngrams, hash_strings, words

_STEM_LETTERS = 6
_HALF_WEIGHT_WORDS = 16
_PASSAGE_WORDS, _STRIDE_WORDS, _LEAST_WORDS = 160, 4, 16
_KNOWN_BLOCKS = (1, 4, 0)  # Of `count_ngrams`: the pairs, the runs and the words.


class Block(NamedTuple):
    """One kind of n-gram: each document's distinct ones. Its vector is scaled to length one."""

    owners: NDArray
    hashes: Hashes
    frequencies: NDArray[np.float32]


class LexicalScores(NamedTuple):
    lexical: NDArray[np.float64]
    """[document, class of any head]"""
    known_pairs: NDArray[np.float64]
    """The share of each document's word pairs that training had."""
    known_runs: NDArray[np.float64]
    """The same for its runs of characters."""
    known_words: NDArray[np.float64]


def count_ngrams(documents: Sequence[Document], opening_words: int, characters: int = 0) -> list[Block]:
    """Count the words and pairs of the whole text, then of its opening, then runs of characters.

    In the opening a word counts the more the earlier it comes, and by its first letters alone: a class
    with ten examples cannot afford to learn "distribution" and "distributor" apart.
    """
    texts = [f"{document.title} {document.text}" for document in documents]
    split = list(map(words, texts))
    stems = [[word[:_STEM_LETTERS] for word in own[:opening_words]] for own in split]
    whole, opening = (hash_strings(chain.from_iterable(side)) for side in (split, stems))
    blocks = [_count(whole, split, [size], salt=0) for size in (1, 2)]
    blocks += [_count(opening, stems, [size], salt=1, by_earliness=True) for size in (1, 2)]
    if characters:  # Of the text as it is, so punctuation, emoji and scripts without spaces count too.
        heads = [f" {' '.join(text[:characters].casefold().split())} " for text in texts]
        codes = np.frombuffer("".join(heads).encode("utf-32-le"), np.uint32).astype(np.uint64)
        blocks.append(_count(codes, heads, [2, 3, 4, 5], salt=2))
    return blocks


def _count(
    items: Hashes, documents: Sequence[Sequence], sizes: list[int], salt: int, by_earliness: bool = False
) -> Block:
    lengths = np.array(list(map(len, documents)), int)
    owner = np.arange(len(lengths)).repeat(lengths)
    within = [np.flatnonzero(owner[: max(len(owner) - size + 1, 0)] == owner[size - 1 :]) for size in sizes]
    hashes = np.concatenate([hash_ngrams(items, n, salt)[own] for n, own in zip(sizes, within, strict=True)])
    starts, bits = np.concatenate(within), max(len(lengths).bit_length(), 1)
    keys = owner[starts].astype(np.uint64) << np.uint64(64 - bits) | hashes >> np.uint64(bits)

    order = keys.argsort(kind="stable" if by_earliness else None)
    keys = keys[order]
    firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))[: len(keys)]
    if by_earliness:
        positions = (starts - (lengths.cumsum() - lengths)[owner[starts]])[order]
        frequencies = np.add.reduceat(1 / (1 + positions / _HALF_WEIGHT_WORDS), firsts).astype(np.float32)
    else:
        frequencies = 1 + np.log(np.diff(firsts, append=len(keys)), dtype=np.float32)
    return Block(owner[starts[order[firsts]]], hashes[order[firsts]], frequencies)


def tf_idf(block: Block, index: Index, idf: NDArray) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return each n-gram's position in the table, and its value. `idf` ends with that of unseen ones."""
    found = index.find(block.hashes)
    values = block.frequencies.astype(float) * idf[found]
    return found, values / np.sqrt(np.bincount(block.owners, np.square(values)))[block.owners]


def known_share(owners: NDArray, frequencies: NDArray, known: NDArray, documents: int) -> NDArray[np.float64]:
    """Return the share of each document's n-grams that are known, or 1 if it has none."""
    seen = np.bincount(owners, frequencies * known, documents)
    total = np.bincount(owners, frequencies, documents)
    return np.divide(seen, total, out=np.ones(documents), where=total > 0)


def known_shares(known_in: Callable[[int], NDArray], blocks: int, documents: int) -> list[NDArray]:
    """Return the shares that `LexicalScores` holds, from a function of a block's number."""
    return [known_in(block) if block < blocks else np.ones(documents) for block in _KNOWN_BLOCKS]


class LexicalModel:
    def __init__(self, arrays: Mapping[str, NDArray]) -> None:
        """`weights` are floats, or bytes with one of `scales` for each row."""
        self.index, self.idf = Index(arrays["table"]), arrays["idf"]
        self._arrays, self._weights = arrays, arrays["weights"]
        self._scales = arrays.get("scales", np.ones(len(self._weights), np.float32))

    def read(self, documents: Sequence[Document]) -> LexicalScores:
        settings = int(self._arrays["opening_words"]), int(self._arrays.get("characters", 0))
        blocks, count = count_ngrams(documents, *settings), len(documents)
        positions, values = zip(*(tf_idf(block, self.index, self.idf) for block in blocks), strict=True)

        def known_in(number: int) -> NDArray[np.float64]:
            owners, _, frequencies = blocks[number]
            return known_share(owners, frequencies, positions[number] != self.index.missing, count)

        owners, rows = np.concatenate([block.owners for block in blocks]), np.concatenate(positions)
        known = np.flatnonzero(rows != self.index.missing)
        known = known[owners[known].argsort(kind="stable")]
        rows = rows[known]
        scaled = (np.concatenate(values)[known] * self._scales[rows]).astype(np.float32)
        logits = np.tile(self._arrays["bias"].astype(float), (count, 1))
        for own, (start, end) in zip(
            logits, pairwise(owners[known].searchsorted(range(count + 1))), strict=True
        ):
            weights = self._weights.take(rows[start:end], axis=0).astype(np.float32, copy=False)
            own += np.einsum("f,fc->c", scaled[start:end], weights)
        return LexicalScores(logits, *known_shares(known_in, len(blocks), count))

    def pulls(self, positions: NDArray, types: int) -> NDArray:
        """Return [n-gram, type]: its weights times its IDF, or zero if it is not in the table."""
        factors = (
            self._scales.take(positions, mode="clip")
            * self.idf[positions]
            * (positions != self.index.missing)
        )
        return self._weights.take(positions, axis=0, mode="clip")[:, :types] * factors[:, None]

    def passage_leads(self, document: Document, types: int, answer: int) -> NDArray | None:
        """Return each type's greatest lead over `answer` in any passage, or None for a short text.

        A passage starts at every fourth word, and is read as a document of its own, opening and all.
        """
        all_words = words(f"{document.title} {document.text}")
        if len(all_words) < 2 * _LEAST_WORDS:
            return None
        starts, steps = (len(all_words) - _LEAST_WORDS) // _STRIDE_WORDS + 1, _PASSAGE_WORDS // _STRIDE_WORDS
        earliness = 1 / (1 + (np.arange(steps) + 0.375) * _STRIDE_WORDS / _HALF_WEIGHT_WORDS)
        logits = np.tile(self._arrays["bias"][:types].astype(float), (starts, 1))

        def over_passages(values: NDArray, weights: NDArray) -> NDArray:
            padded = np.zeros(((starts + steps - 1) * _STRIDE_WORDS, values.shape[1]), values.dtype)
            padded[: len(values)] = values
            strides = padded.reshape(-1, _STRIDE_WORDS, values.shape[1]).sum(axis=1)
            return np.einsum("scw,w->sc", sliding_window_view(strides, steps, axis=0), weights)

        stems = (word[:_STEM_LETTERS] for word in all_words)
        for salt, (tokens, weights) in enumerate([(all_words, np.ones(steps)), (stems, earliness)]):
            hashes = hash_strings(tokens)
            for size in (1, 2):
                found = self.index.find(hash_ngrams(hashes, size, salt))
                norms = np.sqrt(over_passages(self.idf[found, None] ** 2, weights**2))
                logits += over_passages(self.pulls(found, types), weights) / norms
        return (logits - logits[:, [answer]]).max(axis=0)
