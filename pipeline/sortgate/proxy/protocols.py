"""Chat Completions, Responses and Messages: read a request and a reply of each, and write a reply.

Only what is listed here is understood. A request with any other field, role or part is left alone.
"""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

_IGNORED = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty"),
    *("user", "metadata", "safety_identifier", "service_tier", "parallel_tool_calls", "truncation"),
    *("prompt_cache_key", "prompt_cache_retention", "cache_control", "stream_options"),
}
"""These change how an answer is drawn or billed, and not what is asked."""
_OPTIONS = ("stop", "stop_sequences", "logit_bias", "reasoning_effort", "verbosity", "chat_template_kwargs")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_AMPLE_TOKENS = 256
"""A lower limit may cut an answer short, so it is a part of the question."""
_ONLY_AS: dict[str, tuple[Any, str]] = {
    "stream": (False, "stream"),
    "n": (1, "several_choices"),
    "logprobs": (False, "logprobs"),
    "top_logprobs": (0, "logprobs"),
    "previous_response_id": (None, "conversation"),
    "conversation": (None, "conversation"),
    "store": (False, "stored"),
    "background": (False, "stored"),
    "thinking": ({"type": "disabled"}, "reasoning"),
}
"""The one value of each field that can be answered, and the reason for leaving any other alone."""
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_TEXT_PARTS = ("text", "input_text", "output_text")

Json = dict[str, Any]


class LeftAloneError(Exception):
    """Its argument is a key of `overview.REASONS`."""


@dataclass(frozen=True)
class Format:
    """The form of answer that a request asks for: text, json, schema or tool."""

    kind: str = "text"
    name: str = ""
    description: str = ""
    schema: Json | None = None


@dataclass(frozen=True)
class Call:
    """A request, in terms that all three protocols share."""

    model: str
    format: Format
    roles: tuple[str, ...]
    texts: tuple[str, ...]
    options: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Said:
    """What the upstream replied."""

    text: str | None
    """The content, or the arguments of its one tool call. None if it refused, or gave something else."""
    cut_off: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0


@dataclass(frozen=True)
class Protocol:
    path: str
    take: Callable[[Json], tuple[Format, list[Any]]]
    """Remove the protocol's own fields from a request, and return its format and messages."""
    write: Callable[[Call, str], Json]
    """Return a reply with this content, or these arguments, and no usage."""

    def read(self, request: Any, base_path: str = "") -> Call:
        """Raises `LeftAloneError` unless a reply of ours could stand for the upstream's."""
        if not isinstance(request, dict):
            raise LeftAloneError("not_understood")
        rest = {name: value for name, value in _given(request).items() if name not in _IGNORED}
        for name, (allowed, reason) in _ONLY_AS.items():
            if rest.pop(name, allowed) != allowed:
                raise LeftAloneError(reason)
        try:
            format, messages = self.take(rest)
            parts = [part for message in messages for part in _parts(message)]
            options = {name: rest.pop(name) for name in _OPTIONS if name in rest}
            limit = min([rest.pop(name) for name in _LIMITS if name in rest], default=_AMPLE_TOKENS)
            options |= _given(
                {"max_tokens": limit if limit < _AMPLE_TOKENS else None, "path": base_path or None}
            )
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise LeftAloneError("not_understood") from error
        model = rest.pop("model", "")
        if rest or not parts or not isinstance(model, str):
            raise LeftAloneError("not_understood")
        roles, texts = zip(*parts, strict=True)
        return Call(model, format, roles, texts, options)


def protocol_at(path: str) -> tuple[Protocol, str] | None:
    """Return a path's protocol, and what stands before it, which names the model on some servers."""
    for protocol in (CHAT, RESPONSES, MESSAGES):
        if path.endswith(protocol.path):
            return protocol, path.removesuffix(protocol.path).removesuffix("/v1")
    return None


