"""Read what an OpenAI-compatible server sent: its choice or its error, and the tokens that it counted.

Servers differ in where they put each of these, so none is assumed to be there, or to have its usual type.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

_FAILED = ("error", "abort", "insufficient_system_resource")
_CUT_OFF = ("length", "model_length", "max_tokens", "model_context_window_exceeded")
_FILTERED = re.compile("filter|refusal|safety|prohibited|blocklist|recitation|sensitive|guardrail")
_ECHOES = ("input", "flagged_input", "failed_generation", "content")
"""Under these keys an error repeats the request or the answer."""
_MESSAGES = ("error", "message", "msg", "detail", "raw", "metadata", "loc")
_STATED_WAIT = re.compile(r"(?:retry|try again) (?:in|after) ((?:[\d.]+ ?(?:ms|h|m|s))+)", re.IGNORECASE)
_CONTEXTS = [2**power for power in range(9, 20)]
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class ServerError:
    status: int
    """That of the response, unless the error has its own inside a 200."""
    message: str
    words: str
    """The message, with the error's codes and all else that it says."""


@dataclass(frozen=True)
class Usage:
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    """Reasoning included."""


class Completion:
    def __init__(self, status: int, body: bytes) -> None:
        self._status = status
        try:
            self._body = json.loads(body)
        except (ValueError, RecursionError):
            self._body = re.sub(r"<[^<>]*>", " ", body[:10_000].decode(errors="replace"))
        self._choice = _at(self._body, "choices", 0)
        self._message = _at(self._choice, "message")
        self._finish = str(_at(self._choice, "finish_reason") or "").lower()

    @property
    def error(self) -> ServerError | None:
        if self._status != 200:
            return _error(self._status, self._body)
        found = _at(self._choice, "error") or _at(self._body, "error") or _at(self._body, 0, "error")
        if not found and _at(self._body, "object") == "error":
            found = self._body
        if found:
            code = str(_at(found, "code"))
            return _error(int(code) if re.fullmatch("[45][0-9][0-9]", code) else 200, found)
        if self._finish in _FAILED:
            return _error(200, f'The answer ended with "{self._finish}".')
        return None

    @property
    def is_chat(self) -> bool:
        return isinstance(self._body, dict) and "choices" in self._body and not _at(self._choice, "text")

    @property
    def has_choice(self) -> bool:
        return isinstance(self._choice, dict)

    @property
    def cut_off(self) -> bool:
        return self._finish in _CUT_OFF

    @property
    def refusal(self) -> str | None:
        """The words of a refusal, which may be none, or None if it is no refusal."""
        if said := _at(self._message, "refusal") or _at(self._message, "content", 0, "refusal"):
            return str(said)
        if _FILTERED.search(self._finish) or not (self._message or self.cut_off):
            return self._finish
        return None

    @property
    def content(self) -> Any:
        """The answer's text, without the parts that are reasoning, or else a tool call's arguments."""
        content = _at(self._message, "content")
        if isinstance(content, list):
            parts = [{"text": part} if isinstance(part, str) else part for part in content]
            texts = [part for part in parts if _at(part, "type") in (None, "text", "output_text")]
            content = "".join(str(_at(part, "text") or "") for part in texts if not _at(part, "thought"))
        return content or _at(self._message, "tool_calls", 0, "function", "arguments") or ""

    @property
    def usage(self) -> Usage | None:
        def count(*path: str) -> int:
            value = _at(self._body, "usage", *path)
            return int(value) if isinstance(value, int | float) and 0 <= value < 2**29 else 0

        if not (read := count("prompt_tokens")):
            return None
        cached = count("prompt_tokens_details", "cached_tokens") or count("prompt_cache_hit_tokens")
        written, reasoning = (
            count("completion_tokens"),
            count("completion_tokens_details", "reasoning_tokens"),
        )
        if reasoning > written:
            written += reasoning
        # Gemini and xAI leave reasoning out of `completion_tokens`, and keep it in the total.
        return Usage(read, min(cached, read), max(written, count("total_tokens") - read))

    def dropped_part_of(self, prompt: str) -> bool:
        """Say whether the count of tokens shows that the server read only a part, as Ollama does in silence.

        A word, or three characters of Chinese or Japanese, is at least a token. A prompt that was cut fills
        the context. A small count shows nothing, since some servers leave out what they had cached.
        """
        read = self.usage.input_tokens if self.usage else 0
        least = len(re.findall(r"(?:^|\s)\w|[\u3040-\u9fff]{3}", prompt))
        if any(abs(read - size) <= 2 for size in _CONTEXTS) and len(prompt) > 6 * read:
            return True
        if _at(self._body, "system_fingerprint") == "fp_ollama" and read in _CONTEXTS and read >= 2048:
            return True
        return 1024 <= read < least


def stated_wait(headers: Mapping[str, str], said: str) -> float | None:
    """Return the seconds that a server asks for, in a header or, as Gemini does, only in its message."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    if stated := _STATED_WAIT.search(said):
        parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|h|m|s)", stated[1].lower())
        return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    return None


def _at(value: Any, *path: str | int) -> Any:
    """Follow keys and indexes into JSON, or return None where they lead nowhere."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def _error(status: int, body: Any) -> ServerError:
    strings = list(_strings(body))
    words = " ".join(string for _, string in strings)
    message = " ".join(dict.fromkeys(string for key, string in strings if key in _MESSAGES))
    is_only_a_place = all(key == "loc" for key, _ in strings if key in _MESSAGES)
    return ServerError(status, words if is_only_a_place else message, words)


def _strings(value: Any, key: str = "message", depth: int = 10) -> Iterator[tuple[str, str]]:
    """Yield each string in an error with the key that it is under."""
    if isinstance(value, str):
        yield key, value[:2000]
    elif isinstance(value, list) and depth:
        for item in value[:20]:
            yield from _strings(item, key, depth - 1)
    elif isinstance(value, dict) and depth:
        for name, item in value.items():
            if name not in _ECHOES:
                yield from _strings(item, name, depth - 1)
