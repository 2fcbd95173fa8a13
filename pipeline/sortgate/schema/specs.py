"""Make a schema of several fields from their specs, from a JSON Schema or from a pydantic model."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sortgate.errors import SortgateError
from sortgate.schema import Schema
from sortgate.schema.field import spelling
from sortgate.schema.named import (
    ChoiceField,
    ConfidenceField,
    NamedField,
    ScoreField,
    SetField,
    TextField,
    Unset,
    YesNoField,
    spelt,
)

MAX_SCORES, MAX_CHOICES, MAX_LABELS, MAX_FIELDS = 21, 1000, 200, 50
TYPES = {
    "choice": ("choices", "nullable"),
    "yes_no": ("nullable",),
    "score": ("min", "max", "within", "nullable"),
    "set": ("choices", "separator"),
    "text": ("stand_in", "form", "nullable"),
    "confidence": ("stand_in", "form", "nullable"),
}
"""The keys that each type's spec may have, beside `type` and `description`."""
SELF_REPORTED = re.compile("confiden(?!tial)|certainty|^probability$", re.IGNORECASE)
_JSON_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": int | float, "array": list}
_FORM_KEYS = ("type", "enum", "minimum", "maximum")
_MOST_REFERENCES = 20


class FieldError(SortgateError):
    """One field cannot be used. The message names it, and says why."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f'The field "{name}" {reason}')
        self.name = name


def from_specs(specs: Mapping[str, Any], *, listed: bool = True) -> Schema:
    """Check each field's spec. Unless they must be `listed`, choices may be left for the data to give."""
    if len(specs) > MAX_FIELDS:
        raise SortgateError(f"An answer may have {MAX_FIELDS} fields, and this one has {len(specs):,}.")
    fields, columns = [], set()
    for name, spec in specs.items():
        if not isinstance(name, str) or not name.strip() or "=" in name or not name.isprintable():
            raise FieldError(str(name), 'needs a name that is printable text, without "=".')
        fields.append(field := _field(name, spec, listed))
        if spelling(field.column) in columns:
            raise FieldError(name, "differs from another only in case or spacing. Rename one of them.")
        columns.add(spelling(field.column))
    if not any(field.compared for field in fields):
        raise SortgateError(
            f"There is nothing to learn: none of the fields ({', '.join(specs) or 'none'}) is a choice, "
            "yes or no, a score or a set. A string needs an `enum` of its choices."
        )
    return Schema(tuple(fields))


def to_specs(schema: Schema) -> dict[str, dict[str, Any]]:
    return {field.name: field.spec() for field in schema.named}


def agreement(schema: Schema) -> dict[str, tuple[str, int]]:
    """Return what decides whether two answers agree: each compared field's type and distance."""
    return {field.name: (field.type, field.spec().get("within", 0)) for field in schema.compared.named}


def with_stand_ins(schema: Schema, stand_ins: Mapping[str, Any]) -> Schema:
    """Return the schema in which the gate gives these values for the fields that it does not learn."""
    specs, passed_on = to_specs(schema), [field.name for field in schema.named if not field.compared]
    for name, value in stand_ins.items():
        if name not in passed_on:
            raise FieldError(name, f"takes no stand-in. Those that do: {', '.join(passed_on) or 'none'}.")
        specs[name]["stand_in"] = value
    return from_specs(specs, listed=False)


def _field(name: str, spec: Any, listed: bool) -> NamedField:
    if not isinstance(spec, Mapping) or not isinstance(spec.get("type"), str) or spec["type"] not in TYPES:
        raise FieldError(name, f"needs a `type`, which is one of: {', '.join(TYPES)}.")
    type, allowed = spec["type"], ("type", "description", *TYPES[spec["type"]])
    if unknown := [key for key in spec if key not in allowed]:
        raise FieldError(name, f"has `{unknown[0]}`. A {type} field may have: {', '.join(allowed)}.")
    if not isinstance(spec.get("nullable", False), bool):
        raise FieldError(name, "needs true or false for `nullable`.")
    common = {"description": str(spec.get("description") or ""), "nullable": spec.get("nullable", False)}
    if type == "yes_no":
        return YesNoField(name, **common)
    if type == "score":
        return _score(name, spec, common)
    if type in ("choice", "set"):
        return _choices(name, spec, common, listed)
    if not isinstance(spec.get("form", {}), Mapping):
        raise FieldError(name, "needs a JSON Schema as its `form`.")
    field = (TextField if type == "text" else ConfidenceField)(name, form=spec.get("form"), **common)
    stand_in, form = spec.get("stand_in", Unset.UNSET), field.form or field.usual_form
    if stand_in is not Unset.UNSET and not (_fits(stand_in, form) or (stand_in is None and field.nullable)):
        wanted = ", ".join(f"{key} {value}" for key, value in form.items() if key != "items")
        raise FieldError(name, f"has the stand-in {stand_in!r}, which does not fit its form: {wanted}.")
    return replace(field, stand_in=stand_in)


