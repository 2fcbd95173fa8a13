"""Start from past calls, as LiteLLM and Langfuse export them. They are read as the proxy's traffic is."""

import csv
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from sortgate.errors import SortgateError, plural
from sortgate.inputs.files import open_text, unpacked
from sortgate.inputs.objects import array_values
from sortgate.inputs.reader import input_files
from sortgate.inputs.records import Tell, reading
from sortgate.live.imports import PastAnswers
from sortgate.live.task import CALL, LIVE, live_tasks, open_task
from sortgate.proxy import folder
from sortgate.proxy.finder import Finder, Found
from sortgate.proxy.folder import Pattern, kind_of
from sortgate.proxy.forms import may_be_an_answer
from sortgate.proxy.overview import REASONS
from sortgate.proxy.protocols import CHAT, MESSAGES, RESPONSES, Call, Json, LeftAloneError, Said, read_reply
from sortgate.proxy.task import usable
from sortgate.proxy.templates import input_of
from sortgate.schema import InvalidAnswerError
from sortgate.text import Document

_ROWS_TO_PEEK, _CELL_CHARACTERS = 20, 2**26
_OBSERVATIONS = ("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EMBEDDING")
_LOGGED = (
    "stream",
    "max_retries",
    "extra_body",
    "extra_headers",
    "timeout",
    "proxy_server_request",
    "secret_fields",
)
"""What is logged beside a request's own fields. A stream's answer is logged whole."""


def has_calls(path: Path, encoding: str | None) -> bool:
    """Say whether a file, or the first in a folder, is such an export."""
    if path.is_file() or path.is_dir():  # A pipe can be read only once.
        with suppress(SortgateError, csv.Error):
            return any(map(_tool_of, islice(_rows([path], encoding), _ROWS_TO_PEEK)))
    return False


def import_calls(workspace: Path, files: Sequence[Path], encoding: str | None, tell: Tell) -> list[str]:
    """Find the tasks in one pass over the files, add their answers in a second, and say what was done."""
    if not folder.is_proxied(workspace):
        raise SortgateError(
            f"{files[0]} holds whole calls, which go into a proxy's folder. Start `sortgate proxy FOLDER "
            "--upstream URL` first, and then import them in FOLDER."
        )
    names = [name for name in live_tasks(workspace) if (workspace / LIVE / name / CALL).exists()]
    patterns = {name: Pattern.read(workspace / LIVE / name) for name in names}
    finder, left_alone, (options, _) = Finder(), Counter[str](), folder.read_state(workspace)

    def take(found: Found) -> None:
        if found.task and len(patterns) < options.max_tasks:
            name = folder.create_task(workspace, *found.task, options)
            patterns[name] = found.task[0]
            finder.release(found.task[0].kind, found.calls)

    for _, call, said in _exchanges(files, encoding, Counter()):
        if not _match(patterns, call):
            for found in finder.add(call, said, 0):
                take(found)
    for found in finder.finish():
        take(found)

    answers = defaultdict(list)
    for place, call, said in _exchanges(files, encoding, left_alone):
        if matched := _match(patterns, call):
            answers[matched[0]].append((place, matched[1], said.text or ""))
        else:
            left_alone["no_template"] += 1
    for reason, count in left_alone.most_common():
        tell(f"Left out {plural(count, 'row')}: {REASONS.get(reason, reason)}")
    if not answers:
        raise SortgateError("None of the calls belongs to a task, so nothing was imported.")
    return [f"{name}: {_add(workspace, name, patterns[name], own, tell)}" for name, own in answers.items()]


def _match(patterns: dict[str, Pattern], call: Call) -> tuple[str, str] | None:
    for name, pattern in sorted(patterns.items(), key=lambda item: -item[1].template.size):
        if pattern.kind == kind_of(call) and (values := pattern.template.match(call.texts)) is not None:
            return name, input_of(values)
    return None


def _add(
    workspace: Path, name: str, pattern: Pattern, answers: list[tuple[str, str, str]], tell: Tell
) -> str:
    with open_task(workspace, name) as task:
        form, schema, inputs = pattern.form, task.schema, defaultdict(set)
        for _, text, reply in answers:
            for field, value in form.novelties(schema, reply):
                inputs[field, value].add(text)
                if len(inputs[field, value]) > 1:
                    form, schema = form.widened(schema, field, value)
        if schema != task.schema:
            folder.save(task, replace(pattern, form=form), schema)
        past = PastAnswers(task.with_schema(schema), tell)
        for place, text, reply in answers:
            try:
                past.add(place, Document(text), form.read(schema, reply))
            except InvalidAnswerError as error:
                past.leave_out(place, str(error))
        return past.log()


