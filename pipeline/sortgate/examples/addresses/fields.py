"""The one rule for the edges of a span, shared by real, synthetic and harness rows.

Exact match compares offsets, so a rule that differed between them would count as model error.
"""

import re
from collections.abc import Iterable
from itertools import groupby

from sortgate.data.rows import Row
from sortgate.runtime.records import Span

Field = tuple[str | None, str]
"""A label, or None for text outside every span, and its text."""

_CORE = re.compile(r"[^\W_](.*[^\W_])?", re.DOTALL)
_UNIT_CORE = re.compile(r"(#.*?)?[^\W_](.*[^\W_])?", re.DOTALL)


def assemble(id: str, fields: Iterable[Field], *, tight: bool = False) -> Row:
    """Join the fields with spaces. Neighbours of one label form one span, without its outer punctuation.

    Only a unit keeps a leading `#`, which stands for the word "unit". `tight` leaves out the space
    after a comma that ends a field.
    """
    text, spans = "", []
    for label, run in groupby(fields, key=lambda field: field[0]):
        if text and not (tight and text.endswith(",")):
            text += " "
        start = len(text)
        text += " ".join(part for _, part in run)
        if label and (core := (_UNIT_CORE if label == "unit" else _CORE).search(text, start)):
            spans.append(Span(label, core.start(), core.end(), core[0]))
    return Row(id=id, text=text, spans=tuple(spans))
