"""A cell of spans, checked against the text that they index."""

import json
from itertools import pairwise

from sortgate.inputs.records import InputError
from sortgate.runtime.records import Span

SHAPE = 'Spans must be a list of {"label", "start", "end"} objects or of [start, end, label] triples.'


def parse_spans(cell: object, text: str) -> tuple[Span, ...] | None:
    """Spans in reading order. An empty cell gives None (not labelled); `[]` says there is nothing to tag."""
    if isinstance(cell, str):
        try:
            cell = json.loads(cell) if cell.strip() else None
        except (ValueError, RecursionError) as error:
            raise InputError(f"The spans are not JSON. {SHAPE}") from error
    if cell is None:
        return None
    if not isinstance(cell, list):
        raise InputError(SHAPE)
    spans = sorted((_span(item, text) for item in cell), key=lambda span: span.start)
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise InputError(f"Spans {first.start}-{first.end} and {second.start}-{second.end} overlap.")
    return tuple(spans)


def _span(item: object, text: str) -> Span:
    match item:
        case {"start": start, "end": end, "label": label, **rest}:
            quoted = rest.get("text")
        case [start, end, label]:
            quoted = None
        case _:
            raise InputError(SHAPE)
    start, end = _offset(start), _offset(end)
    if type(label) not in (str, int) or not str(label).strip():
        raise InputError(f"Span {start}-{end} has no label.")
    if not 0 <= start < end <= len(text):
        raise InputError(f"Span {start}-{end} is empty or lies outside the text's {len(text)} characters.")
    if quoted is not None and quoted != text[start:end]:
        raise InputError(
            f'The "text" of span {start}-{end} is not what those offsets select. '
            "Offsets count Unicode code points from 0, and the end is exclusive."
        )
    return Span(str(label).strip(), start, end, text[start:end])


def _offset(value: object) -> int:
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise InputError(f"A span's start and end must be whole numbers. {SHAPE}")
