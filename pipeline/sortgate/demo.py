"""A demonstration that needs no key and no data: made-up tickets go through the real proxy to a made-up LLM.

The LLM is a server on loopback that knows each ticket's team, and takes as long as a quick real one would.
"""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from fastapi import FastAPI

from sortgate.errors import SortgateError
from sortgate.proxy.app import Proxy
from sortgate.proxy.folder import Options, prepare
from sortgate.proxy.relay import Relay
from sortgate.proxy.tasks import Tasks
from sortgate.web.server import serving

PROMPT = "Route this support ticket to a team.\nTicket: "
CLIENTS, LLM_SECONDS = 8, 0.3
ENOUGH_SAVED, LONGEST_SECONDS = 2000, 240
_CALLS_A_LINE, _VAGUE_SHARE = 500, 0.12
_PROBLEMS = {
    "billing": "I was charged twice for|the invoice is wrong for|my card was declined for|I overpaid for",
    "delivery": "I am still waiting for|the courier has lost|nobody has delivered|I cannot track",
    "returns": "I want to send back|I need a return label for|I would like to exchange|please take back",
    "repairs": "a part has broken off|smoke came out of|I cannot switch on|there is a crack in",
    "sales": "do you still stock|is there a discount on|what colours are there of|can I reserve",
}
_VAGUE = "I have a problem with|please call me about|I am not happy with|something is up with"
_ITEMS = "lamp|kettle|heater|desk|phone|fan|bike|printer|camera|toaster|radio|drill|blender|speaker|watch"
_GREETINGS = "|Hello, |Hi, |Good morning, |Dear team, |Sorry, |Help, |Again, "
_ENDINGS = "| Thanks.| Can you help?| It is urgent.| Please reply today.| Regards.| What now?| Cheers."


@dataclass
class Tally:
    calls: int = 0
    saved: int = 0
    differed: int = 0


def tickets() -> Iterator[tuple[str, str]]:
    """Yield each text with the LLM's answer. A vague ticket may get any answer, so no model can learn it."""
    rng = random.Random(0)

    def pick(choices: str) -> str:
        return rng.choice(choices.split("|"))

    for order in rng.sample(range(10_000, 100_000), 90_000):
        team = rng.choice([*_PROBLEMS])
        problem = pick(_VAGUE if rng.random() < _VAGUE_SHARE else _PROBLEMS[team])
        yield f"{pick(_GREETINGS)}{problem} {pick(_ITEMS)} {order}.{pick(_ENDINGS)}", team


def run(folder: Path, tell: Callable[[str], None]) -> Tally:
    """Send tickets until enough calls are saved. The folder becomes the proxy's workspace."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SortgateError(f"{folder} is not an empty folder. Name a new one.")
    prepare(folder)
    answers = {PROMPT + text: team for text, team in tickets()}
    with (
        serving(_llm(answers)) as upstream,
        serving(Proxy(Tasks(folder, Options(), tell), Relay(upstream))) as proxy,
    ):
        tally = asyncio.run(_call(proxy, answers, tell))
    if not tally.saved:
        raise SortgateError(
            f"No model went into service in time. Run `sortgate status` in {folder} to see why."
        )
    return tally


def _llm(answers: dict[str, str]) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.post("/chat/completions")
    async def complete(request: dict[str, Any]) -> dict[str, Any]:
        await asyncio.sleep(LLM_SECONDS)
        message = {"role": "assistant", "content": answers[request["messages"][0]["content"]]}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": 30, "completion_tokens": 1}}

    return app


async def _call(proxy: str, answers: dict[str, str], tell: Callable[[str], None]) -> Tally:
    tally, waiting, start, saved_before = Tally(), iter(answers.items()), time.monotonic(), 0

    async def client(connection: httpx.AsyncClient) -> None:
        nonlocal saved_before
        for prompt, team in waiting:
            request = {"model": "made-up", "messages": [{"role": "user", "content": prompt}]}
            reply = (await connection.post("/chat/completions", json=request)).raise_for_status()
            tally.calls += 1
            tally.saved += "x-sortgate-source" in reply.headers
            tally.differed += reply.json()["choices"][0]["message"]["content"] != team
            seconds = time.monotonic() - start
            if tally.calls % _CALLS_A_LINE == 0:
                share, saved_before = (tally.saved - saved_before) / _CALLS_A_LINE, tally.saved
                tell(f"{seconds:3.0f} s, {tally.calls:5,} calls: {share:.0%} of the latest were saved.")
            if tally.saved >= ENOUGH_SAVED or seconds > LONGEST_SECONDS:
                return

    async with httpx.AsyncClient(base_url=proxy, trust_env=False, timeout=60) as connection:
        await asyncio.gather(*(client(connection) for _ in range(CLIENTS)))
    return tally
