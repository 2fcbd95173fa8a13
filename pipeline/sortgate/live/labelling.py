"""One answer, whoever gave it, in the form that the log keeps; and how a reply is checked into one."""

import json
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

from sortgate.live.classes import SEPARATOR, Choice, Classes
from sortgate.runtime.decision import Assessment, Decision
from sortgate.text import Span, split_words


class Place(NamedTuple):
    start: int
    end: int
    label: str


@dataclass(frozen=True)
class Labelling:
    """It holds no text: a span is its offsets."""

    label: str | None = None
    sublabel: str | None = None
    spans: tuple[Place, ...] | None = None

    @classmethod
    def guessed(cls, source: Decision | Assessment) -> Self | None:
        if source.spans is not None:
            return cls(spans=tuple(Place(span.start, span.end, span.label) for span in source.spans))
        return cls(source.guess.label, source.guess.sublabel) if source.guess else None

    @classmethod
    def load(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(spans=tuple(Place(*s) for s in fields["spans"])) if "spans" in fields else cls(**fields)

    def dump(self) -> str:
        named = {"label": self.label, "sublabel": self.sublabel}
        return json.dumps(named if self.spans is None else {"spans": self.spans})

    @property
    def name(self) -> str:
        return Choice(self.label or "", self.sublabel).name

    @property
    def types(self) -> set[str]:
        return {place.label for place in self.spans or ()} | ({self.label} if self.label else set())

    def agrees_with(self, other: Self | None) -> bool:
        """A subclass that this one leaves open is not held against it."""
        same = other is not None and (self.label, self.spans) == (other.label, other.spans)
        return same and other is not None and self.sublabel in (None, other.sublabel)

    def spans_in(self, text: str) -> tuple[Span, ...] | None:
        if self.spans is None:
            return None
        return tuple(Span(label, start, end, text[start:end]) for start, end, label in self.spans)


class InvalidReplyError(ValueError):
    """Its message quotes neither the reply nor the text."""


def schema(classes: Classes) -> dict[str, Any]:
    """A type and its subclass are one string, so that no server can pair them wrongly."""

    def closed(**properties: Any) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": properties,
            "required": [*properties],
            "additionalProperties": False,
        }

    label = {"type": "string", "enum": [choice.name for choice in classes.choices]}
    if classes.kind == "classify":
        return closed(label=label)
    span = closed(label=label, text={"type": "string"}, before={"type": "string"})
    return closed(spans={"type": "array", "items": span})


def check_reply(reply: Any, classes: Classes, text: str) -> Labelling:
    """Takes what `schema` describes, or the plainer forms that a function would return."""
    if classes.kind == "tag":
        spans = reply.get("spans") if isinstance(reply, dict) else reply
        if not isinstance(spans, list | tuple):
            raise InvalidReplyError("The answer is no list of spans.")
        return Labelling(spans=_align([_Quote.of(span, classes, text) for span in spans]))
    parts = [reply.get("label"), reply.get("sublabel")] if isinstance(reply, dict) else reply
    names = parts if isinstance(parts, list | tuple) else [parts]
    choice = _choice(SEPARATOR.join(str(name) for name in names if name not in (None, "")), classes)
    return Labelling(choice.label, choice.sublabel)


def _choice(name: object, classes: Classes) -> Choice:
    if not (choice := classes.find(str(name))):
        raise InvalidReplyError("The answer names none of the classes.")
    return choice


@dataclass(frozen=True)
class _Quote:
    places: list[Place]
    """Everywhere that it could be, in reading order."""

    @classmethod
    def of(cls, span: Any, classes: Classes, text: str) -> Self:
        match vars(span) if isinstance(span, Span) else span:
            case {"label": label, "start": int(start), "end": int(end), **rest}:
                if rest.get("text") in (None, text[start:end]):
                    return cls([_trimmed(text, start, end, _choice(label, classes).label)])
                raise InvalidReplyError("A span's text is not what its offsets select.")
            case [int(start), int(end), label]:
                return cls([_trimmed(text, start, end, _choice(label, classes).label)])
            case {"label": label, "text": str(quote), **rest} if quote.strip():
                label, before = _choice(label, classes).label, str(rest.get("before") or "")
                return cls([Place(start, end, label) for start, end in _occurrences(quote, before, text)])
        raise InvalidReplyError('A span needs a "label", and its "text" or its "start" and "end".')


def _trimmed(text: str, start: int, end: int, label: str) -> Place:
    if not 0 <= start < end <= len(text) or not (quote := text[start:end]).strip():
        raise InvalidReplyError("A span is empty, or lies outside the text.")
    return Place(end - len(quote.lstrip()), start + len(quote.rstrip()), label)


def _occurrences(quote: str, before: str, text: str) -> list[tuple[int, int]]:
    """Case and spacing may differ. Each further test narrows the list, unless it would empty it."""
    pattern = re.compile("(?=({}))".format(r"\s+".join(map(re.escape, quote.split()))), re.IGNORECASE)
    words = split_words(text)
    starts, ends = {word.start for word in words}, {word.end for word in words}

    def on_edge(position: int, edges: set[int]) -> bool:
        """Scripts without capitals are often written without spaces too."""
        around = text[max(position - 1, 0) : position + 1]
        return position in edges or (around.lower() == around.upper() and not around.isdigit())

    found = [
        m.span(1) for m in pattern.finditer(text) if on_edge(m.start(), starts) and on_edge(m.end(1), ends)
    ]
    if not found:
        raise InvalidReplyError("A span's text does not stand in the input.")
    found = [(s, e) for s, e in found if s in starts and e in ends] or found
    found = [(s, e) for s, e in found if text[s:e] == quote.strip()] or found
    before = before.strip().casefold()
    return [(s, e) for s, e in found if before and text[:s].rstrip().casefold().endswith(before)] or found


def _align(quotes: list[_Quote]) -> tuple[Place, ...]:
    """A repeated text is placed by the order of the spans, but only if that leaves no choice."""
    if all(len(quote.places) == 1 for quote in quotes):
        places = sorted({quote.places[0] for quote in quotes})
        if any(second.start < first.end for first, second in pairwise(places)):
            raise InvalidReplyError("Two spans overlap.")
        return tuple(places)
    earliest: list[Place] = []
    latest: list[Place] = []
    for first, last in zip(quotes, reversed(quotes), strict=True):
        earliest += [p for p in first.places if not earliest or p.start >= earliest[-1].end][:1]
        latest += [p for p in last.places if not latest or p.end <= latest[-1].start][-1:]
    if len(earliest) < len(quotes) or earliest != latest[::-1]:
        raise InvalidReplyError("A span's text stands in several places, and the answer does not say which.")
    return tuple(earliest)
