"""The fixed hard cases of `harness.yaml`."""

import re

from sortgate.data.rows import Row
from sortgate.examples.addresses.vocabulary import read_yaml
from sortgate.runtime.records import Span

_MARKED = re.compile(r"([^\[]*)(?:\[(\w+) ([^\]]+)\])?")


def read_cases() -> list[Row]:
    return [
        unmark(f"{theme}-{number}", case)
        for theme, cases in read_yaml("harness.yaml").items()
        for number, case in enumerate(cases)
    ]


def unmark(id: str, marked: str) -> Row:
    """Read a text whose spans are written `[label words]`."""
    text, spans = "", []
    for outside, label, inside in _MARKED.findall(marked):
        text += outside + inside
        if label:
            spans.append(Span(label, len(text) - len(inside), len(text), inside))
    return Row(id=id, text=text, spans=tuple(spans))
