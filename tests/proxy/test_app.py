"""The whole proxy: real clients, real training, and an upstream on loopback."""

import json
import shlex
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Literal

import anthropic
import httpx2
import openai
import pytest
from pydantic import BaseModel
from starlette.responses import JSONResponse

from proxies import KEY, Running, chat, tickets, topic, until

EDITED = "Route this support ticket to the right team.\nTicket: {}\nTeam:"


class Ticket(BaseModel):
    label: Literal["billing", "bug"]


def calls_of_real_clients(proxy):
    """Each takes a text, and returns the raw response and a function that gives its parsed label."""
    options = {"api_key": KEY, "max_retries": 0, "http_client": httpx2.Client(trust_env=False)}
    gpt = proxy.enter_context(openai.OpenAI(base_url=f"{proxy.url}/v1", **options))
    claude = anthropic.Anthropic(base_url=proxy.url, **options)
    tool = {"name": "Ticket", "input_schema": Ticket.model_json_schema()}

    def user(text):
        return {"model": "small", "messages": [{"role": "user", "content": text}]}

    def chat_parse(text):
        reply = gpt.chat.completions.parse(**user(text), response_format=Ticket)
        return reply.choices[0].message.parsed.label, reply.usage.total_tokens

    def responses_parse(text):
        reply = gpt.responses.parse(model="small", input=text, text_format=Ticket)
        return reply.output_parsed.label, reply.usage.total_tokens

    def chat_tool(text):
        reply = gpt.chat.completions.parse(
            **user(text), tools=[openai.pydantic_function_tool(Ticket)], tool_choice="required"
        )
        return reply.choices[0].message.tool_calls[
            0
        ].function.parsed_arguments.label, reply.usage.total_tokens

    def responses_tool(text):
        tools = [openai.pydantic_function_tool(Ticket)]
        reply = gpt.responses.parse(model="small", input=text, tools=tools, tool_choice="required")
        return reply.output[0].parsed_arguments.label, reply.usage.total_tokens

    def messages_tool(text):
        reply = claude.messages.create(
            **user(text), max_tokens=500, tools=[tool], tool_choice={"type": "any"}
        )
        return reply.content[0].input["label"], reply.usage.input_tokens

    def messages_parse(text):
        reply = claude.messages.parse(**user(text), max_tokens=500, output_format=Ticket)
        return reply.parsed_output.label, reply.usage.input_tokens

    return [chat_parse, responses_parse], [chat_tool, responses_tool, messages_tool], [messages_parse]


@pytest.mark.parametrize("form", range(3), ids=["schema", "tool", "anthropic's schema"])
def test_real_clients_parse_the_gates_answers(proxy, encoder, form):
    calls = calls_of_real_clients(proxy)[form]
    for text in tickets(110, 0):
        calls[0](text)
    [task] = proxy.await_answers(110)
    proxy.train(task.name, encoder)
    for text in tickets(100, 1):
        calls[0](text)
    for seed, call in enumerate(calls, 2):
        before, texts = proxy.upstream.calls, tickets(20, seed)
        labels, tokens = zip(*map(call, texts), strict=True)
        assert [*labels] == [*map(topic, texts)]
        assert tokens.count(0) == len(texts) - (proxy.upstream.calls - before) > 0


def test_the_gate_answers_in_kind_and_the_rest_is_the_upstreams_own(trained):
    sources = set()
    for text in 2 * tickets(25, 2):
        reply = trained.post(chat(text))
        sources.add(source := reply.headers.get("x-sortgate-source"))
        assert reply.json()["choices"][0]["message"]["content"] == topic(text)
        assert (
            reply.json()["usage"]["total_tokens"] == 0
            if source
            else reply.content == trained.upstream.last[2].body
        )
    assert sources == {"gate", "cache", None}
    metrics = trained.client.get("/metrics").text
    assert 'sortgate_answers{source="gate",task="route-support-ticket"}' in metrics


def test_a_key_gets_nothing_local_until_the_upstream_accepts_it_and_after_it_is_refused(trained, monkeypatch):
    def respond(request, _):
        if request.headers["authorization"].removeprefix("Bearer ") not in valid:
            return JSONResponse({"error": {}}, 401)
        return None

    trained.upstream.respond, valid, known = respond, {KEY}, [*map(chat, tickets(10, 0))]
    assert trained.sources(known)[0] is None
    assert "cache" in trained.sources(known)
    assert {trained.post(body, key="sk-wrong").status_code for body in [*known, chat("unlogged")]} == {401}
    assert trained.sources(known[:1], path="/v1/chat/completions?key=other") == [None]
    with monkeypatch.context() as patch:
        patch.setattr("sortgate.proxy.app.TRUST_SECONDS", 0)
        assert not any(trained.sources(known))
    valid.clear()
    assert trained.post(chat("x", stream=True)).status_code == 401
    assert {trained.post(body).status_code for body in known} == {401}
    assert not any(secret.encode() in trained.on_disk() for secret in (KEY, "sk-wrong", "unlogged"))


