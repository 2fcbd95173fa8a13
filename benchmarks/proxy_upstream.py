"""An upstream on loopback that speaks all three protocols, for the proxy's benchmarks and tests.

It shares no code with the proxy.
"""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response


def last_text(request: dict) -> str:
    given = request.get("messages") or request["input"]
    content = given if isinstance(given, str) else given[-1]["content"]
    return content if isinstance(content, str) else content[-1].get("text", "")


def reply_to(path: str, request: dict, answer: Any) -> dict:
    """Give the answer as the first tool's arguments if there is one, and else as text."""
    text = answer if isinstance(answer, str) else json.dumps(answer)
    tool = next((each.get("function", each)["name"] for each in request.get("tools", ())), None)
    reply = {"id": "upstream", "model": request["model"]}
    if path.endswith("/messages"):
        block = {"type": "tool_use", "id": "1", "name": tool, "input": answer} if tool else None
        reply |= {
            "type": "message",
            "role": "assistant",
            "content": [block or {"type": "text", "text": text}],
        }
        ending = "tool_use" if tool else "end_turn"
        return reply | {"stop_reason": ending, "usage": {"input_tokens": 200, "output_tokens": 10}}
    if path.endswith("/responses"):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "id": "1", "role": "assistant", "status": "completed", "content": content}
        item = {"type": "function_call", "call_id": "1", "name": tool, "arguments": text} if tool else item
        reply |= {"object": "response", "created_at": 1, "status": "completed", "output": [item]}
        return reply | {"usage": {"input_tokens": 200, "output_tokens": 10, "total_tokens": 210}}
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": text}}
    message = {"role": "assistant"} | ({"content": None, "tool_calls": [call]} if tool else {"content": text})
    reply |= {"object": "chat.completion", "created": 1}
    reply |= {
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}]
    }
    return reply | {"usage": {"prompt_tokens": 200, "completion_tokens": 10, "total_tokens": 210}}


@dataclass
class Upstream:
    answer: Callable[[dict], Any]
    """It takes a request's JSON."""
    respond: Callable[[Request, bytes], Response | None] = lambda request, body: None
    """It may give another response, in place of the answer."""
    latency: float = 0
    calls: int = 0
    last: tuple[Request, bytes, Response] | None = field(default=None, repr=False)

    async def __call__(self, scope, receive, send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        body = await request.body()
        if not (response := self.respond(request, body)):
            asked = json.loads(body)
            response = JSONResponse(reply_to(scope["path"], asked, self.answer(asked)))
        self.calls, self.last = self.calls + 1, (request, body, response)
        await asyncio.sleep(self.latency)
        await response(scope, receive, send)
