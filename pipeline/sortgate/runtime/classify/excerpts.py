"""Let the lexical model, which reads everything, pick the sentences that the encoder will read.

What makes a long licence restrictive is one clause, seldom its first or its last. A sentence is telling if
its words and pairs pull the types' logits far apart, in whichever direction.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.classify.lexical import look_up
from sortgate.runtime.text import hash_ngrams, hash_strings, words
from sortgate.runtime.tokenizer import FrozenTokenizer

# Up to 40 words, ending at punctuation or a blank line. Each keeps the space before it, as tokenizers do.
_SENTENCE = re.compile(r"\s*(?:\S*[^\s.;:!?](?: |\n(?!\n))){0,39}\S+")
_SHORT_TOKENS = 8  # Added to each length, so that a heading does not outrank a clause.


class Excerpter:
    def __init__(self, lexical: Mapping[str, NDArray], types: int) -> None:
        self._table = lexical["table"]
        self._pull = np.square(np.ptp(lexical["weights"][:, :types], axis=1) * lexical["idf"][:-1])

    def excerpt(self, text: str, tokenizer: FrozenTokenizer, budget: int) -> tuple[list[int], int]:
        """The most telling tokens that fit, in the text's order; and how many tokens the text has."""
        sentences = _SENTENCE.findall(text)
        ids = tokenizer.encode(sentences)
        lengths = np.array([len(tokens) for tokens in ids], int)
        ranked = np.argsort(-self._scores(sentences) / (lengths + _SHORT_TOKENS), kind="stable")
        room = np.maximum(budget - (lengths[ranked].cumsum() - lengths[ranked]), 0)[ranked.argsort()]
        kept = [token for tokens, n in zip(ids, room, strict=True) for token in tokens[:n]]
        return kept, int(lengths.sum())

    def _scores(self, sentences: Sequence[str]) -> NDArray[np.float64]:
        split = [words(sentence) for sentence in sentences]
        owners = np.repeat(np.arange(len(split)), [len(sentence) for sentence in split])
        hashes, scores = hash_strings(word for sentence in split for word in sentence), np.zeros(len(split))
        for size in (1, 2):
            ngrams = hash_ngrams(hashes, size)
            found, known = look_up(ngrams, self._table)
            known &= owners[: len(ngrams)] == owners[size - 1 :]
            # An n-gram counts once in a sentence, or a row of repeated words would beat any clause.
            pairs = np.unique(owners[: len(ngrams)][known] * len(self._table) + found[known])
            owner, position = np.divmod(pairs, len(self._table))
            scores += np.bincount(owner, self._pull[position], len(split))
        return scores
