"""The teacher that is an OpenAI-compatible server.

There is no list of providers. A request holds a few fields, and each that a server refuses by name is
replaced by the next best thing, or dropped, for the life of the process.
"""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import openai

from sortgate.errors import SortgateError
from sortgate.live.completions import Completion, ServerError, stated_wait
from sortgate.live.faults import TOO_LONG, Fault, advice, classify, shown, without
from sortgate.live.replies import is_whole_json
from sortgate.live.requests import Reply
from sortgate.live.settings import TeacherSettings
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask
from sortgate.live.teacher import AttemptError, message_of

_GAP = "\n[...]\n"
_FRAMING_TOKENS = 200
_LIMITS = ("max_completion_tokens", "max_tokens")
_FORMAT, _JSON_MODE, _SYSTEM = "response_format", {"type": "json_object"}, "the system role"
_OTHER_NAMES = {
    _FORMAT: "response_format|json_(schema|object|mode)|structured_outputs?|response_mime_type|schema",
    _SYSTEM: "(system|developer)_(role|instruction|message|prompt)s?|role.{0,40}system",
}
_UNSUPPORTED = re.compile(
    "unsupported|not.{0,10}support|unknown|unrecognized|extra|deprecated|invalid.schema|literal_error",
    re.IGNORECASE,
)
_CUT_OFF = "The answer was cut off at {:,} tokens. Raise teacher.max_answer_tokens."

_logger = logging.getLogger("sortgate")


