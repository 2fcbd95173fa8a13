"""The words of US addresses, and the fields that they make up.

Exact match compares offsets, so a rule that differed between them would count as model error.
"""

import re
from collections.abc import Iterable
from importlib.resources import files
from itertools import groupby
from typing import Any

import yaml

from sortgate.data.rows import Row
from sortgate.text import Span, words

Field = tuple[str | None, str]
"""A label, or None for text outside every span, and its text."""

_CORE = re.compile(r"[^\W_](.*[^\W_])?", re.DOTALL)
_UNIT_CORE = re.compile(r"(#.*?)?[^\W_](.*[^\W_])?", re.DOTALL)


def read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def read_yaml(name: str) -> dict[str, Any]:
    """Every scalar stays a string: "No" is a directional here, not a boolean."""
    return dict(yaml.load(read_resource(name), yaml.BaseLoader))


def key(name: str) -> str:
    """Equal for names that differ only in case, spacing and punctuation."""
    return "".join(words(name))


def _spellings(entries: str) -> list[tuple[str, ...]]:
    return [tuple(entry.strip().split("/")) for entry in entries.split(",")]


_LISTS = read_yaml("vocabulary.yaml")
SUFFIXES = _spellings(_LISTS["suffixes"])
DIRECTIONS = _spellings(_LISTS["directions"])
PLACE_WORDS = _spellings(_LISTS["place_words"])
STATES = {spellings[1]: spellings for spellings in _spellings(_LISTS["states"])}
"""By postal code."""

STREET_WORDS = {key(word): entry for entry in SUFFIXES + DIRECTIONS for word in entry}
CITY_WORDS = {key(word): entry for entry in PLACE_WORDS + DIRECTIONS for word in entry}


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
