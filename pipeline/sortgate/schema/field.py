"""What every field of an answer can do, and the named choices that a field offers."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, ClassVar

from sortgate.text import normalise

Values = Mapping[str, Any]
"""One answer by column, whoever gave it. It is plain JSON, and a span is only its offsets."""

UNKNOWN = "unknown"
SEPARATOR = " / "
_AROUND = "\"'`*“”‘’ \t\r\n"
_JOINER = re.compile(r"(?<=[^\W\d])[_-](?=[^\W\d])")


class InvalidAnswerError(ValueError):
    """Says why a reply is no answer, without quoting the reply or the text."""


@dataclass(frozen=True)
class Choice:
    label: str
    sublabel: str | None = None
    description: str = ""

    @property
    def name(self) -> str:
        return f"{self.label}{SEPARATOR}{self.sublabel}" if self.sublabel else self.label


class Field(ABC):
    """One part of an answer. It needs its `entries` only to parse a reply and to describe itself."""

    entries: tuple[Choice, ...]
    """A class that has subclasses stands before them, and is no answer itself."""

    name: str
    """Its key in an LLM's JSON reply."""
    kind: ClassVar[str]
    """The kind of model that learns it, as params.yaml names it."""
    noun: ClassVar[str]
    """What messages call its choices."""
    columns: ClassVar[tuple[str, ...]]
    """Its columns in a table, the required one first."""
    model_columns: ClassVar[tuple[str, ...]] = ()
    """What a model's decision adds to those."""
    indexes_text: ClassVar[bool] = False
    """Whether its value holds offsets, so that nothing may be put before the text or cut from its middle."""
    compared: ClassVar[bool] = True
    """Whether it counts in agreement, and so is learnt."""
    least_choices: ClassVar[int]
    """How many different labels a model needs in order to learn it."""
    prompt: ClassVar[str]
    """The Jinja template of a new task's prompt, in which `classes` is `entries`."""

    @cached_property
    def choices(self) -> list[Choice]:
        parents = {entry.label for entry in self.entries if entry.sublabel}
        return [entry for entry in self.entries if entry.sublabel or entry.label not in parents]

    @property
    def offered(self) -> list[Choice]:
        """What a person may pick from."""
        return self.choices

    @property
    def all_labels(self) -> list[str]:
        """All that `labels` can return."""
        return list(dict.fromkeys(entry.label for entry in self.entries))

    def find(self, name: str) -> Choice | None:
        """Return the choice of that name, whatever its case and spacing."""
        return self._by_spelling.get(spelling(name))

    def choose(self, name: object) -> Choice:
        """Return the one choice that a reply can mean: by name, by subclass alone, or by a prompt's line."""
        for given in names_of(name):
            if choice := self.find(given):
                return choice
            if len(meant := self._by_loose_spelling.get(_loose_spelling(given), set())) == 1:
                return next(iter(meant))
        raise InvalidAnswerError("The answer names none of the classes.")

    @cached_property
    def _by_spelling(self) -> dict[str, Choice]:
        return {spelling(choice.name): choice for choice in self.choices}

    @cached_property
    def _by_loose_spelling(self) -> dict[str, set[Choice]]:
        meant: dict[str, set[Choice]] = defaultdict(set)
        for choice in self.choices:
            for name in (choice.name, choice.sublabel, f"{choice.name}: {choice.description}"):
                meant[_loose_spelling(name or "")].add(choice)
        parents = {_loose_spelling(choice.label) for choice in self.choices if choice.sublabel}
        return {name: choices for name, choices in meant.items() if name and name not in parents}

    @abstractmethod
    def json_schema(self) -> dict[str, Any]:
        """Describe its value to an LLM."""

    @abstractmethod
    def parse(self, reply: Any, text: str) -> Values:
        """Check a reply about the text: a JSON object with its key, or the plain value of a function."""

    @abstractmethod
    def agree(self, given: Values, reference: Values) -> bool: ...

    @abstractmethod
    def read(self, item: Any) -> Values:
        """Take its value from the attributes of a row, a decision or a guess."""

    @abstractmethod
    def from_cells(self, cells: Mapping[str, Any]) -> Any:
        """Turn a table's row into what `parse` takes, or into None if its cells are blank."""

    @abstractmethod
    def to_cells(self, values: Values | None, text: str) -> dict[str, Any]:
        """Turn its value, or the lack of one, into attributes of a row or an answer."""

    @abstractmethod
    def labels(self, values: Values) -> set[str]:
        """Return the top-level labels that a value uses."""

    @abstractmethod
    def show(self, values: Values, text: str) -> str:
        """Put a value into words, for a person."""


def spelling(name: str) -> str:
    return "".join(normalise(name).casefold().split())


def names_of(value: object) -> list[str]:
    """Return the names that a value may stand for. For an enum's member, its value and then its name."""
    return [str(value.value), value.name] if isinstance(value, Enum) else [str(value)]


def _loose_spelling(name: str) -> str:
    """Also ignore quotes, emphasis and a full stop around a name, and what joins its words."""
    return spelling(_JOINER.sub("", name.rstrip(f".。{_AROUND}").lstrip(_AROUND))).replace("’", "'")


def closed_object(**properties: Any) -> dict[str, Any]:
    """Return the JSON Schema of an object with exactly these keys, as OpenAI's strict mode wants it."""
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
