"""Find the answer in what an LLM or a function returned. The schema's fields then check its values.

Whatever surrounds an answer is dropped: reasoning, prose, a code fence, a Python object. Nothing is guessed,
so prose with no JSON in it is invalid, and so are two answers that differ.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from sortgate.schema import InvalidAnswerError, Schema, Values

_MOST_TRIES = 200
"""So many opening brackets are tried, so that a hostile reply takes little time."""
_TAG = r"(?:think|thinking|thought|reasoning)"
_THOUGHT_STARTS = re.compile(rf"[<\[]{_TAG}[>\]]|<\|channel\|>analysis", re.IGNORECASE)
_THOUGHT_ENDS = re.compile(rf"[<\[]/{_TAG}[>\]]|<\|channel\|>final<\|message\|>", re.IGNORECASE)
_WRAPPED = re.compile(r"```(?:\w*\n|json)?(?P<fenced>.*)```|<(\w+)>(?P<tagged>.*)</\2>", re.DOTALL)
_OPENING = re.compile(r"""(?:\[\s*)?\{\s*["']""")
_HEADING = re.compile(r"\W*(?:final )?(?:answer|label|class|category|classification)\W{0,2}:", re.IGNORECASE)
_REMARK = re.compile("reason|explan|rational|justif|thought|confiden|error", re.IGNORECASE)
_NO_JSON = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def read_answer(reply: Any, schema: Schema, text: str) -> Values:
    """Return the one answer that a reply gives about the text. Raises `InvalidAnswerError` otherwise."""
    try:
        if isinstance(reply, str):
            return _read_text(reply, schema, text)
        return schema.parse(_unwrapped(_plain(reply), schema), text)
    except RecursionError as error:
        raise InvalidAnswerError("The answer is nested too deeply.") from error


def is_whole_json(reply: str) -> bool:
    """Say whether a reply, less its reasoning, is one JSON object that has reached its end."""
    try:
        return isinstance(json.loads(_bare(reply)), dict)
    except _NO_JSON:
        return False


def _read_text(reply: str, schema: Schema, text: str) -> Values:
    with suppress(InvalidAnswerError):
        return schema.parse(reply, text)
    if not (bare := _bare(reply)):
        raise InvalidAnswerError("The answer is empty.")
    found = [_unwrapped(value, schema) for value in _json_values(bare, text)]
    found = [value for value in found if _has_field(value, schema)] or found
    if not found:
        return schema.parse(_HEADING.sub("", bare, count=1) if _HEADING.match(bare) else bare, text)
    first, *others = (schema.parse(value, text) for value in found)
    if not all(schema.agree(other, first) for other in others):
        raise InvalidAnswerError("The reply holds several answers, which differ.")
    return first


def _bare(reply: str) -> str:
    """Drop the reasoning, and a fence or a tag around all that is left."""
    with suppress(*_NO_JSON):
        json.loads(reply)
        return reply.strip()  # A span may quote such tags.
    *thoughts, last = _THOUGHT_ENDS.split(reply)
    kept = [_THOUGHT_STARTS.split(last)[0]]
    # The answer may stand before a thought. A chat template can hide a thought's start.
    if not kept[0].strip():
        kept = [_THOUGHT_STARTS.split(part)[0] for part in thoughts if _THOUGHT_STARTS.search(part)]
    bare = "\n".join(kept).strip()
    if wrapped := _WRAPPED.fullmatch(bare):
        return (wrapped["fenced"] or wrapped["tagged"] or "").strip()
    return bare


def _json_values(reply: str, text: str) -> Iterator[Any]:
    """Yield the reply if it is JSON, or else the objects in it, except those that it quotes from the text."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_conflict, strict=False)
    if reply.startswith(("{", "[", '"')):
        value, end = _decoded(decoder, reply, 0)
        if end == len(reply):
            yield value
            return
    end = 0
    for _ in range(_MOST_TRIES):
        if not (opening := _OPENING.search(reply, end)):
            return
        value, end = _decoded(decoder, reply, opening.start())
        if value is not None and reply[opening.start() : end] not in text:
            yield value
    raise InvalidAnswerError("The reply holds too many objects to tell which is the answer.")


def _decoded(decoder: json.JSONDecoder, reply: str, start: int) -> tuple[Any, int]:
    """Return the value that starts there and its end, or None. Small models also write Python's literals."""
    try:
        return decoder.raw_decode(reply, start)
    except InvalidAnswerError:
        raise
    except _NO_JSON:
        end = reply.rfind("]" if reply[start] == "[" else "}") + 1
    with suppress(*_NO_JSON), warnings.catch_warnings(action="ignore"):
        if isinstance(value := ast.literal_eval(reply[start:end]), dict | list):
            return value, end
    return None, start + 1


def _without_conflict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if any(merged[key] != value for key, value in pairs):
        raise InvalidAnswerError("The answer gives two values for one key.")
    return merged


def _plain(value: Any) -> Any:
    """Turn the objects of structured-output libraries into dicts and lists."""
    if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, BaseModel):
        return value.model_dump() | value.model_dump(by_alias=True)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, SimpleNamespace):
        return _plain(vars(value))
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    return value


def _unwrapped(value: Any, schema: Schema) -> Any:
    """Take an answer out of a list of one, or from under another key that has only remarks beside it."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        inner = _unwrapped(value[0], schema)
        return inner if _has_field(inner, schema) else value
    if not isinstance(value, dict):
        return value
    named = {str(key).strip().lower(): item for key, item in value.items()}
    if _has_field(named, schema):
        return named | value
    given = [item for key, item in named.items() if not _REMARK.search(key)]
    return _unwrapped(given[0], schema) if len(given) == 1 else value


def _has_field(value: Any, schema: Schema) -> bool:
    names = {name for field in schema.fields for name in (field.name, field.name.lower())}
    return isinstance(value, dict) and not names.isdisjoint(value)
