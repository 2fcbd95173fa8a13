"""What the encoder reads of a string: each word's tokens, and the shape of the word behind each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.tag import SHAPES, split_all
from sortgate.text import INVISIBLE

SHAPE_IDS = 1 + 3 * SHAPES
"""0 for special tokens, then each shape after a space, after no space, and within a word."""

_MAX_CHARACTERS_PER_TOKEN = 100


@dataclass(frozen=True)
class Encoded:
    text: str
    ids: list[int]
    shape_ids: list[int]
    firsts: list[int]
    """For each word, the position of its first token, at which it is tagged."""


def unreadable(text: str, max_tokens: int) -> str | None:
    """Return why a text cannot be read, if that is plain without tokenising it."""
    if len(text) > max_tokens * _MAX_CHARACTERS_PER_TOKEN:
        return "oversized"
    return None if text[:1].isalnum() or INVISIBLE.sub("", text).strip() else "empty"


def surely_fits(texts: Sequence[str], words: NDArray, tokenizer: FrozenTokenizer, max_tokens: int) -> NDArray:
    """Return which texts fit. In ASCII, a token takes a character, or the space before a word."""
    characters = np.array([len(text) if text.isascii() else max_tokens for text in texts])
    return characters + words + len(tokenizer.opening + tokenizer.closing) <= max_tokens


def encode(texts: Sequence[str], tokenizer: FrozenTokenizer, max_tokens: int) -> list[Encoded | str]:
    """Encode each text, or give the reason why it cannot be read whole."""
    faults = [unreadable(text, max_tokens) for text in texts]
    words = split_all(["" if fault else text for text, fault in zip(texts, faults, strict=True)])
    *found, unknown = tokenizer.encode([f" {word}" for word in (*words.spellings, "?")])
    pieces = [found[code] or unknown for code in words.codes.tolist()]  # A word may be stripped to nothing.
    sizes = np.fromiter(map(len, pieces), int, len(pieces))
    firsts = np.append(0, sizes.cumsum())

    bases = 1 + 3 * words.shapes[words.codes]
    shapes = (bases + 2).repeat(sizes)
    shapes[firsts[:-1]] = bases + words.attached
    ids, shape_ids = list(chain.from_iterable(pieces)), shapes.tolist()
    opening, closing = tokenizer.opening, tokenizer.closing

    def assemble(text: str, first_word: int, end_word: int) -> Encoded | str:
        start, end = firsts[first_word], firsts[end_word]
        if len(opening) + end - start + len(closing) > max_tokens:
            return "oversized"
        return Encoded(
            text,
            opening + ids[start:end] + closing,
            [0] * len(opening) + shape_ids[start:end] + [0] * len(closing),
            (firsts[first_word:end_word] + (len(opening) - start)).tolist(),
        )

    bounds = pairwise([0, *words.counts.cumsum().tolist()])
    return [fault or assemble(text, *own) for text, fault, own in zip(texts, faults, bounds, strict=True)]
