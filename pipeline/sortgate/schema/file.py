"""Read and write classes.yaml: classes with subclasses, the labels of spans, or several fields."""

import io
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from sortgate.errors import SortgateError, printable
from sortgate.schema import Choice, Schema
from sortgate.schema.classes import ClassField
from sortgate.schema.field import spelling
from sortgate.schema.named import NamedField
from sortgate.schema.spans import SpansField
from sortgate.schema.specs import from_json_schema, from_specs, is_json_schema, to_specs
from sortgate.text import normalise

_MAX_BYTES = 1_000_000
_SHAPE = "Write one `name: description` on each line."
_HEADINGS = ("spans", "classes", "labels", "categories", "intents", "topics")
_ABOUT_THE_FILE = ("task", "name", "title", "description", "version", "language")
_NAME_KEYS = ("name", "label", "class", "category", "intent", "topic")
_DESCRIPTION_KEYS = ("description", "desc", "definition")
_NOTHING = ("", "null", "~", None)
_LINES_SHOWN, _CHARACTERS_SHOWN, _SENTENCE_WORDS = 40, 100, 4


def to_yaml(schema: Schema) -> str:
    if schema.named:
        return _dump({"fields": to_specs(schema)})
    [field] = schema.fields
    tree: dict[str, Any] = {}
    for entry in field.entries:
        if entry.sublabel:
            tree[entry.label]["subclasses"][entry.sublabel] = entry.description
        elif entry in field.choices:
            tree[entry.label] = entry.description
        else:
            tree[entry.label] = {"description": entry.description, "subclasses": {}}
    return _dump({"spans": tree} if isinstance(field, SpansField) else tree)


def with_specs(path: Path, schema: Schema) -> str:
    """Return a classes.yaml with this schema's stand-ins and distances in it, and its comments kept."""
    content = YAML().load(path.read_bytes())
    if not _lists_fields(content):
        return to_yaml(schema)
    for name, spec in to_specs(schema).items():
        content["fields"][name].update({key: spec[key] for key in ("within", "stand_in") if key in spec})
    return _dump(content)


