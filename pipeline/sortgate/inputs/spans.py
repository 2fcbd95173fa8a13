"""A cell of spans, checked against the text that they index."""

import re
from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

from sortgate.inputs.cells import structure
from sortgate.inputs.records import InputError
from sortgate.text import Span

SHAPE = 'Spans must be a list of {"label", "start", "end"} objects or of [start, end, label] triples.'
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


class _Mark(NamedTuple):
    start: int
    end: int
    label: str
    quoted: object


def parse_spans(cell: object, text: str, maybe_utf16: bool = False) -> tuple[Span, ...] | None:
    """Spans in reading order. An empty cell gives None (not labelled); `[]` says there is nothing to tag.

    A tool that runs in a browser may count an emoji as two. Spans are read so if that alone makes them fit:
    their quoted text or, with `maybe_utf16`, the edges of words.
    """
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return None
    if isinstance(cell := structure(cell), str):
        raise InputError(f"The spans are not JSON, nor a Python list. {SHAPE}")
    if cell is None:
        return None
    if not isinstance(cell, list | tuple):
        raise InputError(SHAPE)
    marks = sorted(map(_mark, cell), key=lambda mark: mark.start)
    if (maybe_utf16 or all(mark.quoted for mark in marks)) and not all(_fits(mark, text) for mark in marks):
        recounted = _from_utf16(marks, text)
        marks = recounted if all(_fits(mark, text) for mark in recounted) else marks
    spans = [_span(mark, text) for mark in marks]
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise InputError(f"Spans {first.start}-{first.end} and {second.start}-{second.end} overlap.")
    return tuple(spans)


def _mark(item: object) -> _Mark:
    match item:
        case {"start": start, "end": end, **rest} | {"start_offset": start, "end_offset": end, **rest}:
            label, quoted = rest.get("label", rest.get("labels")), rest.get("text")
        case [start, end, label]:
            quoted = None
        case _:
            raise InputError(SHAPE)
    start, end = _offset(start), _offset(end)
    if isinstance(label, list) and label:
        if len(label) > 1:
            raise InputError(f"Span {start}-{end} has {len(label)} labels, and a span takes one.")
        [label] = label
    if type(label) not in (str, int) or not str(label).strip():
        raise InputError(f"Span {start}-{end} has no label.")
    return _Mark(start, end, str(label).strip(), quoted)


def _span(mark: _Mark, text: str) -> Span:
    start, end, label, quoted = mark
    if not 0 <= start < end <= len(text):
        raise InputError(f"Span {start}-{end} is empty or lies outside the text's {len(text)} characters.")
    if quoted is not None and not _fits(mark, text):
        raise InputError(
            f'The "text" of span {start}-{end} is not what those offsets select. '
            "Offsets count Unicode code points from 0, and the end is exclusive."
        )
    return Span(label, start, end, text[start:end])


def _fits(mark: _Mark, text: str) -> bool:
    selected = text[mark.start : mark.end]
    if mark.quoted is not None:  # Label Studio spells out the line breaks in what it quotes.
        return mark.quoted in (selected, re.sub(r"[\r\n]", r"\\n", selected))
    cuts = (at > 0 and text[at - 1 : at + 1].isalnum() and at < len(text) for at in (mark.start, mark.end))
    return mark.end <= len(text) and selected == selected.strip() and not any(cuts)


def _from_utf16(marks: list[_Mark], text: str) -> list[_Mark]:
    pairs = [match.start() + before for before, match in enumerate(_ASTRAL.finditer(text))]
    return [
        m._replace(start=m.start - bisect_left(pairs, m.start), end=m.end - bisect_left(pairs, m.end))
        for m in marks
    ]


def _offset(value: object) -> int:
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise InputError(f"A span's start and end must be whole numbers. {SHAPE}")