def test_calls_that_never_repeat_leave_no_text(proxy):
    proxy.upstream.answer = lambda request: (
        f"Zebra {proxy.upstream.calls}" * (1 + 50 * (proxy.upstream.calls % 2))
    )
    proxy.sources(chat(text, "{}") for text in tickets(80, 0))
    proxy.post(chat("x", n=2))
    proxy.close()
    assert not proxy.overview().tasks
    assert proxy.overview().left_alone == {"no_template": 40, "free_text": 40, "several_choices": 1}
    assert not any(word in proxy.on_disk() for word in (b"Zebra", b"refund"))


def test_two_questions_are_two_tasks_and_a_third_is_over_the_bound(tmp_path):
    with Running(tmp_path, max_tasks=2) as proxy:
        for text in tickets(40, 0):
            proxy.sources([chat(text, "Is it long? {}"), chat(text, "Is it about billing? {}")])
        assert [task.name.split("-")[0] for task in proxy.await_answers(40, 40)] == ["about", "long"]
        proxy.sources(map(chat, tickets(50, 0)))
        until(lambda: proxy.overview().left_alone.get("too_many_tasks"))


def test_a_small_edit_keeps_the_task_and_its_model(trained):
    trained.sources(chat(text, EDITED) for text in tickets(30, 2))
    until(lambda: trained.told)
    assert "gate" in trained.sources(chat(text, EDITED) for text in tickets(30, 3))
    assert len(trained.overview().tasks) == 1


@pytest.mark.parametrize("old_goes_on", [False, True])
def test_an_edit_is_a_new_task_if_the_answers_differ_or_the_old_calls_go_on(
    trained, old_goes_on, monkeypatch
):
    monkeypatch.setattr("sortgate.proxy.finder.EDIT_CALLS", 40)
    if not old_goes_on:
        trained.upstream.answer = lambda request: ["billing", "bug"][len(json.dumps(request)) % 2]
    for number, text in enumerate(tickets(60, 2)):
        trained.post(chat(text, EDITED))
        if old_goes_on and number % 10 == 0:
            trained.post(chat(text))
    assert until(lambda: trained.told) == [
        "Found the task route-support-ticket-2. Its call is in live/route-support-ticket-2."
    ]


def test_an_instruction_added_after_the_input_becomes_its_own_task(proxy):
    proxy.sources(chat(text, "Name the team: {}") for text in tickets(30, 0))
    proxy.await_answers(30)
    proxy.sources(chat(text, "Name the team: {}\nOr rather: Is it long?") for text in tickets(100, 1))
    until(lambda: len(proxy.overview().tasks) == 2)


def test_a_new_class_joins_after_two_inputs_and_known_texts_stay_known(trained):
    trained.upstream.answer = lambda _: "Sales"
    classes = trained.folder / "live/route-support-ticket/classes.yaml"
    before = trained.overview().tasks[0].status.spending.calls
    trained.post(chat("first"), key="one")
    trained.post(chat("first"), key="two")
    trained.await_answers(before + 2)
    assert "Sales" not in classes.read_text()
    trained.post(chat("second"), key="three")
    until(lambda: "Sales" in classes.read_text())
    trained.upstream.answer = lambda request: topic(json.dumps(request))
    assert "cache" in trained.sources(map(chat, tickets(10, 0)), key="three")


def test_free_text_needs_the_stand_in_that_status_asks_for(proxy, encoder, cli, monkeypatch):
    ask = partial(
        chat, template="Give a reason and a team, as JSON: {}", response_format={"type": "json_object"}
    )
    proxy.sources(map(ask, tickets(110, 0)))
    [task] = proxy.await_answers(110)
    proxy.train(task.name, encoder)
    assert not any(proxy.sources(map(ask, tickets(100, 1) + tickets(10, 0))))
    [task] = proxy.await_answers(220)
    assert (task.state, task.status.spending.calls_saved) == ("needs_stand_in", 0)
    assert task.would_save > 20

    monkeypatch.chdir(proxy.folder)
    [command] = [line for line in cli("status").out.splitlines() if "--stand-in" in line]
    assert not cli(*shlex.split(command)[1:]).code
    replies = [proxy.post(ask(text), key="another") for text in tickets(10, 0) + tickets(20, 2)]
    local = [reply for reply in replies if "x-sortgate-source" in reply.headers]
    assert {reply.headers["x-sortgate-source"] for reply in local} == {"gate", "cache"}
    assert {json.loads(r.json()["choices"][0]["message"]["content"])["reason"] for r in local} == {
        "answered locally"
    }
    assert b"private thing" not in proxy.on_disk()


