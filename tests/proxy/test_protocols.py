import pytest

from proxies import chat
from sortgate.proxy.protocols import CHAT, MESSAGES, RESPONSES, Format, LeftAloneError, read_reply

SCHEMA = {"type": "object", "properties": {"spam": {"type": "boolean"}}}
TOOL = {"type": "function", "function": {"name": "T", "parameters": SCHEMA}}


def saying(*content):
    return {"model": "small", "messages": [{"role": "user", "content": [*content]}]}


@pytest.mark.parametrize(
    ("protocol", "request_body", "reason"),
    [
        (CHAT, chat("x", stream=True), "stream"),
        (CHAT, chat("x", n=2), "several_choices"),
        (CHAT, chat("x", logprobs=True), "logprobs"),
        (CHAT, chat("x", store=True), "stored"),
        (CHAT, chat("x", tools=[TOOL]), "tools"),
        (CHAT, chat("x", tools=[TOOL, TOOL], tool_choice="required"), "tools"),
        (CHAT, chat("x", tools=[TOOL], tool_choice={"function": {"name": "other"}}), "tools"),
        (CHAT, {"model": "m", "messages": [{"role": "tool", "content": "x"}]}, "tools"),
        (CHAT, saying({"type": "image_url", "image_url": {}}), "not_text"),
        (CHAT, chat("x", web_search_options={}), "not_understood"),
        (CHAT, chat("x", max_tokens="many"), "not_understood"),
        (CHAT, {"model": "m", "messages": "x"}, "not_understood"),
        (CHAT, [], "not_understood"),
        (RESPONSES, {"model": "m", "input": "x", "previous_response_id": "1"}, "conversation"),
        (RESPONSES, {"model": "m", "input": "x", "reasoning": {"summary": "auto"}}, "reasoning"),
        (RESPONSES, {"model": "m", "input": "x", "prompt": {"id": "1"}}, "not_understood"),
        (
            RESPONSES,
            {"model": "m", "input": "x", "tools": [{"type": "web_search"}], "tool_choice": "required"},
            "tools",
        ),
        (MESSAGES, chat("x", thinking={"type": "enabled"}), "reasoning"),
        (MESSAGES, saying({"type": "tool_result"}), "tools"),
    ],
)
def test_a_call_that_could_not_be_answered_faithfully_is_left_alone(protocol, request_body, reason):
    with pytest.raises(LeftAloneError, match=reason):
        protocol.read(request_body)


def test_one_question_is_the_same_call_in_all_three_protocols():
    user, system = {"role": "user", "content": "x"}, {"role": "developer", "content": "Spam?"}
    chat_fields = {"messages": [system, user], "tools": [TOOL], "tool_choice": "required", "temperature": 0}
    flat = {"type": "function", "name": "T", "parameters": SCHEMA | {"additionalProperties": False}}
    responses = {"instructions": "Spam?", "input": "x", "tools": [flat], "tool_choice": flat}
    messages = {"system": [{"type": "text", "text": "Spam?"}], "messages": [user], "max_tokens": 1000}
    messages |= {"tools": [{"name": "T", "input_schema": SCHEMA}], "tool_choice": {"type": "any"}}
    assert CHAT.read(chat_fields) == RESPONSES.read(responses) == MESSAGES.read(messages)


@pytest.mark.parametrize("fields", [{"max_tokens": 1}, {"stop": ["\n"]}, {"reasoning_effort": "high"}])
def test_a_field_that_shapes_the_answer_makes_another_call(fields):
    assert CHAT.read(chat("x", **fields)) != CHAT.read(chat("x"))


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"content": "yes", "refusal": "No."}}]},
        {"choices": [{"message": {"content": "yes"}, "finish_reason": "content_filter"}]},
        {"output": [{"type": "message", "content": [{"type": "refusal"}]}]},
        {"content": [{"type": "text", "text": "yes"}], "stop_reason": "refusal"},
    ],
)
def test_a_refusal_is_no_answer(reply):
    assert read_reply(reply, Format()).text is None
