"""What goes into a model, how much of it is read, and the form of what comes out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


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
    """How much of a document the encoder read."""

    windows: int
    tokens: int
    total_tokens: int


@dataclass(frozen=True)
class Label:
    """How many training examples a type or a span's label has, and each subclass below it."""

    examples: int
    sublabels: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Form:
    """What a kind's inputs and answers look like, for code that reads and writes them without a model."""

    labelled_by: tuple[str, ...]
    """The fields of a labelled row, the required one first."""
    answers_with: tuple[str, ...]
    """The fields of a decision that hold its answer."""
    one_per_line: bool
    """Whether plain text holds an input on each line."""
    label_tree: Callable[[Any], dict[str, Label]]
    """Of the labels in model.json."""
