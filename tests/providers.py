"""Mocks of servers, as data, after the statuses and shapes in their docs, source and bug reports."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from lives import truth
from teachers import Response, completion

INPUT_TOKENS, CACHED_TOKENS = 300, 200


def error(status, message, **fields):
    return Response(status, {"error": {"message": message, **fields}})


def google(status, message, name):
    return Response(status, [{"error": {"code": status, "message": message, "status": name}}])


def ended(finish, **choice):
    return Response(body={"choices": [{"index": 0, "finish_reason": finish, **choice}]})


@dataclass
class Provider:
    refuses: dict[str, Response] = field(default_factory=dict)
    """By what a request holds: a field's name, or the type of its `response_format`."""
    wraps: Callable[[str], object] = str
    """Makes the content from the answer's JSON."""
    usage: dict = field(default_factory=dict)
    output_tokens: int = 10
    cached_tokens: int = 0
    """What `usage` means."""
    setup: list[Response] = field(default_factory=list)
    passing: list[Response] = field(default_factory=list)
    refusals: list[Response] = field(default_factory=list)

    def respond(self, body):
        held = {*body, body.get("response_format", {}).get("type")}
        if refused := [response for name, response in self.refuses.items() if name in held]:
            return refused[0]
        answer = json.dumps({"label": truth(body["messages"][-1]["content"])})
        return completion(self.wraps(answer), **{"prompt_tokens": INPUT_TOKENS} | self.usage)


_CACHED = {"prompt_tokens_details": {"cached_tokens": CACHED_TOKENS}}
_FORBIDDEN = {"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"], "input": 1000}
_QUOTA = "You exceeded your current quota, please check your plan and billing details."

PROVIDERS = {
    "openai": Provider(
        refuses={
            "temperature": error(400, "Only the default (1) is supported.", param="temperature"),
            "max_tokens": error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        },
        usage=_CACHED | {"completion_tokens": 74, "completion_tokens_details": {"reasoning_tokens": 64}},
        output_tokens=74,
        cached_tokens=CACHED_TOKENS,
        setup=[
            error(401, "Incorrect API key provided: sk-of-th****ests.", code="invalid_api_key"),
            error(429, _QUOTA, code="insufficient_quota"),
            error(400, "Billing hard limit has been reached", code="billing_hard_limit_reached"),
            error(404, "The model `m` does not exist.", code="model_not_found"),
        ],
        passing=[error(429, "Rate limit reached. Please try again in 2ms, or see account/billing.")],
        refusals=[
            error(400, "Your prompt was flagged as violating our usage policy.", code="invalid_prompt"),
            error(400, "Please reduce the length of the messages.", code="context_length_exceeded"),
            completion(None, refusal="I can't help with that."),
        ],
    ),
    "anthropic": Provider(
        refuses={"temperature": error(400, "`temperature` is deprecated for this model.")},
        wraps="Here is the result:\n\n```json\n{}\n```\n\nIt names the kind of document.".format,
        setup=[
            error(400, "Your credit balance is too low.", type="invalid_request_error"),
            error(400, "You have reached your specified API usage limits.", type="invalid_request_error"),
            error(429, "You have reached your specified API usage limits.", type="rate_limit_error"),
        ],
        passing=[error(529, "Overloaded", type="overloaded_error")],
        refusals=[error(400, "prompt is too long: 200251 tokens > 200000 maximum")],
    ),
    "gemini": Provider(
        usage={"total_tokens": INPUT_TOKENS + 10 + 700},
        output_tokens=710,
        setup=[google(400, "API key not valid. Please pass a valid API key.", "INVALID_ARGUMENT")],
        passing=[
            google(429, f"{_QUOTA} Please retry in 0.002s.", "RESOURCE_EXHAUSTED"),
            google(503, "The model is overloaded.", "UNAVAILABLE"),
        ],
        refusals=[ended("content_filter: PROHIBITED_CONTENT")],
    ),
    "mistral": Provider(
        refuses={
            "max_completion_tokens": Response(422, {"object": "error", "message": {"detail": [_FORBIDDEN]}})
        },
        wraps=lambda answer: [
            {"type": "thinking", "thinking": [{"type": "text", "text": '{"label": "letter"}?'}]},
            {"type": "text", "text": answer},
        ],
        setup=[Response(401, {"detail": "Unauthorized"})],
        passing=[ended("error", message={"content": ""})],
    ),
    "deepseek": Provider(
        refuses={"json_schema": error(400, "This response_format type is unavailable now")},
        usage={"prompt_cache_hit_tokens": CACHED_TOKENS},
        cached_tokens=CACHED_TOKENS,
        setup=[error(402, "Insufficient Balance")],
        passing=[ended("insufficient_system_resource", message={"content": '{"lab'})],
        refusals=[error(400, "Content Exists Risk")],
    ),
    "xai": Provider(
        usage={"completion_tokens_details": {"reasoning_tokens": 3000}, "total_tokens": INPUT_TOKENS + 3010},
        output_tokens=3010,
        setup=[
            Response(400, {"code": "Invalid argument", "error": "Incorrect API key provided: xa***yz."}),
            Response(403, {"code": "No permission", "error": "Your team doesn't have any credits yet."}),
        ],
        refusals=[Response(403, {"error": "Content violates usage guidelines. Team: 7, API key ID: 9"})],
    ),
    "openrouter": Provider(
        usage=_CACHED,
        cached_tokens=CACHED_TOKENS,
        setup=[
            error(402, "This request requires more credits, or fewer max_tokens.", code=402),
            error(403, "Key limit exceeded", code=403),
            error(200, "Insufficient credits", code=402),
        ],
        passing=[
            error(200, "The upstream is rate limited", code=429),
            ended("error", error={"code": 502, "message": "Disconnected"}, message={"content": ""}),
        ],
        refusals=[
            error(403, "m requires moderation.", code=403, metadata={"flagged_input": "my billing quota"})
        ],
    ),
    "azure": Provider(
        refuses={
            "max_completion_tokens": error(400, "Unrecognized request argument: max_completion_tokens"),
            "json_schema": error(400, "response_format value as json_schema needs a later api version"),
        },
        setup=[error(404, "The API deployment does not exist.", code="DeploymentNotFound")],
        passing=[Response(429, {"error": {"message": "Rate limit is exceeded."}}, {"retry-after-ms": 1})],
        refusals=[
            error(400, "The response was filtered", param="prompt", code="content_filter"),
            ended("content_filter", message={"role": "assistant"}),
        ],
    ),
    "ollama": Provider(
        wraps='<think>\nIs it {{"label": "letter"}}? No.\n</think>\n\n{}'.format,
        setup=[error(404, 'model "m" not found, try pulling it first', type="not_found_error")],
        passing=[error(500, "the runner has stopped", type="api_error")],
    ),
    "llama.cpp and vllm": Provider(
        wraps='It could be {{"label": "letter"}}, but no.\n</think>\n{}'.format,
        setup=[Response(404, {"object": "error", "message": "The model `m` does not exist.", "code": 404})],
        passing=[error(503, "Loading model", type="unavailable_error")],
        refusals=[
            error(400, "the request exceeds the available context size", type="exceed_context_size_error"),
            error(400, "'max_completion_tokens' is too large. This model's maximum context length is 2048."),
        ],
    ),
}
