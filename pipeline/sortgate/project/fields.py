"""What the options `--field`, `--within`, `--stand-in` and `--schema` say of an answer's several fields."""

import json
import pkgutil
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sortgate.data.fields import guess_spec
from sortgate.errors import SortgateError
from sortgate.inputs import Record
from sortgate.schema import Schema
from sortgate.schema.file import read_classes
from sortgate.schema.named import TextField
from sortgate.schema.specs import TYPES, FieldError, from_json_schema, from_specs, to_specs, with_stand_ins


@dataclass(frozen=True)
class FieldOptions:
    fields: Sequence[str] = ()
    """Each is NAME, or NAME:TYPE."""
    within: Sequence[str] = ()
    stand_ins: Sequence[str] = ()
    """Both are NAME=VALUE."""

    @property
    def types(self) -> dict[str, str | None]:
        """Each field's type by its name, or None where the data is to tell it."""
        types: dict[str, str | None] = {}
        for given in self.fields:
            name, _, type = given.rpartition(":")
            if not name or type not in TYPES:
                name, type = given, ""
            if name in types:
                raise SortgateError(f'The field "{name}" is given twice. Remove one.')
            types[name] = type or None
        return types

    def schema_of(self, records: Sequence[Record]) -> Schema:
        """Take each field's type from its cells. Rows that are blank throughout say nothing of it."""
        rows = [r.fields for r in records if r.fields and not r.problem and any(r.fields.values())]
        if not rows and (faults := [record.fault for record in records if record.problem]):
            raise SortgateError(faults[0])
        specs = {
            name: guess_spec(name, [row[name] for row in rows], type) for name, type in self.types.items()
        }
        return self.applied(from_specs(specs, listed=False))

    def applied(self, schema: Schema) -> Schema:
        """Return the schema with these distances and stand-ins."""
        if not self.within and not self.stand_ins:
            return schema
        if not schema.named:
            raise SortgateError("--within and --stand-in are for an answer with fields. Leave them out.")
        specs = to_specs(schema)
        for name, distance in _pairs(self.within, "--within", "score=1", schema):
            if specs[name]["type"] != "score":
                raise FieldError(name, f"is of the type {specs[name]['type']}, and --within is for a score.")
            specs[name]["within"] = _from_json(distance)
        fields = {field.name: field for field in schema.named}
        stand_ins = {}
        for name, text in _pairs(self.stand_ins, "--stand-in", "reason=n/a", schema):
            field = fields[name]
            is_text = isinstance(field, TextField) and field.json_type == "string"
            stand_ins[name] = (
                text if is_text and not (field.nullable and text == "null") else _from_json(text)
            )
        return with_stand_ins(from_specs(specs, listed=False), stand_ins)


def _pairs(given: Sequence[str], option: str, example: str, schema: Schema) -> list[tuple[str, str]]:
    names = [field.name for field in schema.named]
    pairs = []
    for each in given:
        name, equals, value = each.partition("=")
        if not equals or name not in names:
            raise SortgateError(
                f"Give {option} a field and a value, such as {example}. The fields are: {', '.join(names)}."
            )
        pairs.append((name, value))
    return pairs


def _from_json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def read_schema_option(given: str) -> Schema:
    """Read a file, or import a pydantic model given as MODULE:CLASS from the current folder or an install."""
    name = given.removeprefix("python:")
    if Path(given).exists() or not re.fullmatch(r"[\w.]+:[\w.]+", name):
        if given.endswith(".py"):
            raise SortgateError(f"Give a pydantic model as --schema {Path(given).stem}:CLASS.")
        return read_classes(Path(given))
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        model = pkgutil.resolve_name(name.replace(".py:", ":"))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise SortgateError(
            f"--schema {given} cannot be imported ({error}). Give a JSON Schema file, or MODULE:CLASS with a "
            "module that is installed or lies in this folder."
        ) from error
    if not hasattr(model, "model_json_schema"):
        raise SortgateError(f"--schema {given} is no pydantic model. Give a subclass of BaseModel.")
    return from_json_schema(model)
