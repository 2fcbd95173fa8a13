"""Read the input, output and error files of OpenAI's Batch API, for Chat Completions and for Responses."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from sortgate.errors import SortgateError
from sortgate.inputs.files import unpacked
from sortgate.inputs.objects import line_values
from sortgate.inputs.records import InputError, reading
from sortgate.inputs.table import JsonValue

_LINES_TO_PEEK = 5
_TEXT_PARTS = ("text", "input_text", "output_text")


@dataclass(frozen=True)
class Exchange:
    """One request and its reply, or the fault that leaves it without one."""

    place: str
    text: str = ""
    reply: str = ""
    model: str = ""
    fault: str = ""


class _NoTextError(Exception):
    """Its argument is the cause."""


def is_batch(path: Path, encoding: str | None) -> bool:
    with suppress(InputError):
        return any(_side(line.value) for line in islice(_lines(path, encoding), _LINES_TO_PEEK))
    return False


def read_batches(files: Sequence[Path], encoding: str | None) -> Iterator[Exchange]:
    """Join requests and results on custom_id, whatever their files and order. A retry's success wins."""
    asked: dict[str, Exchange] = {}
    replied: dict[str, Exchange] = {}
    for file in files:
        for line in _lines(file, encoding):
            value: Any = line.value
            if line.problem or not (side := _side(value)):
                fault = line.problem.detail if line.problem else "The line is no request and no result."
                yield Exchange(f"{file} {line.place}", fault=fault)
                continue
            id = str(value["custom_id"])
            found, new = (asked, _request(id, value)) if side == "request" else (replied, _result(id, value))
            old = found.get(id, new)
            if old != new and (side == "request" or not (old.fault or new.fault)):
                raise SortgateError(
                    f'{file} {line.place} has the custom_id "{id}" of another {side}. '
                    "Import each batch's input and output by themselves."
                )
            found[id] = old if new.fault else new
    if not (asked and replied):
        lacking = "output file, which has the answers" if asked else "input file, which has the texts"
        raise SortgateError(f"{files[0]} is a batch file. Name the batch's {lacking}, too.")

    for id, request in asked.items():
        result = replied.pop(id, Exchange(id, fault="It has no result."))
        yield Exchange(id, request.text, result.reply, request.model, request.fault or result.fault)
    yield from (Exchange(id, fault="It has no request.") for id in replied)


def shared_ends(texts: Sequence[str]) -> int:
    """Count the characters that all these texts share at their start and their end, as a template's are."""
    reversed_texts = [text[::-1] for text in texts]
    return sum(len(os.path.commonprefix(each)) for each in (texts, reversed_texts))  # noqa: RUF071


def _lines(path: Path, encoding: str | None) -> Iterator[JsonValue]:
    with reading(str(path)), unpacked(path) as (stream, _):
        yield from line_values(stream, str(path), encoding)


def _side(line: Any) -> str | None:
    match line:
        case {"custom_id": _, "body": dict()}:
            return "request"
        case {"custom_id": _, "response": dict()} | {"custom_id": _, "error": dict()}:
            return "result"
    return None


def _request(id: str, line: dict[str, Any]) -> Exchange:
    """The text is the last user message, since the earlier ones are examples."""
    body = line["body"]
    content = messages = body.get("messages", body.get("input"))
    if isinstance(messages, list):
        from_user = [each for each in messages if isinstance(each, dict) and each.get("role") == "user"]
        content = from_user[-1].get("content") if from_user else None
    try:
        return Exchange(id, text=_text(content, "user message"), model=str(body.get("model") or ""))
    except _NoTextError as error:
        return Exchange(id, fault=str(error))


def _result(id: str, line: dict[str, Any]) -> Exchange:
    try:
        return Exchange(id, reply=_reply(line))
    except _NoTextError as error:
        return Exchange(id, fault=str(error))


def _reply(line: dict[str, Any]) -> str:
    match line:
        case {"error": dict() as error} | {"response": {"body": {"error": dict() as error}}}:
            raise _NoTextError(f"It failed with {error.get('code') or error.get('type') or 'an error'}.")
        case {"response": {"status_code": int(status)}} if status != 200:
            raise _NoTextError(f"It failed with status {status}.")
    match line["response"].get("body"):
        case {"choices": [{"finish_reason": "length"}, *_]} | {"status": "incomplete"}:
            raise _NoTextError("The answer was cut off.")
        case {"choices": [{"message": {"refusal": str(refusal)}}, *_]} if refusal:
            raise _NoTextError("The teacher refused it.")
        case {"choices": [{"message": {"tool_calls": [{"function": {"arguments": str(arguments)}}]}}, *_]}:
            return arguments
        case {"choices": [{"message": {"content": content}}, *_]}:
            return _text(content, "reply")
        case {"output": [*_, {"type": "function_call", "arguments": str(arguments)}]}:
            return arguments
        case {"output": [*_, {"type": "message", "content": content}]}:
            return _text(content, "reply")
    raise _NoTextError("It has no reply.")


def _text(content: Any, what: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise _NoTextError(f"It has no {what}.")
    if not all(isinstance(part, dict) and part.get("type") in _TEXT_PARTS for part in content):
        raise _NoTextError(f"Its {what} holds something other than text.")
    return "\n".join(str(part.get("text", "")) for part in content)