def _score(name: str, spec: Mapping[str, Any], common: dict[str, Any]) -> ScoreField:
    low, high, within = spec.get("min"), spec.get("max"), spec.get("within", 0)
    if type(low) is not int or type(high) is not int or low >= high:
        raise FieldError(name, "needs whole numbers as `min` and `max`, the first below the second.")
    if high - low >= MAX_SCORES:
        raise FieldError(
            name,
            f"runs from {low} to {high}, and a score can be learnt with at most {MAX_SCORES} values. "
            "Use a coarser scale, such as 1 to 10.",
        )
    if type(within) is not int or not 0 <= within < high - low:
        raise FieldError(name, f"needs a whole number from 0 to {high - low - 1} as `within`.")
    return ScoreField(name, low, high, within, **common)


def _choices(name: str, spec: Mapping[str, Any], common: dict[str, Any], listed: bool) -> ChoiceField:
    given, is_set = spec.get("choices") or [], spec["type"] == "set"
    if not isinstance(given, Mapping | list | tuple) or not all(map(_is_choice, given)):
        raise FieldError(name, "needs texts or numbers as its `choices`. Put quotes around true or null.")
    described = {key: str(text or "") for key, text in given.items()} if isinstance(given, Mapping) else {}
    common["descriptions"] = {key: text for key, text in described.items() if text}
    if is_set and not isinstance(spec.get("separator") or "", str):
        raise FieldError(name, "needs text as its `separator`.")
    field = ChoiceField(name, tuple(given), **common)
    if is_set:
        field = SetField(name, tuple(given), separator=spec.get("separator"), **common)
    names = [spelling(spelt(value)) for value in ((*given, None) if field.nullable else given)]
    if twins := [each for each in names if names.count(each) > 1]:
        raise FieldError(name, f'has "{twins[0]}" twice, if case and spacing are ignored. Keep one.')
    if len(given) > (most := MAX_LABELS if is_set else MAX_CHOICES):
        raise FieldError(name, f"has {len(given):,} {field.noun}, and at most {most:,} can be learnt.")
    if (listed or given) and len(names) < field.least_choices:
        raise FieldError(name, f"needs at least {field.least_choices} `choices`, or nothing can be learnt.")
    return field


def _is_choice(value: Any) -> bool:
    return bool(spelling(value)) if isinstance(value, str) else _is_number(value)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _fits(value: Any, form: Mapping[str, Any]) -> bool:
    if "enum" in form:
        return value in form["enum"]
    if isinstance(value, bool) or not isinstance(value, _JSON_TYPES.get(str(form.get("type")), object)):
        return False
    if isinstance(value, list):
        return all(_fits(item, form.get("items", {})) for item in value)
    if isinstance(value, int | float):
        return bool(form.get("minimum", value) <= value <= form.get("maximum", value))
    return isinstance(value, str)


def is_json_schema(content: Any) -> bool:
    """Say whether this is the JSON Schema of an object, bare or as a response format or a tool holds it."""
    inner = _unwrapped(content)
    if not isinstance(properties := inner.get("properties"), Mapping):
        return False
    return inner.get("type", "object") == "object" or all(isinstance(p, Mapping) for p in properties.values())


def from_json_schema(content: Any) -> Schema:
    """Take the fields of an object's JSON Schema, or of a pydantic model. None has a stand-in yet."""
    root = _unwrapped(content.model_json_schema() if hasattr(content, "model_json_schema") else content)
    if not is_json_schema(root):
        raise SortgateError("This is no JSON Schema of an object: it has no `properties`.")
    if root.get("type", "object") != "object":
        raise SortgateError(f'The JSON Schema has the type {root["type"]!r}. Make it "object".')
    return from_specs({name: _spec(name, own, root) for name, own in root["properties"].items()})


def _unwrapped(content: Any) -> Mapping[str, Any]:
    if not isinstance(content, Mapping):
        return {}
    for key in ("json_schema", "schema", "function", "parameters", "input_schema"):
        if "properties" not in content and isinstance(content.get(key), Mapping):
            return _unwrapped(content[key])
    return content