def read_reply(reply: Any, format: Format) -> Said | None:
    """Read a reply of any of the three protocols. Return None for an error, or for anything else."""
    match reply:
        case {"choices": [{"message": dict() as message} as choice]}:
            items, ending = [*_chat_items(message)], choice.get("finish_reason")
        case {"output": list() as output} if not reply.get("error"):
            items = [part for item in output for part in _content_of(item)]
            ending = "length" if reply.get("status") == "incomplete" else reply.get("status")
        case {"content": list() as items}:
            ending = reply.get("stop_reason")
        case _:
            return None
    text = None if ending in ("content_filter", "refusal") else _answer_in(items, format)
    return Said(text, ending in ("length", "max_tokens"), *_usage(reply.get("usage")))


def _chat_items(message: Json) -> Iterator[Any]:
    if message.get("refusal"):
        yield {"type": "refusal"}
    if message.get("content"):
        yield {"type": "text", "text": message["content"]}
    for call in message.get("tool_calls") or ():
        yield {"type": "function_call"} | call.get("function", {})


def _content_of(item: Any) -> list[Any]:
    return item.get("content") or [] if isinstance(item, dict) and item.get("type") == "message" else [item]


def _answer_in(items: list[Any], format: Format) -> str | None:
    texts, arguments = [], []
    for item in items:
        match item:
            case {"type": "text" | "output_text", "text": str(text)}:
                texts.append(text)
            case {"type": "function_call", "name": format.name, "arguments": str(given)}:
                arguments.append(given)
            case {"type": "tool_use", "name": format.name, "input": given}:
                arguments.append(json.dumps(given))
            case {"type": "reasoning" | "thinking" | "redacted_thinking"}:
                pass
            case _:
                return None
    if format.kind == "tool":
        return arguments[0] if len(arguments) == 1 else None
    return "".join(texts) if texts and not arguments else None


