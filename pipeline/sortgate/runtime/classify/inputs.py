"""Cut a document into the windows that the encoder reads: its title, a blank line and a stretch of text.

The lexical model, which reads everything, may pick the sentences that fill them, since the clause that
decides a document's type can be anywhere in it. It prefers sentences whose words and pairs pull the types'
logits far apart, in whichever direction.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.classify import TYPE_HEAD, Heads
from sortgate.runtime.classify.lexical import LexicalModel
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.text import Document, Reading, hash_ngrams, hash_strings, normalise, words

# Up to 40 words, ending at punctuation or a blank line. Each keeps the space before it, as tokenizers do.
_SENTENCE = re.compile(r"\s*(?:\S*[^\s.;:!?](?: |\n(?!\n))){0,39}\S+")
_SHORT_TOKENS = 8  # Added to each length, so that a heading does not outrank a clause.


class Excerpter:
    def __init__(self, lexical: LexicalModel, types: int) -> None:
        self._lexical, self._types = lexical, types

    def excerpt(self, text: str, tokenizer: FrozenTokenizer, budget: int) -> tuple[list[int], int]:
        """Return the best sentences' tokens that fit, in the text's order, and the text's token count."""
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
        index = self._lexical.index
        for size in (1, 2):
            found = index.find(hash_ngrams(hashes, size))
            known = (found != index.missing) & (owners[: len(found)] == owners[size - 1 :])
            # An n-gram counts once in a sentence, or a row of repeated words would beat any clause.
            pairs = np.unique(owners[: len(found)][known] * index.missing + found[known])
            owner, position = np.divmod(pairs, index.missing)
            pulls = np.ptp(self._lexical.pulls(position, self._types), axis=1)
            scores += np.bincount(owner, np.square(pulls), len(split))
        return scores


@dataclass(frozen=True)
class Windows:
    ids: list[list[int]]
    read: Reading


def mean_by_document(values: NDArray, cuts: Sequence[Windows]) -> NDArray:
    """Average the rows of `values`, one for each window, over each document's windows."""
    counts = np.array([len(windows.ids) for windows in cuts])
    starts = counts.cumsum() - counts
    means = values[starts]
    for position in np.flatnonzero(counts > 1):
        means[position] = values[starts[position] : starts[position] + counts[position]].mean(axis=0)
    return means


@dataclass(frozen=True, kw_only=True)
class Windower:
    """The fields are those of the `inputs` section of params.yaml, and whether training had titles."""

    window_tokens: int
    overlap_tokens: int
    max_windows: int | None
    max_characters: int
    titles: bool
    mask: Sequence[str] = ()
    excerpts: bool = False
    read_characters: int | None = None

    def prepare(self, document: Document) -> Document:
        text = normalised_start(document.text, self.read_characters)
        return masked(Document(text, normalise(document.title) if self.titles else ""), self.mask)

    def cut(
        self, documents: Sequence[Document], tokenizer: FrozenTokenizer, excerpter: Excerpter | None = None
    ) -> list[Windows]:
        """Cut each prepared document into windows."""
        excerpter = excerpter if self.max_windows else None
        cuts, special = [], len(tokenizer.opening + tokenizer.closing)
        texts = [] if excerpter else tokenizer.encode([document.text for document in documents])
        for position, document in enumerate(documents):
            [title] = tokenizer.encode([f"{document.title}\n\n"]) if document.title else [[]]
            # Every window repeats the title. What does not fit in a quarter window is read once, as text.
            title, rest = title[: self.window_tokens // 4], title[self.window_tokens // 4 :]
            width = self.window_tokens - special - len(title)
            if excerpter and self.max_windows:
                room = width + (self.max_windows - 1) * (width - self.overlap_tokens)
                text, total = excerpter.excerpt(document.text, tokenizer, max(room - len(rest), room // 2))
            else:
                text, total = texts[position], len(texts[position])
            body = rest + text
            starts = window_starts(len(body), width, self.overlap_tokens, self.max_windows)
            covered = min(width, len(body)) + sum(min(b - a, width) for a, b in pairwise(starts))
            ids = [tokenizer.opening + title + body[i : i + width] + tokenizer.closing for i in starts]
            cuts.append(Windows(ids, Reading(len(starts), len(title) + covered, len(title + rest) + total)))
        return cuts

    def excerpter(self, lexical: LexicalModel, heads: Heads) -> Excerpter | None:
        return Excerpter(lexical, len(heads[TYPE_HEAD])) if self.excerpts else None


def normalised_start(text: str, characters: int | None) -> str:
    """Return the start of the normalised text, without normalising much more than that."""
    size = characters * 5 // 4 if characters else len(text)
    while len(start := normalise(text[:size])) <= (characters or 0) and size < len(text):
        size *= 2
    return start[:characters].rstrip()


def masked(document: Document, patterns: Sequence[str]) -> Document:
    """Remove each pattern's matches from a normalised document, whatever their case."""

    def remove(text: str) -> str:
        rest = text
        for pattern in patterns:
            rest = re.sub(pattern, " ", rest, flags=re.IGNORECASE)
        return text if rest == text else normalise(rest)

    return Document(remove(document.text), remove(document.title)) if patterns else document


def window_starts(tokens: int, width: int, overlap: int, max_windows: int | None) -> list[int]:
    """Return the starts of full windows, evenly spaced from the first token to the last.

    There are just enough to overlap by at least `overlap`, unless `max_windows` leaves gaps.
    """
    last = max(tokens - width, 0)
    count = 1 + -(-last // (width - overlap))
    count = min(count, max_windows or count)
    return [last * i // max(count - 1, 1) for i in range(count)]