def _spec(name: str, given: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    own, nullable = _resolved(name, given, root)
    spec = _typed(name, own, root)
    if nullable and spec["type"] != "set":
        spec["nullable"] = True
    if isinstance(own.get("description"), str):
        spec["description"] = own["description"]
    return spec


def _typed(name: str, own: dict[str, Any], root: Mapping[str, Any]) -> dict[str, Any]:
    type, enum = own.get("type"), own.get("enum")
    form = {key: own[key] for key in _FORM_KEYS if key in own}
    if type == "boolean" or (enum and all(isinstance(value, bool) for value in enum)):
        return {"type": "yes_no"}
    if SELF_REPORTED.search(name) and (enum or type in ("number", "integer", "string")):
        return {"type": "confidence"} | ({} if form == ConfidenceField.usual_form else {"form": form})
    if enum:
        whole = all(isinstance(value, int) for value in enum) and 2 < len(enum) <= MAX_SCORES
        if whole and sorted(enum) == list(range(min(enum), min(enum) + len(enum))):
            return {"type": "score", "min": min(enum), "max": max(enum)}
        return {"type": "choice", "choices": own.get("described") or enum}
    if type == "string":
        return {"type": "text"}
    if type == "integer":
        return {"type": "score", **_range(name, own)}
    if type == "array":
        items, _ = _resolved(name, own.get("items", {}), root)
        if items.get("enum"):
            return {"type": "set", "choices": items.get("described") or items["enum"]}
        if items.get("type") == "string":
            return {"type": "text", "form": {"type": "array", "items": {"type": "string"}}}
        raise FieldError(name, "is a list of what is neither an `enum` nor text, which cannot be learnt.")
    reasons = {
        "number": "is a number with fractions, which cannot be learnt. Make it an integer in a small range.",
        "object": "is an object, which cannot be learnt. Put its keys beside the other fields.",
    }
    raise FieldError(name, reasons.get(str(type), "has no single `type` and no `enum`. Give it one."))


def _range(name: str, own: Mapping[str, Any]) -> dict[str, Any]:
    bounds = {}
    for end, step in (("min", 1), ("max", -1)):
        closed, beyond = own.get(f"{end}imum"), own.get(f"exclusive{end.title()}imum")
        if not _is_number(closed) and not _is_number(beyond):
            raise FieldError(
                name, "is an integer with no range. Give numbers as its `minimum` and `maximum`."
            )
        bounds[end] = int(own[f"{end}imum"]) if _is_number(closed) else int(beyond or 0) + step
    return bounds


def _resolved(name: str, given: Any, root: Mapping[str, Any], depth: int = 0) -> tuple[dict[str, Any], bool]:
    """Follow references and unions. Return one plain schema without null, and whether null is allowed."""
    if not isinstance(given, Mapping) or depth > _MOST_REFERENCES:
        raise FieldError(name, "has a JSON Schema that is no object, or that refers to itself.")
    own = dict(given)
    if "$ref" in own:
        target: Any = root
        for key in str(own.pop("$ref")).removeprefix("#/").split("/"):
            target = target.get(key) if isinstance(target, Mapping) else None
        if not isinstance(target, Mapping):
            raise FieldError(name, "has a `$ref` to what this schema does not hold.")
        return _resolved(name, {**target, **own}, root, depth + 1)
    if union := next((key for key in ("anyOf", "oneOf", "allOf") if isinstance(own.get(key), list)), None):
        parts = [_resolved(name, part, root, depth + 1) for part in own.pop(union)]
        others, nullable = [part for part, _ in parts if part.get("type") != "null"], any(n for _, n in parts)
        if len(others) > 1 and all("enum" in part for part in others):
            described = {v: part.get("description", "") for part in others for v in part["enum"]}
            others = [{"enum": list(described), "described": described}]
        return (others[0] | own if len(others) == 1 else {}), nullable
    if "const" in own:
        own["enum"] = [own.pop("const")]
    types = own["type"] if isinstance(own.get("type"), list) else [own.get("type")]
    nullable = "null" in types or own.get("nullable") is True
    if len(kept := [each for each in types if each not in ("null", None)]) == 1:
        own["type"] = kept[0]
    if "enum" in own:
        if not isinstance(own["enum"], list) or any(isinstance(v, list | dict) for v in own["enum"]):
            raise FieldError(name, "needs a list of texts or numbers as its `enum`.")
        nullable |= None in own["enum"]
        own["enum"] = [value for value in own["enum"] if value is not None]
    return own, nullable
