"""Cut a document into the windows that the encoder reads: title, blank line, a stretch of text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from sortgate.runtime.records import Document, Reading
from sortgate.runtime.text import normalise
from sortgate.runtime.tokenizer import FrozenTokenizer


@dataclass(frozen=True)
class Windows:
    ids: list[list[int]]
    read: Reading


@dataclass(frozen=True, kw_only=True)
class Windower:
    """The fields are those of the `inputs` section of params.yaml, and whether training had titles."""

    window_tokens: int
    overlap_tokens: int
    max_windows: int | None
    max_characters: int
    titles: bool
    mask: Sequence[str] = ()

    def prepare(self, document: Document) -> Document:
        return masked(
            Document(normalise(document.text), normalise(document.title) if self.titles else ""), self.mask
        )

    def cut(self, documents: Sequence[Document], tokenizer: FrozenTokenizer) -> list[Windows]:
        """Takes prepared documents."""
        titles = tokenizer.encode(
            [f"{document.title}\n\n" if document.title else "" for document in documents]
        )
        bodies = tokenizer.encode([document.text for document in documents])
        return [self._cut(title, body, tokenizer) for title, body in zip(titles, bodies, strict=True)]

    def _cut(self, title: list[int], body: list[int], tokenizer: FrozenTokenizer) -> Windows:
        # Every window repeats the title. What does not fit in a quarter window is read once, as text.
        title, body = title[: self.window_tokens // 4], title[self.window_tokens // 4 :] + body
        width = self.window_tokens - len(tokenizer.opening + title + tokenizer.closing)
        starts = window_starts(len(body), width, self.overlap_tokens, self.max_windows)
        covered = min(width, len(body)) + sum(min(b - a, width) for a, b in pairwise(starts))
        return Windows(
            ids=[
                tokenizer.opening + title + body[start : start + width] + tokenizer.closing
                for start in starts
            ],
            read=Reading(len(starts), len(title) + covered, len(title) + len(body)),
        )


def masked(document: Document, patterns: Sequence[str]) -> Document:
    """Takes a normalised document, and removes each pattern's matches in turn, whatever their case."""

    def remove(text: str) -> str:
        for pattern in patterns:
            text = re.sub(pattern, " ", text, flags=re.IGNORECASE)
        return normalise(text)

    return Document(remove(document.text), remove(document.title)) if patterns else document


def window_starts(tokens: int, width: int, overlap: int, max_windows: int | None) -> list[int]:
    """Full windows, evenly spaced from the first token to the last.

    There are just enough to overlap by at least `overlap`, unless `max_windows` leaves gaps.
    """
    last = max(tokens - width, 0)
    count = 1 + -(-last // (width - overlap))
    count = min(count, max_windows or count)
    return [last * i // max(count - 1, 1) for i in range(count)]
