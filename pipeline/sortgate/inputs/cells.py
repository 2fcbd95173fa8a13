"""Cells that hold a structure: a list, or its spelling in JSON or as pandas writes it to a CSV file."""

import ast
import json
import re
import warnings
from contextlib import suppress

from sortgate.inputs import limits
from sortgate.inputs.records import InputError, check_limit

ONE_LABEL = "A task takes one label a row, and cannot be multi-label."
_LABEL_KEYS = ("choices", "taxonomy", "label")
_SPELT_LABELS = re.compile(r"""\s*(\[\s*(["'{\]]|\d+\s*,)|\{\s*["']|\(\s*["'].*,.*\)\s*$)""")
_SPELT_SPANS = re.compile(
    r"""\s*[\[(]\s*(array\()?([\[(]\s*[^,]+,[^,]+,|\{.*["'](start|begin|text["']\s*:))""", re.DOTALL
)


def structure(cell: object) -> object:
    """What a string spells, or the string itself if it spells nothing."""
    if not isinstance(cell, str):
        return cell
    check_limit(len(cell), limits.MAX_LIST_CHARS, "characters", "The list")
    for parse in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),  # About escapes that Python does not know.
        ):
            return parse(cell.strip())
    return cell


def holds_spans(cell: object) -> bool:
    """By its shape alone, so that spans with a fault are not taken for the name of a class."""
    match cell:
        case str():
            return bool(_SPELT_SPANS.match(cell[:1000]))
        case [[_, _, _, *_], *_]:
            return True
        case [dict() as first, *_]:
            return "text" in first or any(str(key).startswith(("start", "begin")) for key in first)
    return False


def one_label(cell: object) -> object:
    """Labelling tools wrap a label in a list, or in an object that says which control chose it."""
    if holds_spans(cell):
        raise InputError("The label is a list of spans. For a tag task, name its column with --spans-column.")
    if isinstance(cell, str) and _SPELT_LABELS.match(cell[:1000]):
        if isinstance(spelt := structure(cell), str) or "' '" in cell:  # NumPy writes no commas.
            names = re.fullmatch(r"\s*\[('[^']*'\s*)+\]\s*", cell) and re.findall(r"'([^']*)'", cell)
            spelt = names or cell
        cell = spelt
    labels = _labels(cell)
    if len(labels) > 1:
        raise InputError(f"The row has {len(labels)} labels. {ONE_LABEL} Keep one.")
    return labels[0] if labels else None


def _labels(cell: object, depth: int = 0) -> list[object]:
    match cell:
        case _ if depth > len(_LABEL_KEYS):
            return [cell]
        case list() | tuple():
            return [label for item in cell for label in _labels(item, depth + 1)]
        case {"taxonomy": list() as paths}:
            return ["/".join(map(str, path)) if isinstance(path, list) else path for path in paths]
        case dict() if key := next((key for key in _LABEL_KEYS if key in cell), None):
            return _labels(cell[key], depth + 1)
        case dict() if all(value in (0, 1) for value in cell.values()):  # spaCy's "cats".
            return [name for name, value in cell.items() if value]
    return [cell]
