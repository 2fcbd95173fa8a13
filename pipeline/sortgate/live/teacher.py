"""One attempt at one answer: from an OpenAI-compatible server, or from the user's function."""

import asyncio
import inspect
import json
import os
import pkgutil
import re
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from typing import Any, Protocol

from sortgate.errors import SortgateError, needs
from sortgate.live.requests import Reply
from sortgate.live.settings import FUNCTION, NO_TEACHER
from sortgate.live.tables import Call
from sortgate.live.task import SETTINGS, LiveTask
from sortgate.schema import Schema

_GAP = "\n[...]\n"
_FRAMING_TOKENS = 200
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


@dataclass
class AttemptError(Exception):
    """No reply came."""

    detail: str
    retry: bool = True
    wait_seconds: float | None = None
    rejected: bool = False
    """The fault may be this input's."""
    maybe_billed: bool = False


class Teacher(Protocol):
    def most_usd(self, title: str, text: str) -> float:
        """No call on this input can cost more."""

    async def ask(self, title: str, text: str) -> Reply: ...

    async def close(self) -> None: ...


def open_teacher(task: LiveTask, function: Callable[[str], Any] | None = None) -> Teacher | None:
    model = task.settings.teacher.model
    if function and model != NO_TEACHER:
        raise SortgateError(f"To pass a function as the teacher, set teacher.model to none in {SETTINGS}.")
    if model.startswith(FUNCTION):
        function = _imported(task, model.removeprefix(FUNCTION))
    return FunctionTeacher(task, function) if function else None if model == NO_TEACHER else ChatTeacher(task)


def _message(title: str, text: str, schema: Schema) -> str:
    return f"{title}\n\n{text}" if title and not schema.indexes_text else text


class ChatTeacher:
    """The prompt is the system's message and the input is the user's, so no input is in a template."""

    def __init__(self, task: LiveTask) -> None:
        with needs("teacher", "Calling an LLM"):
            import openai

        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not self._key and not os.environ.get("OPENAI_BASE_URL"):
            raise SortgateError("Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server that needs no key.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise SortgateError("OPENAI_API_KEY holds a character that no key has. Copy it again.")
        self._settings, self._schema, self._prompt = task.settings.teacher, task.schema, task.prompt
        self._client = openai.AsyncOpenAI(api_key=self._key or "unused", max_retries=0, timeout=None)
        self._format: Any = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": task.schema.json_schema()},
        }
        self._fixed_bytes = len(f"{self._prompt}{json.dumps(self._format)}".encode()) + _FRAMING_TOKENS

    def most_usd(self, title: str, text: str) -> float:
        """A token is at least a byte."""
        size = self._fixed_bytes + len(self._cut(title, text)[0].encode())
        return self._settings.prices.of(size, self._settings.max_answer_tokens)

    async def ask(self, title: str, text: str) -> Reply:
        message, truncated = self._cut(title, text)
        try:
            body = json.loads(await self._post(message))
            choice = body["choices"][0]
            reply = self._read(choice["message"], choice.get("finish_reason"), message)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            detail = "The server's reply is no chat completion. Check OPENAI_BASE_URL."
            raise AttemptError(detail, maybe_billed=True) from error
        match body.get("usage"):
            case {"prompt_tokens": int(read), "completion_tokens": int(written)} if (
                0 <= read + written < 2**31
            ):
                usd = self._settings.prices.of(read, written)
                return replace(reply, truncated=truncated, input_tokens=read, output_tokens=written, usd=usd)
        return replace(reply, truncated=truncated, usd=self.most_usd(title, text))

    async def close(self) -> None:
        await self._client.close()

    async def _post(self, message: str) -> bytes:
        import openai

        try:
            response = await self._client.chat.completions.with_raw_response.create(
                model=self._settings.model,
                messages=[{"role": "system", "content": self._prompt}, {"role": "user", "content": message}],
                response_format=self._format,
                max_completion_tokens=self._settings.max_answer_tokens,
                extra_body=self._settings.options,
            )
            return response.content
        except openai.APIStatusError as error:
            status, said = (
                error.status_code,
                error.body.get("message") if isinstance(error.body, dict) else "",
            )
            # A refusal of the key may quote a part of it.
            said = (
                "Check OPENAI_API_KEY."
                if status == 401
                else str(said or "").replace(self._key or "\0", "***")
            )
            raise AttemptError(
                f"The server answered {status}. {said[:300]}".strip(),
                retry=status in (408, 409, 429) or status >= 500,
                wait_seconds=_retry_after(error.response.headers),
                rejected=status in (400, 413, 422),
            ) from error
        except openai.APIConnectionError as error:
            cause = type(error.__cause__).__name__
            detail = (
                f"The connection to {self._client.base_url.host} failed ({cause}). Check OPENAI_BASE_URL."
            )
            raise AttemptError(detail, maybe_billed=cause != "ConnectError") from error

    def _read(self, reply: dict[str, Any], finish: str | None, message: str) -> Reply:
        if reply.get("refusal") or finish == "content_filter":
            return Reply(call=Call.REFUSED, detail="The teacher refused this input.")
        content = str(reply.get("content"))
        try:
            answer = json.loads(fenced[1] if (fenced := _FENCED.fullmatch(content)) else content)
        except (ValueError, RecursionError):
            cut = "The answer was cut off. Raise teacher.max_answer_tokens."
            return Reply(call=Call.INVALID, detail=cut if finish == "length" else "The answer is not JSON.")
        return Reply.parsed(answer, self._schema, message)

    def _cut(self, title: str, text: str) -> tuple[str, bool]:
        message, most = _message(title, text, self._schema), self._settings.max_characters
        if len(message) <= most:
            return message, False
        if self._schema.indexes_text:
            return message[:most], True
        return message[: most * 3 // 4] + _GAP + message[-(most // 4) :], True


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None


class FunctionTeacher:
    """It is given the whole text. A plain function runs in a thread, which a timeout cannot stop."""

    def __init__(self, task: LiveTask, function: Callable[[str], Any]) -> None:
        self._function, self._schema, self._usd = (
            function,
            task.schema,
            task.settings.teacher.prices.of(0, 0),
        )
        self._threads = ThreadPoolExecutor(task.settings.teacher.concurrency, "sortgate-teacher")

    def most_usd(self, title: str, text: str) -> float:
        return self._usd

    async def ask(self, title: str, text: str) -> Reply:
        message = _message(title, text, self._schema)
        try:
            answer = await asyncio.wrap_future(self._threads.submit(self._function, message))
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:  # Its message could hold a key.
            raise AttemptError(f"The function raised {type(error).__name__}.", maybe_billed=True) from error
        return replace(Reply.parsed(answer, self._schema, message), usd=self._usd)

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _imported(task: LiveTask, name: str) -> Callable[[str], Any]:
    if str(task.workspace) not in sys.path:
        sys.path.append(str(task.workspace))
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        function = error
    if not callable(function):
        raise SortgateError(
            f"The teacher {FUNCTION}{name} is no function ({function}). Write {FUNCTION}MODULE:FUNCTION, "
            "with a module that is installed or lies in the workspace."
        )
    return function
