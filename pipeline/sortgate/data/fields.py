"""Tell a field's type from its column, and turn a table's cells into checked answers."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sortgate.data.labels import unify_spellings
from sortgate.inputs.table import cell_text
from sortgate.schema import InvalidAnswerError, Schema, Values
from sortgate.schema.field import spelling
from sortgate.schema.named import SEPARATORS, ChoiceField, NamedField, SetField, is_blank
from sortgate.schema.specs import MAX_CHOICES, MAX_SCORES, SELF_REPORTED, FieldError, from_specs, to_specs

Cells = Mapping[str, Any]
"""One row's cells as the reader gives them, by the name of their field."""

_YES_OR_NO = ({"yes", "no"}, {"true", "false"}, {"y", "n"}, {"1", "0"})
_ENOUGH_ROWS = 20


def guess_spec(name: str, column: Sequence[Any], type: str | None = None) -> dict[str, Any]:
    """Return the spec that a column's cells suggest, of the given type if there is one.

    It lists no choices, since `with_choices` takes those from whatever data there is when it trains.
    """
    if type in ("text", "confidence"):
        return {"type": type}
    texts = [cell_text(label).strip() for cell in column for label in _listed(cell)]
    if not texts:
        raise FieldError(name, "is blank in every row, so there is nothing to learn.")
    separator = _separator([cell for cell in column if isinstance(cell, str)], is_set=type == "set")
    if not type and (separator or any(len(_listed(cell)) > 1 for cell in column)):
        type = "set"
    if type == "set":
        held = {each for each in SEPARATORS for cell in column if isinstance(cell, str) and each in cell}
        if held and not separator:  # Then it is part of a label, as in "C#", and must not split that.
            separator = next((each for each in SEPARATORS if each not in held), None)
        return {"type": type} | ({"separator": separator} if separator else {})

    numbers = _numbers(texts)
    spec: dict[str, Any] = {"type": type or _scalar_type(name, texts, numbers)}
    if spec["type"] == "score":
        if not numbers or not all(number.is_integer() for number in numbers):
            raise FieldError(name, "holds what is no whole number, so it is no score.")
        spec |= {"min": int(min(numbers)), "max": int(max(numbers)), "within": 0}
    if spec["type"] != "confidence" and len(set(map(spelling, texts))) < 2 and len(texts) == len(column):
        raise FieldError(name, f'is "{texts[0][:40]}" in every row, so there is nothing to learn.')
    return spec | ({"nullable": True} if len(texts) < len(column) else {})


def _scalar_type(name: str, texts: list[str], numbers: set[float]) -> str:
    distinct = set(map(spelling, texts))
    if any(distinct <= pair for pair in _YES_OR_NO):
        return "yes_no"
    if SELF_REPORTED.search(name):
        return "confidence"
    strays = [text for text in texts if _number(text) is None]
    if 0 < len(strays) <= len(texts) / 4:
        raise FieldError(
            name,
            f'holds numbers, but also "{strays[0][:40]}". Correct or empty such cells, or give --field '
            f"{name}:choice.",
        )
    if not all(number.is_integer() for number in numbers):
        raise FieldError(name, "holds fractions, which cannot be learnt. Round them to a score, as 1 to 10.")
    if numbers and max(numbers) - min(numbers) < MAX_SCORES:
        return "score"
    if numbers and (total := _lone_outlier(texts)) is not None:
        raise FieldError(
            name,
            f"looks like a score, but one row has {total:g}. Remove that row if it holds totals, or give "
            f"--field {name}:choice.",
        )
    if len(distinct) > MAX_CHOICES or (len(texts) >= _ENOUGH_ROWS and len(distinct) > len(texts) / 2):
        raise FieldError(
            name,
            f"has {len(distinct):,} different values in {len(texts):,} rows, which are too few of each to "
            f"learn. If it is free text, which is never compared, give --field {name}:text.",
        )
    return "choice"


def _lone_outlier(texts: Sequence[str]) -> float | None:
    """Return the greatest of many numbers, if all the others lie in a score's range."""
    *others, greatest = sorted(map(float, texts))
    return greatest if len(others) >= _ENOUGH_ROWS and others[-1] - others[0] < MAX_SCORES else None


def _listed(cell: Any) -> list[Any]:
    return [item for item in (cell if isinstance(cell, list) else [cell]) if not is_blank(item)]


def _numbers(texts: Sequence[str]) -> set[float]:
    """Return the numbers that the texts spell, or none unless they all do."""
    numbers = [_number(text) for text in set(texts)]
    return set() if None in numbers else {number for number in numbers if number is not None}


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else None
    return None


def _separator(cells: Sequence[str], is_set: bool) -> str | None:
    """Return what stands between labels, if cells are made of parts that recur. "Fire, theft" is not."""
    whole = set(map(spelling, cells))
    for separator in SEPARATORS:
        joined = {cell for cell in cells if separator in cell.strip().strip(separator)}
        parts = {spelling(part) for cell in joined for part in cell.split(separator)} - {""}
        alone = whole - set(map(spelling, joined))
        if joined and (is_set or parts <= alone or len(parts | alone) < 0.8 * len(whole)):
            return separator
    return None


def with_choices(schema: Schema, rows: Sequence[Cells], *, extend: bool = False) -> Schema:
    """Give each field that lists no choices those of the rows, each in its commonest spelling.

    With `extend`, a field that lists some gets those that it lacks.
    """
    specs = to_specs(schema)
    for field in schema.named:
        if isinstance(field, ChoiceField) and (extend or not field.values):
            names = [cell_text(label) for row in rows for label in _labels(field, row.get(field.name))]
            new = sorted({name for name in unify_spellings(names).values() if not field.find(name)})
            specs[field.name]["choices"] = [*field.values, *new]
    return from_specs(specs)


def _labels(field: ChoiceField, cell: Any) -> list[Any]:
    if isinstance(field, SetField):
        with suppress(InvalidAnswerError):  # `read_cells` says which row it is.
            return field.items(cell)
        return []
    return [label for label in _listed(cell) if not (field.nullable and spelling(str(label)) == "null")]


def read_cells(schema: Schema, cells: Cells) -> Values | None:
    """Return a row's answer, or None if it has none. Raises `InvalidAnswerError` for a faulty cell.

    A blank cell is null, or the empty set, where the field allows that. Anywhere else the row has no answer.
    """
    reply = {}
    for field in schema.named:
        cell = _cell(field, cells.get(field.name))
        if cell is None and field.compared and not field.nullable and not isinstance(field, SetField):
            return None
        if field.compared or cell is not None:
            reply[field.name] = cell
    return schema.parse(reply, "")


def _cell(field: NamedField, cell: Any) -> Any:
    if field.compared and not isinstance(field, SetField) and isinstance(cell, list):
        if len(cell) > 1:
            raise InvalidAnswerError(f'"{field.name}" has {len(cell)} labels, and is no set.')
        cell = cell[0] if cell else None
    return None if is_blank(cell) else cell
