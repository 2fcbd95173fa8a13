"""The form of a task's replies: find it, read a reply into the fields of a schema, and write one from them.

A request's own schema says what it can. The rest is learnt from the answers: plain text with few values is a
class, and JSON with steady keys has a field for each. A value joins the choices only once two different
inputs have had it, so that one caller's words are never given to another. Free text is never kept at all.
"""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sortgate.errors import SortgateError
from sortgate.proxy.protocols import Format, LeftAloneError
from sortgate.schema import CLASSES, Choice, InvalidAnswerError, Schema, Values
from sortgate.schema.field import spelling
from sortgate.schema.named import spelt
from sortgate.schema.specs import MAX_SCORES, SELF_REPORTED, from_json_schema, from_specs, to_specs
from sortgate.text import normalise

ENOUGH_ANSWERS = 300
"""With so many answers, values that still do not repeat are free text."""
_VALUE_CHARACTERS, _VALUE_WORDS, _MOST_CLASSES, _DEPTH = 200, 8, 500, 4
_UNREPEATED_SHARE, _STEADY_SHARE = 0.25, 0.9
_WHOLE = "answer"
"""The name of the field that is a whole reply, which is no object."""
_REMARK = re.compile(
    "reason|explan|rational|justif|thought|think|analysis|summary|comment|evidence|^why|^notes?$",
    re.IGNORECASE,
)
_FENCE = re.compile(r"(\s*(?:```\w*\s*|<\w+>\s*)?)([{\[].*[}\]])(\s*(?:```|</\w+>)?\s*)", re.DOTALL)

Path = tuple[str, ...]


class TooEarlyError(Exception):
    """More answers are needed to tell few values from free text."""


@dataclass(frozen=True)
class Form:
    """What a schema does not say. It has either `replies`, for plain text, or `paths`, for JSON."""

    replies: dict[str, str] = field(default_factory=dict)
    """Each class's reply, as the upstream most often writes it."""
    paths: dict[str, Sequence[str]] = field(default_factory=dict)
    """The keys that lead to each field or constant, in the order of a reply."""
    constants: dict[str, Any] = field(default_factory=dict)
    optional: Sequence[str] = ()
    """The fields that a reply leaves out when they have no value."""
    learnt: Sequence[str] = ()
    """The fields whose values were learnt, and so may grow."""
    around: Sequence[str] = ("", "")
    """What stands before and after the JSON, such as a code fence."""

    def read(self, schema: Schema, reply: str) -> Values:
        """Return the fields that are compared. Raises `InvalidAnswerError` if the reply has another form."""
        if not self.paths:
            return schema.parse(_label(reply), "")
        compared = {each.name for each in schema.fields if each.compared}
        return schema.parse(
            {name: value for name, value in self._given(reply).items() if name in compared}, ""
        )

    def write(self, values: Values) -> str:
        """Return the reply that has these values: a class as `label`, or every field with its stand-ins."""
        if not self.paths:
            return str(self.replies.get(values["label"], values["label"]))
        root: dict[str, Any] = {}
        for name, path in self.paths.items():
            *parents, key = (_WHOLE, *path)
            node = root
            for parent in parents:
                node = node.setdefault(parent, {})
            if (value := {**self.constants, **values}[name]) is not None or name not in self.optional:
                node[key] = value
        return json.dumps(root[_WHOLE], ensure_ascii=False).join(self.around)

    def novelties(self, schema: Schema, reply: str) -> list[tuple[str, Any]]:
        """Return the values in a reply that a learnt field lacks, each after the field's name."""
        if not self.paths:
            return [("label", reply)] if _is_value(reply) and not _names_a_class(schema, reply) else []
        found = []
        with suppress(InvalidAnswerError):
            given = self._given(reply)
            for each in (each for each in schema.named if each.name in self.learnt):
                value = given.get(each.name)
                items = value if each.type == "set" and isinstance(value, list) else [value]
                new = [v for v in items if (_is_value(v) and not each.find(spelt(v))) or v is None]
                found += [(each.name, v) for v in new if v is not None or not each.nullable]
        return found

    def widened(self, schema: Schema, name: str, value: Any) -> tuple["Form", Schema]:
        """Add a value to a learnt field, if it can take one more of that type."""
        if not self.paths:
            if len(schema.entries) >= _MOST_CLASSES or _names_a_class(schema, value):
                return self, schema
            classes = Schema.of_kind(CLASSES.kind, (*schema.entries, Choice(_label(value))))
            return replace(self, replies=self.replies | {_label(value): value}), classes
        spec = (specs := to_specs(schema))[name]
        if value is None:
            spec["nullable"] = True
        elif spec["type"] == "score" and isinstance(value, int):
            spec |= {"min": min(spec["min"], value), "max": max(spec["max"], value)}
        elif isinstance(choices := spec.get("choices"), dict):
            choices[value] = ""
        else:
            spec["choices"] = [*(choices or ()), value]
        with suppress(SortgateError):
            return self, from_specs(specs)
        return self, schema

    def _given(self, reply: str) -> dict[str, Any]:
        leaves = dict(_leaves(_json(reply)[0]))
        if leaves.keys() - set(map(tuple, self.paths.values())):
            raise InvalidAnswerError("The answer has other keys than usual.")
        return {name: leaves.get(tuple(path)) for name, path in self.paths.items()}


