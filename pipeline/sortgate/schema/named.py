"""The fields of an answer that has several: a choice, yes or no, a score, a set, and what is only passed on.

Each is described by a small mapping, its spec, which classes.yaml, params.yaml and model.json all hold.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, ClassVar

from sortgate.schema.field import Choice, Field, InvalidAnswerError, Values, spelling

SEPARATORS = (";", "|", "#", "\n", ",")
"""What may stand between the labels of a set in one cell. The first that a cell holds is taken."""
_RESERVED = re.compile(
    "id|route|source|confidence|version|reasons|request_id|detail|read|text|title|split|spans|fields|guess(_.*)?"
)
_WHOLE_NUMBER = re.compile(r"^\s*(-?\d+)\.0+\s*$")
_NULLS = ("null", "none")
_YES, _NO = ("yes", "true", "y", "t", "1"), ("no", "false", "n", "f", "0")


class Unset(Enum):
    """A stand-in that the user has not given. None cannot say so, since null may be the stand-in."""

    UNSET = "unset"


def column_of(name: str) -> str:
    """Return a field's column in a table: its name, unless sortgate has a column of that name."""
    return f"field_{name}" if _RESERVED.fullmatch(name.lower()) else name


def input_columns(name: str) -> tuple[str, ...]:
    """Return the columns that a field may be read from, best first. The input's own are never among them."""
    is_input = name.lower() in ("text", "title", "id", "request_id")
    return (column_of(name),) if is_input else tuple(dict.fromkeys((column_of(name), name)))


