"""The words that have several spellings, from `vocabulary.yaml`, and the reader of the package's files."""

from importlib.resources import files
from typing import Any

import yaml

from sortgate.runtime.text import words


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