def may_be_an_answer(reply: str) -> bool:
    """Say whether a reply is short or is JSON. No other can belong to a task."""
    return len(reply) <= _VALUE_CHARACTERS or bool(_FENCE.fullmatch(reply))


def gist(reply: str) -> Hashable:
    """Return what a reply decides, as far as that can be told before its form is known."""
    with suppress(InvalidAnswerError):
        leaves = _leaves(_json(reply)[0])
        return repr([(path, value) for path, value in leaves if not (path and _is_passed_on(path[-1]))])
    return reply


def find_form(format: Format, replies: Sequence[str]) -> tuple[Form, Schema]:
    """Raises `LeftAloneError` if the replies hold nothing to learn, or `TooEarlyError`."""
    parsed = []
    for reply in replies:
        with suppress(InvalidAnswerError):
            parsed.append(_json(reply))
    if len(parsed) >= _STEADY_SHARE * len(replies):
        return _json_form(format, parsed)
    if format.kind == "tool":
        raise LeftAloneError("unsteady_form")
    form, schema = Form(), Schema.of_kind(CLASSES.kind)
    for reply in _few_values(replies, len(replies)):
        form, schema = form.widened(schema, "label", reply)
    if len(schema.entries) < 2:
        raise TooEarlyError if len(replies) < ENOUGH_ANSWERS else LeftAloneError("free_text")
    return form, schema


def _json_form(format: Format, parsed: list[tuple[Any, tuple[str, str]]]) -> tuple[Form, Schema]:
    rows = [dict(_leaves(value)) for value, _ in parsed]
    declared = dict(_declared_leaves(format.schema, format.schema)) if format.schema else {}
    seen = Counter(path for row in rows for path in row)
    paths = [*dict.fromkeys([*(p for row in rows for p in row if seen[p] > 1 or p in declared), *declared])]
    steady = [path for path in paths if path in declared or seen[path] >= _STEADY_SHARE * len(rows)]
    parents = {path[:end] for path in steady for end in range(len(path))}  # An object that may be null.
    steady = [path for path in steady if path not in parents]
    if sum(row.keys() <= set(steady) for row in rows) < _STEADY_SHARE * len(rows):
        raise LeftAloneError("unsteady_form")
    named = {re.sub("[=\n]", "_", ".".join(path)) or _WHOLE: path for path in steady}
    specs, constants, learnt = {}, {}, []
    optional = [name for name, path in named.items() if seen[path] < len(rows)]
    for name, path in named.items():
        own = declared.get(path, {})
        allowed = [own["const"]] if "const" in own else list(own.get("enum") or ())
        if len(allowed) == 1:
            [constants[name]] = allowed
            continue
        values, spec = [row.get(path) for row in rows], _declared_spec(name, own, format.schema or {})
        if not spec or spec["type"] == "text":
            spec = _learnt_spec(name, values)
            if spec["type"] in ("choice", "set", "score"):
                learnt.append(name)
        specs[name] = spec | {"nullable": True} if None in values and spec["type"] != "set" else spec
    try:
        schema = from_specs(specs)
    except SortgateError as error:
        raise LeftAloneError("free_text") from error
    [(around, _)] = Counter(around for _, around in parsed).most_common(1)
    form = Form(paths=dict(named), constants=constants, optional=optional, learnt=learnt, around=around)
    return form, schema