def spelt(value: Any) -> str:
    """Put one value into words."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "null" if value is None else str(value)


def label_of(name: str, value: Any) -> str:
    """Name one value of one field, as limits and figures by class do: `urgent=yes`."""
    return f"{name}={spelt(value)}"


def is_blank(cell: Any) -> bool:
    if isinstance(cell, float):
        return math.isnan(cell)
    return cell is None or (isinstance(cell, str) and not cell.strip())


@dataclass(frozen=True)
class NamedField(Field):
    name: str
    description: str = field(default="", kw_only=True)
    nullable: bool = field(default=False, kw_only=True)

    type: ClassVar[str]
    kind, noun, least_choices = "classify", "choices", 2

    @property
    def column(self) -> str:
        return column_of(self.name)

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.column,)

    @property
    def model_columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return (f"guess_{self.name}",) if self.compared else ()

    @property
    def options(self) -> tuple[Any, ...]:
        """The values to choose from, without null."""
        return ()

    @cached_property
    def entries(self) -> tuple[Choice, ...]:  # type: ignore[override]
        return tuple(Choice(spelt(option)) for option in self.options)

    @property
    def summary(self) -> str:
        """Its type in words."""
        return self.asked

    @property
    def asked(self) -> str:
        """Its type as a prompt puts it, which says nothing of how answers are compared."""
        return f"{self._summary()}, or null" if self.nullable else self._summary()

    @property
    def listed(self) -> tuple[Choice, ...]:
        """The choices that a prompt lists."""
        return self.entries if isinstance(self, ChoiceField) else ()

    @property
    def offered(self) -> list[Choice]:
        return [*self.choices, Choice(spelt(None))] if self.nullable else self.choices

    def spec(self) -> dict[str, Any]:
        common = {"description": self.description, "nullable": self.nullable}
        return {"type": self.type} | {key: value for key, value in common.items() if value} | self._spec()

    def json_schema(self) -> dict[str, Any]:
        own = {"anyOf": [self._form(), {"type": "null"}]} if self.nullable else self._form()
        return own | {"description": self.description} if self.description else own

    def parse(self, reply: Any, text: str) -> Values:
        value = reply.get(self.name)
        if value is None and not self.nullable:
            raise InvalidAnswerError(f'The answer has no "{self.name}".')
        is_null = isinstance(value, str) and spelling(value) in _NULLS and not self.find(value)
        return {self.name: None if value is None or (self.nullable and is_null) else self.value_of(value)}

    def value_of(self, given: Any) -> Any:
        """Check a value that is not null, and return it as the field spells it."""
        if type(given) in (float, str) and not self.find(str(given)):
            given = _WHOLE_NUMBER.sub(r"\1", str(given))
        if type(given) is int and given in self.options:  # Among 0.5 and 1.0, JSON may spell the second 1.
            return self.options[self.options.index(given)]
        if isinstance(given, bool) and not self.find(str(given)):
            given = spelt(given)
        with suppress(InvalidAnswerError):
            return self._by_label[self.choose(given).label]
        raise InvalidAnswerError(f'"{self.name}" must be {self._summary()}.')

    @cached_property
    def _by_label(self) -> dict[str, Any]:
        return {spelt(option): option for option in self.options}

    def agree(self, given: Values, reference: Values) -> bool:
        name = self.name
        return name in given and name in reference and bool(given[name] == reference[name])

    def read(self, item: Any) -> Values:
        return {self.name: item.fields[self.name]} if self.name in (item.fields or ()) else {}

    def from_cells(self, cells: Mapping[str, Any]) -> Any:
        cell = cells.get(self.column)
        return None if is_blank(cell) else cell

    def to_cells(self, values: Values | None, text: str) -> dict[str, Any]:
        return {self.name: values[self.name]} if values and self.name in values else {}

    def labels(self, values: Values) -> set[str]:
        return {label_of(self.name, values[self.name])} if self.name in values else set()

    @property
    def all_labels(self) -> list[str]:
        options = (*self.options, None) if self.nullable else self.options
        return [label_of(self.name, option) for option in options]

    def show(self, values: Values, text: str) -> str:
        return f"{self.name}: {spelt(values.get(self.name))}"

    def _summary(self) -> str:
        raise NotImplementedError

    def _form(self) -> dict[str, Any]:
        raise NotImplementedError

    def _spec(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class ChoiceField(NamedField):
    """One of several texts or numbers. Until the labelled rows have been read, it may list none."""

    values: tuple[Any, ...] = ()
    descriptions: Mapping[Any, str] = field(default_factory=dict, kw_only=True, hash=False)

    type = "choice"

    @property
    def options(self) -> tuple[Any, ...]:
        return self.values

    @cached_property
    def entries(self) -> tuple[Choice, ...]:  # type: ignore[override]
        return tuple(Choice(spelt(value), None, self.descriptions.get(value, "")) for value in self.values)

    def _summary(self) -> str:
        return f"one of {len(self.values):,} choices"

    def _form(self) -> dict[str, Any]:
        types = {"string" if isinstance(value, str) else "number" for value in self.values}
        return {"type": types.pop() if len(types) == 1 else sorted(types), "enum": list(self.values)}

    def _spec(self) -> dict[str, Any]:
        if any(self.descriptions.values()):
            return {"choices": {value: self.descriptions.get(value, "") for value in self.values}}
        return {"choices": list(self.values)} if self.values else {}


@dataclass(frozen=True)
class YesNoField(NamedField):
    type = "yes_no"

    @property
    def options(self) -> tuple[Any, ...]:
        return True, False

    def value_of(self, given: Any) -> Any:
        word = spelling(str(given)).strip("\"'`*.").removesuffix(".0")
        if word not in (*_YES, *_NO):
            raise InvalidAnswerError(f'"{self.name}" must be yes or no.')
        return word in _YES

    def _summary(self) -> str:
        return "yes or no"

    def _form(self) -> dict[str, Any]:
        return {"type": "boolean"}


@dataclass(frozen=True)
class ScoreField(NamedField):
    min: int
    max: int
    within: int = 0
    """Two scores agree if they are no further apart than this."""

    type = "score"

    @property
    def options(self) -> tuple[Any, ...]:
        return tuple(range(self.min, self.max + 1))

    @property
    def summary(self) -> str:
        return f"{super().summary}, right within {self.within}" if self.within else super().summary

    def value_of(self, given: Any) -> Any:
        with suppress(ValueError):
            given = float(given) if isinstance(given, str) else given
        return super().value_of(given)

    def agree(self, given: Values, reference: Values) -> bool:
        if given.get(self.name) is None or reference.get(self.name) is None:
            return super().agree(given, reference)
        with suppress(TypeError):  # The log may hold an answer from when the field had another type.
            return bool(abs(given[self.name] - reference[self.name]) <= self.within)
        return False

    def labels(self, values: Values) -> set[str]:
        """A score that may be off by some is no class, since its neighbour does not miss it."""
        return set() if self.within else super().labels(values)

    @property
    def all_labels(self) -> list[str]:
        return [] if self.within else super().all_labels

    def _summary(self) -> str:
        return f"a whole number from {self.min} to {self.max}"

    def _form(self) -> dict[str, Any]:
        return {"type": "integer", "enum": list(self.options)}  # More servers enforce this than a range.

    def _spec(self) -> dict[str, Any]:
        return {"min": self.min, "max": self.max, "within": self.within}


@dataclass(frozen=True)
class SetField(ChoiceField):
    """Any number of its labels. Its value is a sorted list, and null is read as the empty one."""

    separator: str | None = field(default=None, kw_only=True)
    """What stands between labels in a table's cell. None takes the first of `SEPARATORS` that is there."""

    type, noun, least_choices = "set", "labels", 1

    def parse(self, reply: Any, text: str) -> Values:
        if self.name not in reply:
            raise InvalidAnswerError(f'The answer has no "{self.name}".')
        return {self.name: self.value_of(reply[self.name])}

    def value_of(self, given: Any) -> Any:
        if isinstance(given, str) and not given.strip():
            raise InvalidAnswerError("The answer is empty.")
        try:
            return sorted({ChoiceField.value_of(self, item) for item in self.items(given)}, key=str)
        except InvalidAnswerError as error:
            raise InvalidAnswerError(f'"{self.name}" holds what is none of its labels.') from error

    def items(self, given: Any) -> list[Any]:
        """Return the labels in a list, in a JSON list, or in a text with separators."""
        if is_blank(given):
            return []
        if isinstance(given, str):
            return [given] if self.find(given) else self._split(given.strip())
        if hasattr(given, "tolist"):
            return self.items(given.tolist())
        listed = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
        if any(isinstance(item, list | dict) for item in listed):
            raise InvalidAnswerError(f'"{self.name}" holds lists or objects, and not labels.')
        return [item for item in listed if not is_blank(item)]

    def _split(self, cell: str) -> list[Any]:
        if cell.startswith("["):
            with suppress(json.JSONDecodeError, RecursionError):
                return self.items(json.loads(cell))
        separator = self.separator or next((each for each in SEPARATORS if each in cell), SEPARATORS[0])
        return [part.strip() for part in cell.split(separator) if part.strip()]

    def labels(self, values: Values) -> set[str]:
        given = values.get(self.name)
        return {label_of(self.name, label) for label in given} if isinstance(given, list) else set()

    def show(self, values: Values, text: str) -> str:
        return f"{self.name}: {', '.join(map(spelt, self.items(values.get(self.name)))) or 'none'}"

    def _summary(self) -> str:
        return f"any of {len(self.values):,} labels"

    def _form(self) -> dict[str, Any]:
        return {"type": "array", "items": super()._form()}

    def _spec(self) -> dict[str, Any]:
        return super()._spec() | ({"separator": self.separator} if self.separator else {})


