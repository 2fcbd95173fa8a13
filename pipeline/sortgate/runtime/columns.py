"""The columns of a table: which of the user's hold the text, and which a decision or an answer fills."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sortgate.errors import SortgateError
from sortgate.schema import FIELDS, Schema
from sortgate.schema.named import NamedField, column_of
from sortgate.text import is_file_name

USUAL_NAMES = {  # A column with the field's own name wins over the others.
    "text": "body content contents document doc_text full_text message sentence description narrative "
    "comment review utterance address",
    "spans": "entities ents",
    "label": "labels category class type doc_type document_type target intent topic sentiment",
    "sublabel": "subclass subcategory subtype subtopic",
    "title": "subject headline heading",
    "filename": "file file_path path",
    "group": "group_id group_key thread thread_id conversation_id",
    "split": "partition",
    "id": "uid uuid doc_id document_id row_id",
}
_LAST_RESORTS = {"text": "data", "label": "cats annotations"}  # As older versions of doccano call them.
NO_COLUMN = "none"
"""Given as a column's name, it says that the field is not to be read."""


def columns_named(header: Iterable[str], *names: str) -> list[str]:
    """Return the columns that have one of these names, whatever their case, spacing and punctuation."""

    def key(name: str) -> str:
        return re.sub(r"[-_.\s]", "", name).casefold()

    return [column for column in header if key(column) in map(key, names)]


def usual_columns(header: Sequence[str], field: str) -> list[str]:
    """Return the columns that have the field's own name, or else one of its usual names."""
    return (
        columns_named(header, field)
        or columns_named(header, *USUAL_NAMES[field].split())
        or columns_named(header, *_LAST_RESORTS.get(field, "").split())
    )


@dataclass(frozen=True)
class ColumnFinder:
    """Finds a field in the column that the user names, else in training's, else by its usual names."""

    table: str
    """What messages call it."""
    header: Sequence[str]
    trained: Mapping[str, str]
    option: str
    """The way to name a field's column, such as "--{}-column"."""

    def find(self, field: str, given: str | None) -> str | None:
        if given:
            found = self._spelt(given)
            if not found:
                raise SortgateError(
                    f'{self.table} has no column "{given}" (found: {self._listed()}). '
                    f"Correct {self.option.format(field)}."
                )
        else:
            found = self._spelt(self.trained.get(field, field)) or usual_columns(self.header, field)
        if len(found) > 1 and len(self._spelt(found[0])) > 1:
            raise SortgateError(f'{self.table} has several columns called "{found[0]}". Rename all but one.')
        if len(found) > 1:
            either = " or ".join(f'"{column}"' for column in found)
            raise SortgateError(
                f"The {field} of {self.table} could be in {either}. Choose with {self.option.format(field)}."
            )
        return found[0] if found else None

    def text(self, given: str | None) -> str:
        if not (found := self.find("text", given)):
            raise SortgateError(
                f"{self.table} has no text column (found: {self._listed()}). "
                f"Name it with {self.option.format('text')}."
            )
        return found

    def title(
        self, given: str | None, text: str, wanted: bool, cells: Callable[[str], Iterable[object]]
    ) -> str | None:
        """Look for a title only if one is `wanted`, and pass over a column whose `cells` are file names."""
        if given == NO_COLUMN or not (given or wanted):
            return None
        found = self.find("title", given)
        if given or not found or self._spelt(self.trained.get("title", "")) == [found]:
            return found
        is_unfit = found == text or any(is_file_name(str(cell)) for cell in cells(found))
        return None if is_unfit else found

    def _spelt(self, name: str) -> list[str]:
        key = "".join(name.split()).casefold()
        return [column for column in self.header if "".join(column.split()).casefold() == key]

    def _listed(self) -> str:
        return ", ".join(column[:40] for column in self.header if column) or "nothing"


class Writable(Protocol):
    """A decision or an answer."""

    def to_dict(self) -> dict[str, Any]: ...


_FLAT_COLUMNS = {"guess": ["guess_label", "guess_sublabel", "guess_sublabel_confidence"], "read": []}
_NO_ANSWER = Schema(tuple(field() for field in FIELDS.values())).to_cells(None, "")
"""The cells that a decision lacks if its bundle did not open."""


ResultFields = Mapping[str, NamedField | None]
"""The columns of a result, in order. One that holds a named field, or the guess of it, has that field."""


def decision_fields(schema: Schema) -> ResultFields:
    return _with_fields(schema, "id", "route", "confidence", *schema.decision_columns, "reasons", "detail")


def answer_fields(schema: Schema) -> ResultFields:
    return _with_fields(schema, "id", "source", *schema.columns, "version", "reasons", "request_id", "detail")


def _with_fields(schema: Schema, *columns: str) -> ResultFields:
    named = {column: field for field in schema.named for column in (field.column, *field.model_columns)}
    return {column: named.get(column) for column in columns}


def flat_columns(fields: Iterable[str]) -> list[str]:
    """Return the columns that these fields become in a CSV file or a DataFrame."""
    return [column for field in fields for column in _FLAT_COLUMNS.get(field, [field])]


def table_cells(item: Writable) -> dict[str, Any]:
    """Return the JSON form, but with a column for each of an answer's several fields and for its guess."""
    cells = item.to_dict()
    if "fields" in cells:
        guessed = cells.pop("guess", {}).get("fields", {})
        cells |= {column_of(name): value for name, value in cells.pop("fields").items()}
        cells |= {f"guess_{name}": value for name, value in guessed.items()}
    return cells


def flat_cells(item: Writable) -> dict[str, Any]:
    cells = _NO_ANSWER | table_cells(item)
    cells |= {f"guess_{name}": value for name, value in cells.get("guess", {}).items()}
    return cells | {"reasons": " ".join(cells["reasons"])}