def _declared_spec(name: str, own: Mapping[str, Any], root: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return None if the request's schema does not say enough. Free text needs another field beside it."""
    with suppress(SortgateError):
        alone = {**root, "type": "object", "properties": {name: own, f"{name} too": {"type": "boolean"}}}
        return to_specs(from_json_schema(alone))[name]
    return None


def _learnt_spec(name: str, values: list[Any]) -> dict[str, Any]:
    given = [value for value in values if value is not None]
    types = set(map(type, given))
    if types == {bool}:
        return {"type": "yes_no"}
    if types == {list}:
        items = [item for value in given for item in value]
        if not _is_passed_on(name) and (labels := _few_values(items, len(values), least=1)):
            return {"type": "set", "choices": labels}
        return {"type": "text", "form": {"type": "array"}}
    if not _is_passed_on(name):
        if types == {int} and 0 < max(given) - min(given) < MAX_SCORES:
            return {"type": "score", "min": min(given), "max": max(given)}
        if choices := _few_values(given, len(values), least=1 if None in values else 2):
            return {"type": "choice", "choices": choices}
    form = {"type": "number" if given and types <= {int, float} else "string"}
    return {"type": "confidence" if SELF_REPORTED.search(name) else "text", "form": form}


def _few_values(values: Sequence[Any], answers: int, least: int = 2) -> list[Any]:
    """Return the values that repeat, the commonest first, or [] if these are free text."""
    counts = Counter(value for value in values if _is_value(value))
    if counts.total() < _STEADY_SHARE * len(values):
        return []
    repeated: dict[str, Any] = {}
    for value, count in counts.most_common():
        if count > 1:
            repeated.setdefault(spelling(str(value)), value)
    unrepeated = len(values) - sum(count for count in counts.values() if count > 1)
    if len(repeated) >= least and unrepeated <= _UNREPEATED_SHARE * len(values):
        return [*repeated.values()]
    is_prose = sum(len(str(value).split()) > _VALUE_WORDS for value in counts) > len(counts) / 2
    if answers < ENOUGH_ANSWERS and not is_prose and (repeated or answers < ENOUGH_ANSWERS / 3):
        raise TooEarlyError
    return []


def _is_value(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _VALUE_CHARACTERS and bool(spelling(value)) and _label(value).isprintable()
    return type(value) in (int, float)


def _is_passed_on(name: str) -> bool:
    return bool(_REMARK.search(name.rpartition(".")[2]) or SELF_REPORTED.search(name))


def _label(reply: str) -> str:
    return " ".join(normalise(reply).split())


def _names_a_class(schema: Schema, reply: str) -> bool:
    with suppress(InvalidAnswerError):
        return bool(schema.parse(_label(reply), ""))
    return False


def _json(reply: str) -> tuple[Any, tuple[str, str]]:
    """Return the object or the list that a reply is, and what stands around it."""
    if found := _FENCE.fullmatch(reply):
        with suppress(ValueError, RecursionError):
            return json.loads(found[2], parse_constant=lambda _: None), (found[1], found[3])
    raise InvalidAnswerError("The answer is not JSON.")


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not isinstance(value, dict) or len(path) >= _DEPTH:
        yield path, value
        return
    for key, inner in value.items():
        yield from _leaves(inner, (*path, key))


def _declared_leaves(own: Any, root: Any, path: Path = ()) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """Yield the schema of each value that `_leaves` would find."""
    own = own if isinstance(own, dict) else {}
    section, _, name = str(own.get("$ref", "")).removeprefix("#/").partition("/")
    with suppress(LookupError, TypeError):
        own = root[section][name] | {key: value for key, value in own.items() if key != "$ref"}
    if isinstance(own.get("properties"), dict) and len(path) < _DEPTH:
        for key, inner in own["properties"].items():
            yield from _declared_leaves(inner, root, (*path, key))
    elif own.get("type") != "object":
        yield path, own