def _dump(content: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**20
    yaml.dump(content, text)
    return text.getvalue()


def show_classes(schema: Schema) -> list[str]:
    """Return lines that list the classes, so that a person can see how their file was read."""
    if schema.named:
        return [printable(_show_field(field)) for field in schema.named]
    lines = []
    for entry in schema.entries[:_LINES_SHOWN]:
        line = f"    {entry.name}" if entry.sublabel else f"  {entry.name}"
        line = printable(f"{line}: {entry.description}" if entry.description else line)
        lines.append(line if len(line) <= _CHARACTERS_SHOWN else f"{line[: _CHARACTERS_SHOWN - 1]}…")
    if len(schema.entries) > _LINES_SHOWN:
        lines.append(f"  and {len(schema.entries) - _LINES_SHOWN:,} more, which classes.yaml lists")
    if any(len((entry.sublabel or "").split()) >= _SENTENCE_WORDS for entry in schema.entries):
        lines.append(
            "What is listed under a class was read as its subclasses, of which the teacher must pick one. "
            "If those are examples, move them into its description in classes.yaml."
        )
    return lines


def _show_field(field: NamedField) -> str:
    names = ", ".join(choice.name for choice in field.listed)
    line = f"  {field.name} ({field.type}): {field.summary}" + (f": {names}" if names else "")
    return line if len(line) <= _CHARACTERS_SHOWN or not names else f"{line[: _CHARACTERS_SHOWN - 1]}…"


def read_classes(path: Path) -> Schema:
    """Read a list of classes, of span labels or of fields, or a JSON Schema."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise SortgateError(f"{path} has more than {_MAX_BYTES:,} bytes, so it is no list of classes.")
        # Every value is text: `no` is no boolean, and `007` no number.
        content = YAML(typ="base").load(source := path.read_bytes())
        if has_fields := _lists_fields(content) or is_json_schema(content):
            content = _typed(source)
    except OSError as error:
        raise SortgateError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except (YAMLError, RecursionError) as error:
        said = " ".join(str(error).replace('in "<byte string>", ', "").split())
        raise SortgateError(
            f"{path} is not YAML in UTF-8: {said}. {_SHAPE} Put quotes around a text that holds a colon."
        ) from error
    try:
        if not has_fields:
            return classes_from(content)
        return from_specs(content["fields"]) if _lists_fields(content) else from_json_schema(content)
    except SortgateError as error:
        raise SortgateError(f"{path}: {error}") from error


def _lists_fields(content: Any) -> bool:
    return isinstance(content, dict) and list(content) == ["fields"] and isinstance(content["fields"], dict)


def _typed(source: bytes) -> Any:
    """Read the file again, with its numbers and booleans. JSON's escapes of an emoji are no valid YAML."""
    with suppress(ValueError):
        return json.loads(source)
    return YAML(typ="safe").load(source)


def classes_from(content: Any) -> Schema:
    heading, pairs = _under_heading(_pairs(content))
    entries = []
    for label, value in pairs:
        description, below = _described(label, value)
        if below and "spans" in (heading, spelling(label)):
            raise SortgateError("A task has classes or `spans:`, and a span's label has no subclasses.")
        entries.append(Choice(label, None, description))
        for sublabel, inner in below:
            description, deeper = _described(sublabel, inner)
            if deeper:
                raise SortgateError(f'"{sublabel}" has classes of its own. There can be only two levels.')
            entries.append(Choice(label, sublabel, description))
    _refuse_twins(entry.name for entry in entries)
    field = (SpansField if heading == "spans" else ClassField)(tuple(entries))
    if len({choice.label for choice in field.choices}) < field.least_choices:
        raise SortgateError(f"There must be two classes or more, or `spans:` with its labels. {_SHAPE}")
    return Schema((field,))


def _under_heading(top: list[tuple[str, Any]]) -> tuple[str | None, list[tuple[str, Any]]]:
    """Return the heading that the classes stand under, such as `labels:`, or None; and the classes."""
    keys = {spelling(key): value for key, value in top}
    headings = [key for key in _HEADINGS if isinstance(keys.get(key), list | dict)]
    if len(top) > 1:  # Beside other keys, one with a description or subclasses is a class of that name.
        headings = [key for key in headings if not _is_described(keys[key])]
    if not headings:
        return None, top
    heading = headings[0]
    if others := [key for key, _ in top if spelling(key) not in (heading, *_ABOUT_THE_FILE)]:
        raise SortgateError(
            f'"{others[0]}" stands beside the list `{heading}:`. If that list holds the classes, remove '
            f'"{others[0]}". If "{heading}" is a class itself, put its list under `subclasses:`.'
        )
    return heading, _pairs(keys[heading])


def _pairs(section: Any) -> list[tuple[str, Any]]:
    """Read a mapping, or a list of names, of `name: description` or of `{name, description}`."""
    if isinstance(section, dict):
        return [(_name(name), value) for name, value in section.items()]
    if not isinstance(section, list):
        raise SortgateError(f"This is no list of classes. {_SHAPE}")
    records = [_lowered(item) if isinstance(item, dict) else {} for item in section]
    pairs: list[tuple[str, Any]] = []
    for item, fields in zip(section, records, strict=True):
        if name_key := _name_key(fields, records):
            rest = {key: value for key, value in fields.items() if key not in (name_key, "id")}
            pairs.append((_name(fields[name_key]), {"description": ""} | rest))
        else:
            pairs += _pairs(item) if isinstance(item, dict) else [(_name(item), "")]
    return pairs


def _name_key(fields: dict[str, Any], records: list[dict[str, Any]]) -> str | None:
    """Return the key that holds a record's name. A lone `name: text` is a class, unless others have it."""
    for key in _NAME_KEYS:
        if key in fields and (len(fields) > 1 or sum(key in other for other in records) > 1):
            return key
    return None


def _described(name: str, value: Any) -> tuple[str, list[tuple[str, Any]]]:
    """Return a class's description and its subclasses."""
    if not isinstance(value, dict | list):
        return _description(value), []
    if isinstance(value, list) or not _is_described(value):
        return "", _pairs(value)
    fields = _lowered(value)
    descriptions = [fields.pop(key) for key in _DESCRIPTION_KEYS if key in fields]
    below = fields.pop("subclasses", "")
    if fields:
        raise SortgateError(
            f'"{name}" has `{next(iter(fields))}`. A class may have a `description` and `subclasses`, and no '
            "more. Remove it, or move what it says into the description."
        )
    if not all(isinstance(each, str) for each in descriptions):
        raise SortgateError(f'The description of "{name}" must be text. Put quotes around it.')
    return " ".join(map(_description, descriptions)), _pairs(below if below not in _NOTHING else [])


def _is_described(value: Any) -> bool:
    return isinstance(value, dict) and not _lowered(value).keys().isdisjoint(
        (*_DESCRIPTION_KEYS, "subclasses")
    )


def _lowered(fields: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in fields.items()}


def _description(value: str | None) -> str:
    return "" if value in _NOTHING else " ".join(_whole_characters(str(value)).split())


def _whole_characters(text: str) -> str:
    """Join the two escapes as which JSON spells an emoji. YAML reads them as two broken characters."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _name(name: Any) -> str:
    if not isinstance(name, str) or not spelling(_whole_characters(name)):
        raise SortgateError(f"A class has no name. {_SHAPE}")
    return " ".join(normalise(_whole_characters(name)).split())  # As training spells it.


def _refuse_twins(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if spelling(name) in seen:
            raise SortgateError(f'"{seen[spelling(name)]}" and "{name}" are one name. Keep one of them.')
        seen[spelling(name)] = name
