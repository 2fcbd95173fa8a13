"""Cut a document into the windows that the encoder reads: title, blank line, a stretch of text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from numpy.typing import NDArray

from sortgate.runtime.classify.excerpts import Excerpter
from sortgate.runtime.classify.labels import TYPE_HEAD, Heads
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
    excerpts: bool = False

    def prepare(self, document: Document) -> Document:
        return masked(
            Document(normalise(document.text), normalise(document.title) if self.titles else ""), self.mask
        )

    def cut(
        self, document: Document, tokenizer: FrozenTokenizer, excerpter: Excerpter | None = None
    ) -> Windows:
        """Takes a prepared document."""
        [title] = tokenizer.encode([f"{document.title}\n\n" if document.title else ""])
        # Every window repeats the title. What does not fit in a quarter window is read once, as text.
        title, spilt = title[: self.window_tokens // 4], title[self.window_tokens // 4 :]
        width = self.window_tokens - len(tokenizer.opening + title + tokenizer.closing)
        if excerpter and self.max_windows:
            room = width + (self.max_windows - 1) * (width - self.overlap_tokens)
            text, total = excerpter.excerpt(document.text, tokenizer, max(room - len(spilt), room // 2))
        else:
            [text] = tokenizer.encode([document.text])
            total = len(text)
        body = spilt + text
        starts = window_starts(len(body), width, self.overlap_tokens, self.max_windows)
        covered = min(width, len(body)) + sum(min(b - a, width) for a, b in pairwise(starts))
        return Windows(
            ids=[
                tokenizer.opening + title + body[start : start + width] + tokenizer.closing
                for start in starts
            ],
            read=Reading(len(starts), len(title) + covered, len(title + spilt) + total),
        )

    def excerpter(self, lexical: Mapping[str, NDArray], heads: Heads) -> Excerpter | None:
        return Excerpter(lexical, len(heads[TYPE_HEAD])) if self.excerpts else None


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