class ChatTeacher:
    """The prompt is the system's message and the input is the user's, so no input is in a template."""

    def __init__(self, task: LiveTask) -> None:
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not key and not os.environ.get("OPENAI_BASE_URL"):
            raise SortgateError("Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server that needs no key.")
        if not (key.isascii() and key.isprintable()):
            raise SortgateError("OPENAI_API_KEY holds a character that no key has. Copy it again.")
        self._settings, self._schema = task.settings.teacher, task.schema
        self._client = openai.AsyncOpenAI(api_key=key or "unused", max_retries=0, timeout=None)
        self._request = _Request(self._settings, task.prompt, task.schema.json_schema())
        self._fixed_bytes = len(f"{task.prompt}{task.schema.json_schema()}".encode()) + _FRAMING_TOKENS
        self._longest_answer = 0

    def most_usd(self, title: str, text: str, growth: int = 1) -> float:
        """A token is at least a byte. Some servers ignore the limit, or let reasoning pass it."""
        size = self._fixed_bytes + len(self._cut(title, text)[0].encode())
        return self._settings.prices.of(size, max(self._request.limit * growth, self._longest_answer))

    async def ask(self, title: str, text: str, growth: int = 1) -> Reply:
        message, truncated = self._cut(title, text)
        body = self._request.body(message, growth)
        completion, headers = await self._post(body)
        if error := completion.error:
            return self._refusal(error, headers, body, growth)
        if not completion.is_chat:
            cause = "The server's reply is no chat completion. Check OPENAI_BASE_URL."
            raise AttemptError(Fault.OUTAGE, cause, maybe_billed=True)

        paid = Reply(call=Call.FAILED, truncated=truncated, usd=self.most_usd(title, text, growth))
        if usage := completion.usage:
            usd = self._settings.prices.of(usage.input_tokens, usage.output_tokens, usage.cached_tokens)
            paid = replace(paid, input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, usd=usd)
            if usage.output_tokens > self._request.limit * growth:
                self._longest_answer = max(self._longest_answer, 2 * usage.output_tokens)
        reply = self._read(completion, body, message, paid)
        cost = {name: vars(paid)[name] for name in ("truncated", "input_tokens", "output_tokens", "usd")}
        return replace(reply, **cost)

    async def close(self) -> None:
        await self._client.close()

    def _cut(self, title: str, text: str) -> tuple[str, bool]:
        message, most = message_of(title, text, self._schema), self._settings.max_characters
        if len(message) <= most:
            return message, False
        if self._schema.indexes_text:
            return message[:most], True
        return message[: most * 3 // 4] + _GAP + message[-(most // 4) :], True

    async def _post(self, body: dict[str, Any]) -> tuple[Completion, Mapping[str, str]]:
        create = self._client.chat.completions.with_raw_response.create
        try:
            raw = await create(model=self._settings.model, messages=body["messages"], extra_body=body)
            response = raw.http_response
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            kind = type(error.__cause__).__name__
            cause = f"The connection to {self._client.base_url.host} failed ({kind}). Check OPENAI_BASE_URL."
            raise AttemptError(Fault.OUTAGE, cause, maybe_billed=kind != "ConnectError") from error
        return Completion(response.status_code, response.content), response.headers

    def _read(self, completion: Completion, body: dict[str, Any], message: str, paid: Reply) -> Reply:
        if not completion.has_choice:
            raise AttemptError(Fault.OUTAGE, "The server's reply holds no choice.", paid=paid)
        if (refusal := completion.refusal) is not None:
            cause = "The teacher refused this input."
            detail = f"{cause} {shown(refusal)}".strip()
            return Reply(call=Call.REFUSED, fault=Fault.REFUSED, cause=cause, detail=detail)
        if completion.dropped_part_of("\n".join(str(turn["content"]) for turn in body["messages"])):
            cause = (
                f"The server read only {paid.input_tokens:,} tokens, and dropped a part of the prompt. Raise "
                "its context length (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower teacher.max_characters."
            )
            raise AttemptError(Fault.CUT_OFF, cause, paid=paid)
        if completion.cut_off and not is_whole_json(str(completion.content)):
            limit = _limit_of(body)
            cause = _CUT_OFF.format(limit or paid.output_tokens)
            raise AttemptError(Fault.CUT_OFF, cause, again=bool(limit), paid=paid)
        return Reply.parsed(completion.content, self._schema, message)

    def _refusal(
        self, error: ServerError, headers: Mapping[str, str], body: dict[str, Any], growth: int
    ) -> Reply:
        """Return the refusal that an error is, or else raise it as an `AttemptError`."""
        message = body["messages"][-1]["content"]
        # An input that the error repeats must not decide what the error is.
        words = without(error.words, message, run=40) if len(message) >= 20 else error.words
        fault, wait = classify(error.status, words), stated_wait(headers, words)
        if error.status == 429 and wait is not None:
            fault = Fault.OUTAGE
        said = (
            "The server reported an error." if error.status == 200 else f"The server answered {error.status}."
        )
        own, todo = shown(error.message), advice(error.status, words)
        if own and not own.endswith((".", "!", "?")):
            own += "."
        detail = " ".join(filter(None, (said, own, todo)))
        cause = " ".join(filter(None, (said, without(own, " ".join(message.split())), todo)))

        field = self._request.named(words, body)
        if growth > 1 and error.status in (400, 422) and (field in _LIMITS or TOO_LONG.search(words)):
            advised = "The answer was cut off, and a larger limit was refused."
            raise AttemptError(Fault.CUT_OFF, f"{advised} {cause}", f"{advised} {detail}")
        if fault is Fault.CUT_OFF:
            raise AttemptError(fault, cause, detail, again=bool(_limit_of(body)), maybe_billed=True)
        is_unsupported = error.status in (400, 404, 422, 500, 501) and _UNSUPPORTED.search(words)
        if field and (fault is Fault.REJECTED or is_unsupported):
            self._request.step_down(field, body, cause)
            raise AttemptError(Fault.REJECTED, cause, detail, again=True)
        if fault is Fault.REFUSED:
            return Reply(call=Call.REFUSED, fault=fault, cause=cause, detail=detail)
        raise AttemptError(fault, cause, detail, wait_seconds=wait)


class _Request:
    """The fields that a request holds, less those that the server has refused."""

    def __init__(self, settings: TeacherSettings, prompt: str, schema: dict[str, Any]) -> None:
        self._prompt, self._schema, self._refused = prompt, schema, set[str]()
        strict = {"name": "answer", "strict": True, "schema": schema}
        fields: dict[str, Any] = {_FORMAT: {"type": "json_schema", "json_schema": strict}}
        if not settings.options.get("max_tokens"):
            fields["max_completion_tokens"] = settings.max_answer_tokens
        if _FORMAT not in settings.options and not _enums_fit(schema):
            _logger.warning("The classes pass OpenAI's limits on enums, so only the prompt lists them.")
            strict["schema"] = _without_enums(schema)
        self._fields = {
            name: value for name, value in (fields | settings.options).items() if value is not None
        }
        self.limit = _limit_of(self._fields) or settings.max_answer_tokens

    def body(self, message: str, growth: int) -> dict[str, Any]:
        prompt = self._prompt
        if self._fields.get(_FORMAT) in (None, _JSON_MODE) and "json" not in prompt.lower():
            prompt += f"\nReply with JSON that fits this schema: {json.dumps(self._schema)}"
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": message}]
        if _SYSTEM in self._refused:
            messages = [{"role": "user", "content": f"{prompt}\n\nThe message:\n{message}"}]
        limits = {name: self.limit * growth for name in _LIMITS if name in self._fields}
        return self._fields | limits | {"messages": messages}

    def named(self, words: str, sent: dict[str, Any]) -> str | None:
        """Return the first field of a request that an error names, in snake case, camel case or words."""
        names = [name for name in sent if name not in ("model", "messages")]
        if len(sent["messages"]) > 1:
            names.append(_SYSTEM)
        places = {}
        for name in names:
            pattern = _OTHER_NAMES.get(name, re.escape(name)).replace("_", "[ _]?")
            if found := re.search(rf"(?<![a-z_])({pattern})(?![a-z_])", words, re.IGNORECASE):
                places[name] = found.start()
        return min(places, key=places.__getitem__, default=None)

    def step_down(self, name: str, sent: dict[str, Any], cause: str) -> None:
        """Put the next best thing in a refused field's place, unless another call has done so meanwhile."""
        if name in self._refused or (name == _FORMAT and sent[name] != self._fields[name]):
            return
        other_limit = next((other for other in _LIMITS if other not in (name, *self._refused)), None)
        if name == _FORMAT and self._fields[name] != _JSON_MODE:
            self._fields[name] = _JSON_MODE
            _logger.warning("The server refuses a JSON schema, so JSON mode is used. %s", cause)
            return
        self._refused.add(name)
        self._fields.pop(name, None)
        if name in _LIMITS and other_limit:
            self._fields[other_limit] = self.limit
            _logger.warning("The server refuses %s, so %s is sent. %s", name, other_limit, cause)
        else:
            _logger.warning("The server refuses %s, so requests go without it. %s", name, cause)


def _limit_of(fields: Mapping[str, Any]) -> int | None:
    return next((fields[name] for name in _LIMITS if isinstance(fields.get(name), int)), None)


def _enums_fit(schema: dict[str, Any]) -> bool:
    """Say whether OpenAI takes a schema's enums."""
    sizes = [(len(enum), sum(len(str(value)) for value in enum)) for enum in _enums(schema)]
    if any(values > 250 and characters > 15_000 for values, characters in sizes):
        return False
    return sum(values for values, _ in sizes) <= 1000 and sum(characters for _, characters in sizes) < 119_000


def _enums(schema: Any) -> Iterator[list[Any]]:
    if isinstance(schema, dict):
        for key, value in schema.items():
            if key == "enum" and isinstance(value, list):
                yield value
            else:
                yield from _enums(value)


def _without_enums(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if not (key == "enum" and isinstance(value, list))}
    return {key: _without_enums(value) for key, value in kept.items()}
