"""What goes into a model, and the spans that come out of a tagger."""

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
