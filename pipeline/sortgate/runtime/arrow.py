"""Arrow batches in, decisions out. It needs pyarrow, so nothing imports it until it is used."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from itertools import accumulate
from operator import attrgetter
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import pyarrow as pa

from sortgate.errors import SortgateError
from sortgate.runtime.columns import ResultFields, decision_fields, table_cells
from sortgate.runtime.decision import Decision
from sortgate.schema import CLASSES, FIELDS, Schema
from sortgate.schema.named import NamedField, SetField, TextField
from sortgate.text import Document

_SCALARS = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}


def _arrow_type(hint: Any) -> Any:
    """Translate the annotation of an attribute of `Decision`. Every Arrow type admits None."""
    if is_dataclass(hint):
        parts = get_type_hints(hint).items()
        return pa.struct({name: _arrow_type(part) for name, part in parts if name != "fields"})
    if get_origin(hint) is tuple:
        return pa.list_(_arrow_type(get_args(hint)[0]))
    if get_origin(hint) is UnionType:
        return _arrow_type(get_args(hint)[0])
    return pa.string() if get_origin(hint) is Literal else _SCALARS[hint]


_ANSWER = [column for kind in FIELDS for column in Schema.of_kind(kind).decision_columns]
_COLUMNS = ("id", "route", "confidence", *_ANSWER, "reasons", "detail")
SCHEMA = pa.schema({name: _arrow_type(get_type_hints(Decision)[name]) for name in _COLUMNS})
"""It has the columns of a class and of spans, since a gate that failed open does not know its kind."""
_COLUMN_TYPES = {field.name: field.type for field in SCHEMA} | {
    "guess_sublabel_confidence": pa.float64(),
    "version": pa.int64(),
    "request_id": pa.int64(),
}
"""By the name of a decision's or an answer's column. Any other holds strings."""

_SLICE_ROWS = 1024
_STRINGS = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def table_schema(fields: ResultFields) -> Any:
    types = (
        _field_type(field) if field else _COLUMN_TYPES.get(name, pa.string())
        for name, field in fields.items()
    )
    return pa.schema(zip(fields, types, strict=True))


def decision_schema(schema: Schema) -> Any:
    return table_schema(decision_fields(schema)) if schema.named else SCHEMA


def _field_type(field: NamedField) -> Any:
    if isinstance(field, TextField):
        return pa.float64() if field.json_type in ("number", "integer") else pa.string()
    kinds = set(map(type, field.options))
    scalar = _SCALARS[kinds.pop()] if len(kinds) == 1 else pa.string()
    return pa.list_(scalar) if isinstance(field, SetField) else scalar


def to_table(rows: Sequence[dict[str, Any]], schema: Any, fields: ResultFields) -> Any:
    """Build a table of rows of cells. What a teacher wrote in a free field may be of any type."""
    named = [column for column in schema if fields.get(column.name)]
    return pa.Table.from_pylist(
        [row | {c.name: _fitted(row.get(c.name), c.type) for c in named} for row in rows], schema
    )


def _fitted(value: Any, type: Any) -> Any:
    if isinstance(value, list) and pa.types.is_list(type):
        return [_fitted(item, type.value_type) for item in value]
    if type == pa.string() and not isinstance(value, str | None):
        return json.dumps(value, ensure_ascii=False)
    if type == pa.float64():
        with suppress(TypeError, ValueError, OverflowError):
            return float(value)
        return None
    return value


def decide_arrow(
    predict: Callable[[Iterable[Document]], list[Decision]],
    data: Any,
    given: Mapping[str, str | None],
    trained: Mapping[str, str],
    schema: Schema,
) -> Any:
    """Decide each row of a batch or table. `given` names the caller's columns, and `trained` training's."""
    if not isinstance(data, pa.RecordBatch | pa.Table):
        raise TypeError(f"predict_arrow takes a pyarrow RecordBatch or Table, not {type(data).__name__}.")
    columns = {field: _column(data, field, given[field], trained) for field in ("text", "title", "id")}
    batches = []
    for start in range(0, len(data), _SLICE_ROWS):  # Python's objects take far more memory than Arrow's.
        texts, titles, ids = (column.slice(start, _SLICE_ROWS).to_pylist() for column in columns.values())
        decisions = predict(Document(a or "", b or "", "") for a, b in zip(texts, titles, strict=True))
        batches.append(to_batch(decisions, [None if id is None else str(id) for id in ids], schema))
    table = pa.Table.from_batches(batches or [to_batch([], [], schema)])
    if isinstance(data, pa.Table):
        return table
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def _column(data: Any, field: str, given: str | None, trained: Mapping[str, str]) -> Any:
    if field == "title" and not given and field not in trained:
        return pa.nulls(len(data))
    wanted = [given] if given else list(dict.fromkeys([trained.get(field, field), field]))
    names = data.schema.names
    matches = ([i for i, name in enumerate(names) if _key(name) == _key(each)] for each in wanted)
    found = next(filter(None, matches), [])
    if len(found) > 1:
        raise SortgateError(
            f'The batch has {len(found)} columns called "{names[found[0]]}". Rename all but one.'
        )
    if not found:
        quoted = " or ".join(f'"{name}"' for name in wanted)
        fault = f"The batch has no column {quoted} (found: {', '.join(names) or 'nothing'})."
        if given or field != "title":
            raise SortgateError(f"{fault} Add it, or name yours with {field}_column.")
        warnings.warn(
            f"{fault} The model was trained with titles, so the certificate may not cover such inputs.",
            RuntimeWarning,
            stacklevel=5,
        )
        return pa.nulls(len(data))
    column = data.column(found[0])
    type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if type not in _STRINGS and not (field == "id" and pa.types.is_integer(type)):
        remedy = "a string or an integer" if field == "id" else "a string"
        raise SortgateError(f'The column "{names[found[0]]}" is of type {type}. Cast it to {remedy}.')
    return column


def _key(name: str) -> str:
    return "".join(name.split()).casefold()


def to_batch(decisions: Sequence[Decision], ids: Sequence[str | None], schema: Schema) -> Any:
    """Turn decisions into a record batch, in which all that `Decision.to_dict` leaves out is null."""
    if schema.named:
        rows = [table_cells(decision) | {"id": id} for decision, id in zip(decisions, ids, strict=True)]
        table = to_table(rows, decision_schema(schema), decision_fields(schema))
        return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
    values: dict[str, Sequence[Any]] = {"id": ids}
    for name in SCHEMA.names[1:]:
        values[name] = list(map(attrgetter(name), decisions))
    for name in CLASSES.columns:
        values[name] = [a if b is None else None for a, b in zip(values[name], values["spans"], strict=True)]
    return pa.record_batch([_array(values[field.name], field.type) for field in SCHEMA], schema=SCHEMA)


def _array(values: Sequence[Any], type: Any) -> Any:
    """Build a nested array from flat columns, which is several times as fast as from a dict for each row."""
    if not type.num_fields:
        return pa.array(values, type)
    absent = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_list(type):
        offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())
        items = _array([item for value in values if value for item in value], type.value_type)
        return pa.ListArray.from_arrays(offsets, items, type, mask=absent)
    children = [
        pa.array([None if value is None else getattr(value, name) for value in values], child_type)
        for name, child_type in [(field.name, field.type) for field in type]
    ]
    return pa.StructArray.from_arrays(children, fields=list(type), mask=absent)