def test_shadow_answers_nothing_and_reports_what_it_would_save(copied):
    with Running(copied, shadow=True) as proxy:
        assert not any(proxy.sources(map(chat, tickets(10, 0) + tickets(30, 2))))
    [task] = proxy.overview().tasks
    assert task.state == "shadow"
    assert 20 < task.would_save <= 40


def test_a_callers_retry_completes_the_audit_that_failed(trained):
    trained.post(chat("to accept the key"))
    trained.upstream.respond = lambda *_: JSONResponse({"error": {}}, 503)
    failed = [text for text in tickets(60, 2) if trained.post(chat(text)).status_code == 503]
    until(lambda: trained.overview().tasks[0].status.unanswered_audits)
    trained.upstream.respond = lambda *_: None
    trained.sources(map(chat, failed))
    until(lambda: not trained.overview().tasks[0].status.unanswered_audits)


@pytest.mark.parametrize("lost", ["live/*/log.sqlite*", "live/*/classes.yaml", "live", "live/*/versions"])
def test_every_call_gets_its_upstreams_reply_with_files_gone(trained, lost):
    if lost != "live/*/versions":  # A model that is open needs its files no more.
        assert "gate" in trained.sources(map(chat, tickets(15, 2)))
    for path in trained.folder.glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert {trained.post(chat(text)).json()["id"] for text in tickets(15, 3)} == {"upstream"}


def test_a_locked_log_holds_up_no_call(trained, monkeypatch):
    assert "gate" in trained.sources(map(chat, tickets(15, 2)))
    for module in ("app", "task"):
        monkeypatch.setattr(f"sortgate.proxy.{module}.PATIENCE_SECONDS", 0.05)
    with closing(sqlite3.connect(next(trained.folder.glob("live/*/log.sqlite")), timeout=60)) as log:
        log.execute("BEGIN IMMEDIATE")
        assert {trained.post(chat(text)).json()["id"] for text in tickets(5, 3)} == {"upstream"}


def test_a_running_proxy_follows_a_new_name(proxy, cli, monkeypatch):
    proxy.sources(map(chat, tickets(30, 0)))
    [task] = proxy.await_answers(30)
    monkeypatch.chdir(proxy.folder)
    assert not cli("rename", task.name, "teams").code
    until(lambda: proxy.post(chat(tickets(1, 0)[0])).headers.get("x-sortgate-task") == "teams")
    assert "teams" in cli("status").out
    assert cli("status", "--task", "teams", "--json").json["spending"]["calls"] >= 30


def test_two_replicas_find_one_task_and_share_its_log_its_model_and_their_counts(
    tmp_path, postgresql, encoder
):
    with Running(tmp_path, log=postgresql) as first, Running(tmp_path, log=postgresql) as second:
        for text, other in zip(tickets(30, 0), tickets(30, 1), strict=True):
            first.post(chat(text))
            second.post(chat(other))
        first.await_answers(60)
        first.sources(map(chat, tickets(60, 2)))
        [task] = first.await_answers(120)
        first.train(task.name, encoder)
        for seed, replica in enumerate((first, second), 3):
            assert "gate" in replica.sources(map(chat, tickets(110, seed)))
            replica.post(chat("x", n=2))
    assert first.overview().left_alone == {"several_choices": 2}
    assert not [*tmp_path.glob("live/*/log.sqlite")]


def test_calls_are_relayed_while_no_database_can_be_created(tmp_path, postgresql, caplog):
    with Running(tmp_path, log=f"{postgresql}_missing") as proxy:
        assert {proxy.post(chat(text)).json()["id"] for text in tickets(35, 0)} == {"upstream"}
        until(lambda: "No database could be created" in caplog.text)
    assert not proxy.overview().tasks


@pytest.mark.parametrize(
    ("url", "advice"),
    [("postgresql://me:hunter2@127.0.0.1/db", "PGPASSWORD"), ("log.sqlite", "postgresql://")],
)
def test_a_log_url_that_is_wrong_or_holds_a_password_is_refused(cli, url, advice):
    said = cli("proxy", "llm", "--upstream", "http://127.0.0.1:1/v1", "--port", 0, "--log", url).err
    assert advice in said
    assert "hunter2" not in said


def test_calls_that_wait_together_each_get_their_own_answer(trained):
    trained.post(chat("to accept the key"))
    texts = tickets(200, 2)
    with ThreadPoolExecutor(16) as clients:
        replies = [*clients.map(trained.post, map(chat, texts))]
    assert [reply.json()["choices"][0]["message"]["content"] for reply in replies] == [*map(topic, texts)]
    ids = [
        reply.headers["x-sortgate-request-id"] for reply in replies if "x-sortgate-source" in reply.headers
    ]
    assert len(set(ids)) == len(ids) > 20