def _exchanges(
    files: Sequence[Path], encoding: str | None, left_alone: Counter[str]
) -> Iterator[tuple[str, Call, Said]]:
    for number, row in enumerate(_rows(files, encoding), 1):
        try:
            tool = _tool_of(row)
            if not tool or (tool == "langfuse" and row["type"] != "GENERATION"):
                raise LeftAloneError("It is no call to an LLM, or its messages were not logged.")
            request, reply = _litellm(row) if tool == "litellm" else _langfuse(row)
            call = _call(request)
            if not (said := read_reply(reply, call.format)) or usable(said, call.options) is None:
                raise LeftAloneError("no_answer")
            if not may_be_an_answer(said.text or ""):
                raise LeftAloneError("free_text")
        except LeftAloneError as error:
            left_alone[str(error)] += 1
        except (AttributeError, LookupError, TypeError):
            left_alone["not_understood"] += 1
        else:
            yield f"row {number}", call, said


def _call(request: Json) -> Call:
    own = {k: v for k, v in request.items() if k not in _LOGGED and not k.startswith("litellm_")}
    if "input" in own:
        return RESPONSES.read(own)
    is_anthropic = own.keys() & {"system", "output_config"} or "input_schema" in (own.get("tools") or [{}])[0]
    return (MESSAGES if is_anthropic else CHAT).read(own)


def _tool_of(row: Any) -> str | None:
    if not isinstance(row, dict):
        return None
    if "call_type" in row and "response" in row and row.keys() & {"messages", "proxy_server_request"}:
        return "litellm"
    return "langfuse" if row.get("type") in _OBSERVATIONS and {"input", "output"} <= row.keys() else None


def _litellm(row: Json) -> tuple[Json, Any]:
    """Take a row of its spend logs, which has the request, or its standard logging payload."""
    request = _decoded(row.get("proxy_server_request")) or {}
    if not (request := request.get("body", request)):
        request = {**(_decoded(row.get("model_parameters")) or {}), "messages": _decoded(row["messages"])}
        request["model"] = row.get("model_group") or row.get("model")
    return request, _decoded(row["response"])


def _langfuse(row: Json) -> tuple[Json, Any]:
    """Rebuild a call from an observation. The format is in its metadata, and `tool_choice` may be missing."""
    given, output, metadata = (_decoded(row.get(name)) for name in ("input", "output", "metadata"))
    request = dict(given) if isinstance(given, dict) else {"messages": given}
    parameters = _decoded(row.get("model_parameters") or row.get("modelParameters")) or {}
    request |= {name: _decoded(value) for name, value in parameters.items() if name != "n" or value != 1}
    request = {name: value for name, value in request.items() if value not in ("inf", "Infinity")}
    request["model"] = row.get("provided_model_name") or row.get("providedModelName") or row.get("model")
    if isinstance(request.get("messages"), str):
        request["messages"] = [{"role": "user", "content": request["messages"]}]
    if isinstance(metadata, dict) and (asked := _decoded(metadata.get("response_format"))):
        declared = {"type": "json_schema", "json_schema": {"name": asked.get("title"), "schema": asked}}
        request["response_format"] = declared if "properties" in asked else asked
    if request.get("tools"):
        request.setdefault("tool_choice", "required")
    if row.get("level") == "ERROR" or output is None:
        return request, None
    if isinstance(output, dict) and output.get("role") == "assistant" and "type" not in output:
        return request, {"choices": [{"message": output}]}
    items = output if isinstance(output, list) and output else [output]
    if all(
        isinstance(item, dict) and item.get("type") in ("message", "function_call", "reasoning")
        for item in items
    ):
        return request, {"output": items}
    text = output if isinstance(output, str) else json.dumps(output)
    return request, {"choices": [{"message": {"content": text}}]}


def _decoded(cell: Any) -> Any:
    """Exports hold JSON as it is, or in a string."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return None if cell == "" else cell


def _rows(paths: Sequence[Path], encoding: str | None) -> Iterator[Any]:
    for file in (file for path in paths for file in (input_files(path) if path.is_dir() else [path])):
        with ExitStack() as stack:
            stack.enter_context(reading(str(file)))
            stream, _ = stack.enter_context(unpacked(file))
            if ".csv" in file.suffixes:
                stack.callback(csv.field_size_limit, csv.field_size_limit(_CELL_CHARACTERS))
                yield from csv.DictReader(stack.enter_context(open_text(stream, str(file), encoding)))
                continue
            for item in array_values(stream, str(file), encoding):
                page = item.value.get("data") if isinstance(item.value, dict) else None
                yield from page if isinstance(page, list) else [item.value]
