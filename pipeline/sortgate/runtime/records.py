"""What goes into a model, how much of it is read, and the spans that come out of a tagger."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Document:
    """A text to decide on. The title is read only by a model that was trained with titles."""

    text: str
    title: str = ""
    id: str | None = None


@dataclass(frozen=True)
class Span:
    """A labelled stretch of a string: `string[start:end] == text`."""

    label: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Reading:
    """How much of a document the encoder read. The lexical model reads all of it."""

    windows: int
    tokens: int
    total_tokens: int