@dataclass(frozen=True)
class TextField(NamedField):
    """It is never compared or learnt. The teacher's value is passed on, and the gate gives `stand_in`."""

    stand_in: Any = field(default=Unset.UNSET, hash=False)
    form: Mapping[str, Any] | None = field(default=None, kw_only=True, hash=False)
    """The JSON Schema of its value, if that is not the type's usual one."""

    type, compared = "text", False
    usual_form: ClassVar[dict[str, Any]] = {"type": "string"}

    def parse(self, reply: Any, text: str) -> Values:
        """An answer may lack it, as a person's or a model's does."""
        if self.name not in reply:
            return {}
        value = reply[self.name]
        if isinstance(value, str) and self.json_type in ("number", "integer"):
            with suppress(ValueError):  # A table's cell is text.
                value = int(value) if self.json_type == "integer" else float(value)
        return {self.name: json.loads(json.dumps(value, default=_plain), parse_constant=_no_number)}

    @property
    def json_type(self) -> Any:
        return self._form().get("type", "string")

    def agree(self, given: Values, reference: Values) -> bool:
        return True

    def to_cells(self, values: Values | None, text: str) -> dict[str, Any]:
        if values and self.name not in values and self.stand_in is not Unset.UNSET:
            return {self.name: self.stand_in}
        return super().to_cells(values, text)

    def labels(self, values: Values) -> set[str]:
        return set()

    @property
    def all_labels(self) -> list[str]:
        return []

    @property
    def summary(self) -> str:
        if self.stand_in is Unset.UNSET:
            return f"{super().summary}, never compared, with no stand-in yet"
        given = json.dumps(self.stand_in, ensure_ascii=False)
        return f"{super().summary}, never compared; the gate gives {given}"

    def _summary(self) -> str:
        return "free text"

    def _form(self) -> dict[str, Any]:
        return dict(self.form or self.usual_form)

    def _spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"form": dict(self.form)} if self.form else {}
        return spec if self.stand_in is Unset.UNSET else spec | {"stand_in": self.stand_in}


@dataclass(frozen=True)
class ConfidenceField(TextField):
    type = "confidence"
    usual_form: ClassVar[dict[str, Any]] = {"type": "number"}

    def _summary(self) -> str:
        return "a self-reported confidence"


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _no_number(_: str) -> None:
    """Turn NaN and infinity into null, since JSON has neither."""
