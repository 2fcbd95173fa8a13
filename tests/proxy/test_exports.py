"""The rows have the fields in LiteLLM's and Langfuse's docs, and those that Langfuse's wrapper logs."""

import csv
import json

import pytest

from benchmarks.proxy_upstream import reply_to
from proxies import CHAT, answer, chat, tickets, until

SCHEMA = {"title": "Team", "type": "object", "properties": {"label": {"enum": ["billing", "bug"]}}}
STRICT = {"name": "Team", "strict": True, "schema": SCHEMA | {"additionalProperties": False}}
FORMS = {
    "text": {},
    "schema": {"response_format": {"type": "json_schema", "json_schema": STRICT}},
    "tool": {
        "tools": [{"type": "function", "function": {"name": "Team", "parameters": SCHEMA}}],
        "tool_choice": "required",
    },
}


def litellm_payload(request, reply):
    parameters = {name: value for name, value in request.items() if name not in ("model", "messages")}
    row = {"call_type": "acompletion", "model": "small", "messages": request["messages"], "response": reply}
    return row | {"model_parameters": parameters | {"stream": False, "max_retries": 0, "extra_body": {}}}


def litellm_spend_log(request, reply):
    return {"call_type": "acompletion", "messages": {}, "proxy_server_request": request, "response": reply}


def langfuse(request, reply):
    given = (
        {"messages": request["messages"], "tools": request["tools"]}
        if "tools" in request
        else request["messages"]
    )
    return {
        "type": "GENERATION",
        "provided_model_name": "small",
        "input": json.dumps(given),
        "output": json.dumps(reply["choices"][0]["message"]),
        "metadata": {"response_format": json.dumps(SCHEMA)} if "response_format" in request else {},
        "model_parameters": json.dumps({"temperature": 1, "max_tokens": "Infinity", "top_p": 1}),
    }


def write(path, rows):
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            cells = [
                [cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in rows
            ]
            csv.writer(file).writerows([rows[0], *cells])
        else:
            file.write(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    ("row", "name"), [(litellm_payload, "a.jsonl"), (litellm_spend_log, "a.json"), (langfuse, "a.csv")]
)
def test_past_calls_become_the_tasks_that_live_calls_belong_to(proxy, cli, monkeypatch, tmp_path, row, name):
    asked = [chat(text, **fields) for text in tickets(35, 0) for fields in FORMS.values()]
    asked.append(chat("Zebra", "Write a poem: {}"))
    write(tmp_path / name, [row(request, reply_to(CHAT, request, answer(request))) for request in asked])
    monkeypatch.chdir(proxy.folder)
    result = cli("log", "import", tmp_path / name)
    assert result.out.count("Imported 35 answers") == 3
    assert "Left out 1 row" in result.err
    assert cli("log", "import", tmp_path / name).out.count("Imported 0 answers") == 3
    assert b"Zebra" not in proxy.on_disk()
    for request in asked[:3]:
        until(lambda: proxy.sources([request]) == ["cache"])  # noqa: B023


def test_an_export_of_calls_needs_a_proxys_folder(cli, tmp_path):
    write(tmp_path / "a.json", [litellm_payload(chat("x"), {})])
    assert "sortgate proxy" in cli("log", "import", "a.json").err