def _usage(usage: Any) -> tuple[int, int, int]:
    """Return the tokens of input and of output, and the part of the input that was cached."""

    def total(counts: Any, *names: str) -> int:
        found = [counts.get(name) for name in names] if isinstance(counts, dict) else []
        return sum(count for count in found if isinstance(count, int) and 0 < count < 2**29)

    if not isinstance(usage, dict):
        return 0, 0, 0
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return (
        total(usage, "prompt_tokens")
        or total(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        total(usage, "completion_tokens") or total(usage, "output_tokens"),
        total(details, "cached_tokens") or total(usage, "cache_read_input_tokens"),
    )


def _parts(message: Json) -> Iterator[tuple[str, str]]:
    """Yield a message's role with each of its texts."""
    if message.get("role") not in _ROLES or message.get("tool_calls") or message.get("function_call"):
        raise LeftAloneError("tools")
    if _given(message).keys() - {"role", "content", "type", "cache_control"}:
        raise LeftAloneError("not_understood")
    content = message["content"]
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if part["type"] not in _TEXT_PARTS or not isinstance(part["text"], str):
            raise LeftAloneError("tools" if part["type"] in ("tool_use", "tool_result") else "not_text")
        yield _ROLES[message["role"]], part["text"]


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _declared(kind: str, about: Json, schema: Any) -> Format:
    if not isinstance(schema, dict):
        raise LeftAloneError("not_understood")
    return Format(kind, str(about.get("name") or ""), str(about.get("description") or ""), _unstrict(schema))


def _unstrict(schema: Any) -> Any:
    """Drop what clients add for strict mode, so that a schema is the same whether they did or not."""
    if not isinstance(schema, dict):
        return [*map(_unstrict, schema)] if isinstance(schema, list) else schema
    return {k: _unstrict(v) for k, v in schema.items() if (k, v) != ("additionalProperties", False)}


def _format(asked: Json | None, tools: list[Json] | None, forced: str | None) -> Format:
    """`forced` is the name of the tool that must be called, or "" if any must, or None if none need be."""
    kind = asked["type"] if asked else "text"
    if tools:
        tool, *others = tools
        is_function = tool.get("type", "function") in ("function", "custom")
        if others or not is_function or forced not in ("", tool.get("name")) or kind != "text":
            raise LeftAloneError("tools")
        return _declared("tool", tool, tool.get("parameters") or tool.get("input_schema"))
    if asked and kind == "json_schema":
        return _declared("schema", asked, asked.get("schema"))
    if forced is not None or kind not in ("text", "json_object") or (asked and len(asked) > 1):
        raise LeftAloneError("not_understood")
    return Format("text" if kind == "text" else "json")


def _forced(choice: Any) -> str | None:
    match choice:
        case "required" | {"type": "any"}:
            return ""
        case {"function": {"name": str(name)}} | {"type": "function" | "tool", "name": str(name)}:
            return name
    return None


def _system(content: Any) -> list[Json]:
    return [{"role": "system", "content": content}] if content else []


def _take_chat(request: Json) -> tuple[Format, list[Any]]:
    asked = request.pop("response_format", None)
    asked = asked and asked | asked.get("json_schema", {})
    tools = [tool.get("function") or {"type": None} for tool in request.pop("tools", [])]
    return _format(asked, tools, _forced(request.pop("tool_choice", None))), request.pop("messages")


def _take_responses(request: Json) -> tuple[Format, list[Any]]:
    text, reasoning = _given(request.pop("text", {})), _given(request.pop("reasoning", {}))
    if included := {*request.pop("include", ())} - {"reasoning.encrypted_content"}:
        raise LeftAloneError("logprobs" if "message.output_text.logprobs" in included else "tools")
    asked, given = text.pop("format", None), request.pop("input")
    request |= text | _given({"reasoning_effort": reasoning.pop("effort", None)})
    if reasoning:
        raise LeftAloneError("reasoning")
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
    format = _format(asked, request.pop("tools", None), _forced(request.pop("tool_choice", None)))
    return format, [*_system(request.pop("instructions", None)), *messages]


def _take_messages(request: Json) -> tuple[Format, list[Any]]:
    output = _given(request.pop("output_config", {}))
    asked = output.pop("format", None) or request.pop("output_format", None)
    request |= _given({"reasoning_effort": output.pop("effort", None)}) | output
    format = _format(asked, request.pop("tools", None), _forced(request.pop("tool_choice", None)))
    return format, [*_system(request.pop("system", None)), *request.pop("messages")]


def _new_id(prefix: str) -> str:
    return f"{prefix}sortgate{secrets.token_hex(12)}"


def _write_chat(call: Call, text: str) -> Json:
    message: Json = {"role": "assistant", "content": text, "refusal": None}
    ending = "stop"
    if call.format.kind == "tool":
        function = {"name": call.format.name, "arguments": text}
        message["tool_calls"] = [{"id": _new_id("call_"), "type": "function", "function": function}]
        message["content"], ending = None, "tool_calls"
    return {
        "id": _new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": call.model,
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": ending}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def _write_responses(call: Call, text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
    item: Json = {"id": _new_id("msg_"), "type": "message", "role": "assistant", "content": content}
    if call.format.kind == "tool":
        item = {"id": _new_id("fc_"), "type": "function_call", "call_id": _new_id("call_")}
        item |= {"name": call.format.name, "arguments": text}
    return {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": call.model,
        "output": [item | {"status": "completed"}],
        "error": None,
        "incomplete_details": None,
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": [],
        "store": False,
        "usage": {
            "input_tokens": 0,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 0,
        },
    }


def _write_messages(call: Call, text: str) -> Json:
    block: Json = {"type": "text", "text": text}
    if call.format.kind == "tool":
        block = {
            "type": "tool_use",
            "id": _new_id("toolu_"),
            "name": call.format.name,
            "input": json.loads(text),
        }
    return {
        "id": _new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": call.model,
        "content": [block],
        "stop_reason": "tool_use" if call.format.kind == "tool" else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": 0,
            "output_tokens": 0,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
        },
    }


CHAT = Protocol("/chat/completions", _take_chat, _write_chat)
RESPONSES = Protocol("/responses", _take_responses, _write_responses)
MESSAGES = Protocol("/messages", _take_messages, _write_messages)
