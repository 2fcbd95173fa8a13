"""What the encoder reads of a string: each word's tokens, and the shape of the word behind each token."""

from collections.abc import Sequence
from dataclasses import dataclass

from sortgate.runtime.tag.labels import SHAPES, Word, shape, split_words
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


def encode(texts: Sequence[str], tokenizer: FrozenTokenizer, max_tokens: int) -> list[Encoded | str]:
    """Or, for a text that cannot be read whole, the reason."""
    split = [None if len(t) > max_tokens * _MAX_CHARACTERS_PER_TOKEN else split_words(t) for t in texts]
    distinct = list({word.text for words in split for word in words or ()} | {"?"})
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
        "oversized" if words is None else assemble(text, words) if words else "empty"
        for text, words in zip(texts, split, strict=True)
    ]
