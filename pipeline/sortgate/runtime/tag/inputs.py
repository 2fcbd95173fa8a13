"""What the encoder reads of a string: each word's tokens, and the shape of the word behind each token."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.tag.labels import SHAPES, Word, shape, split_words
from sortgate.runtime.text import INVISIBLE
from sortgate.runtime.tokenizer import FrozenTokenizer

SHAPE_IDS = 1 + 3 * SHAPES
"""0 for special tokens, then each shape after a space, after no space, and within a word."""

_MAX_CHARACTERS_PER_TOKEN = 100


@dataclass(frozen=True)
class Encoded:
    text: str
    words: list[Word]
    ids: list[int]
    shape_ids: list[int]
    firsts: list[int]
    """For each word, the position of its first token, at which it is tagged."""


def unreadable(text: str, max_tokens: int) -> str | None:
    """The reason, where it is plain without tokenising."""
    if len(text) > max_tokens * _MAX_CHARACTERS_PER_TOKEN:
        return "oversized"
    return None if text[:1].isalnum() or INVISIBLE.sub("", text).strip() else "empty"


def surely_fits(texts: Sequence[str], words: NDArray, tokenizer: FrozenTokenizer, max_tokens: int) -> NDArray:
    """In ASCII, a token takes at least one character, or else the space that is put before each word."""
    characters = np.array([len(text) if text.isascii() else max_tokens for text in texts])
    return characters + words + len(tokenizer.opening + tokenizer.closing) <= max_tokens


def encode(texts: Sequence[str], tokenizer: FrozenTokenizer, max_tokens: int) -> list[Encoded | str]:
    """Or, for a text that cannot be read whole, the reason."""
    split = [unreadable(text, max_tokens) or split_words(text) for text in texts]
    distinct = list({word.text for words in split if isinstance(words, list) for word in words} | {"?"})
    found = dict(zip(distinct, tokenizer.encode([f" {word}" for word in distinct]), strict=True))
    # A tokenizer may strip a word to nothing.
    pieces = {word: (tokens or found["?"], 1 + 3 * shape(word)) for word, tokens in found.items()}

    def assemble(text: str, words: list[Word]) -> Encoded | str:
        ids, shape_ids, firsts = [*tokenizer.opening], [0] * len(tokenizer.opening), []
        for word, _, _, attached in words:
            tokens, base = pieces[word]
            firsts.append(len(ids))
            ids += tokens
            shape_ids.append(base + attached)
            if len(tokens) > 1:
                shape_ids += [base + 2] * (len(tokens) - 1)
        if len(ids) + len(tokenizer.closing) > max_tokens:
            return "oversized"
        return Encoded(text, words, ids + tokenizer.closing, shape_ids + [0] * len(tokenizer.closing), firsts)

    return [
        words if isinstance(words, str) else assemble(text, words)
        for text, words in zip(texts, split, strict=True)
    ]
