"""Measure the proxy, against an upstream on loopback.

python -m benchmarks.proxy relay                    CPU for each call, beside a bare relay; and slow streams
python -m benchmarks.proxy mixed DATA FOLDER ROWS   three tasks and chat, each task beside its own replay
python -m benchmarks.proxy clients PYTHON FOLDER    other libraries' clients, which that Python has
"""

import asyncio
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean, median

import httpx
import psutil
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import StreamingResponse
from starlette.routing import Route

from benchmarks.proxy_clients import CLIENTS
from benchmarks.proxy_upstream import Upstream, last_text
from benchmarks.replays import shuffled
from sortgate.live import schedule
from sortgate.live.learn import learn
from sortgate.live.replay import PastAnswer, Stream, replay
from sortgate.live.task import CLASSES, live_tasks, open_task
from sortgate.proxy.app import Proxy
from sortgate.proxy.folder import Options, prepare
from sortgate.proxy.relay import Relay
from sortgate.proxy.tasks import Tasks
from sortgate.runtime.encoder import Embeddings
from sortgate.schema import Choice, Schema
from sortgate.schema.file import to_yaml
from sortgate.schema.specs import from_specs, with_stand_ins
from sortgate.text import Document
from sortgate.web.server import HttpServer, listen, serving, url

CHAT = "/v1/chat/completions"
ROUNDS, CALLS, STREAMS, CHUNKS = 3, 100, 200, 10
BUDGET = 0.1


@contextmanager
def started(*command: str | Path, cwd: Path | None = None) -> Iterator[tuple[str, psutil.Process]]:
    """Run a server whose first line names its URL last."""
    with subprocess.Popen(
        [sys.executable, "-m", *command], stderr=subprocess.PIPE, text=True, cwd=cwd
    ) as process:
        try:
            yield re.search(r".*(http://[^\s/]+)", process.stderr.readline())[1], psutil.Process(process.pid)
        finally:
            process.terminate()


def bare(upstream: str) -> None:
    client = httpx.AsyncClient(base_url=upstream, trust_env=False)

    async def forward(request):
        headers = [header for header in request.headers.raw if header[0] != b"host"]
        asked = client.build_request(
            request.method, request.url.path, headers=headers, content=await request.body()
        )
        reply = await client.send(asked, stream=True)
        return StreamingResponse(
            reply.aiter_raw(), reply.status_code, reply.headers, background=BackgroundTask(reply.aclose)
        )

    with listen("127.0.0.1", 0) as listener:
        app = Starlette(routes=[Route("/{path:path}", forward, methods=["POST"])])
        HttpServer(app, lambda: print(url(listener), file=sys.stderr, flush=True), relays=True).run(
            [listener]
        )


def user(text: str, **fields) -> dict:
    return {"model": "small", "messages": [{"role": "user", "content": text}]} | fields


def relay() -> None:
    rng = random.Random(0)

    def words(count: int) -> str:
        return " ".join(f"w{rng.randrange(5000)}" for _ in range(count))

    async def events(pause: float):
        for _ in range(CHUNKS):
            yield b'data: {"choices": [{"delta": {"content": "word"}}]}\n\n'
            await asyncio.sleep(pause)

    def respond(_, body: bytes):
        asked = json.loads(body)
        return StreamingResponse(events(asked["pause"])) if asked.get("stream") else None

    kinds = {
        "chat": lambda: user(words(200), user="long"),
        "short answers that never repeat": lambda: user(words(200)),
        "a stream": lambda: user(words(200), stream=True, pause=0),
    }
    upstream = Upstream(lambda asked: words(200 if "user" in asked else 3), respond)
    with ExitStack() as stack:
        address, folder = (
            stack.enter_context(serving(upstream)),
            stack.enter_context(tempfile.TemporaryDirectory()),
        )
        servers = [
            stack.enter_context(started("sortgate", "proxy", folder, "--upstream", address, "--port", "0")),
            stack.enter_context(started("benchmarks.proxy", "bare", address)),
        ]
        client = stack.enter_context(httpx.Client(trust_env=False, timeout=120))

        def cost(server: tuple[str, psutil.Process], make, calls: int = CALLS) -> float:
            before = sum(server[1].cpu_times()[:2])
            for _ in range(calls):
                client.post(server[0] + CHAT, json=make()).raise_for_status()
            return (sum(server[1].cpu_times()[:2]) - before) / calls * 1000

        for kind, make in kinds.items():
            for server in servers:
                cost(server, make, 5)
            ours, theirs = map(
                fmean, zip(*([cost(each, make) for each in servers] for _ in range(ROUNDS)), strict=True)
            )
            print(
                f"{kind}: {ours:.2f} ms of CPU a call; bare, {theirs:.2f}; ratio {ours / theirs:.2f}",
                flush=True,
            )

        def first_chunk(server: str) -> float:
            start = time.perf_counter()
            with client.stream("POST", server + CHAT, json=user("x", stream=True, pause=1)) as reply:
                next(reply.iter_raw())
                return (time.perf_counter() - start) * 1000

        ours, theirs = map(
            median, zip(*([first_chunk(at) for at, _ in servers] for _ in range(15)), strict=True)
        )
        print(f"first chunk, a second before the next: {ours:.0f} ms; bare, {theirs:.0f}")
        print(asyncio.run(slow_streams(*servers[0])))


async def slow_streams(address: str, process: psutil.Process) -> str:
    open_now = most_open = peak = 0

    async def one(client: httpx.AsyncClient) -> int:
        nonlocal open_now, most_open, peak
        async with client.stream("POST", address + CHAT, json=user("x", stream=True, pause=2)) as reply:
            open_now += 1
            most_open, peak = max(most_open, open_now), max(peak, process.memory_info().rss)
            content = await reply.aread()
            open_now -= 1
            return content.count(b"data:")

    async with httpx.AsyncClient(
        trust_env=False, timeout=120, limits=httpx.Limits(max_connections=None)
    ) as client:
        chunks = await asyncio.gather(*(one(client) for _ in range(STREAMS)))
    peak = max(peak, process.memory_info().rss)
    return f"{most_open} streams open at once, {chunks.count(CHUNKS)} of them whole: {peak / 1e6:.0f} MB"


def three_tasks(data: Path, rows: int) -> dict[str, tuple]:
    """Return each task's texts and answers, its specs if it has fields, and its path and request."""
    banking = shuffled(data, "answers_qwen3", "qwen3").head(rows)
    commands, papers = shuffled(data, "hwu_train", "scenario"), shuffled(data, "arxiv", "keep").head(rows)
    choices = {name: sorted(set(commands[name])) for name in ("scenario", "action")}
    form = {"type": "object", "properties": {name: {"enum": own} for name, own in choices.items()}}
    tool = {"tools": [{"name": "command", "input_schema": form}], "tool_choice": {"type": "any"}}
    commands, keep = (
        commands.head(rows),
        [each == "keep" for each in papers.keep],
    )
    screen = "Screen papers for a team that works on search. Reply in JSON, with a reason and then keep."
    return {
        "answers_qwen3": (
            [*zip(banking.text, banking.answer, strict=True)],
            None,
            lambda text: (
                CHAT,
                user(f"Name the intent of this bank customer.\n<message>{text}</message>\nIntent:"),
            ),
        ),
        "hwu": (
            [*zip(commands.text, commands[[*choices]].to_dict("records"), strict=True)],
            {name: {"type": "choice", "choices": own} for name, own in choices.items()},
            lambda text: ("/v1/messages", user(text, max_tokens=500, **tool)),
        ),
        "arxiv": (
            [(t, {"reason": f"It is about {t}.", "keep": k}) for t, k in zip(papers.text, keep, strict=True)],
            {"reason": {"type": "text", "stand_in": ""}, "keep": {"type": "yes_no"}},
            lambda text: (
                "/v1/responses",
                {
                    "model": "small",
                    "instructions": screen,
                    "input": f"Title: {text}",
                    "text": {"format": {"type": "json_object"}},
                },
            ),
        ),
    }


@contextmanager
def learning(workspace: Path, upstream: str, memo: Embeddings) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield a proxy's URL, and a function that trains what is due and sets any stand-in that is asked for."""

    def keep_up() -> None:
        for name in live_tasks(workspace):
            with open_task(workspace, name) as task:
                if missing := task.schema.missing_stand_ins:
                    schema = with_stand_ins(task.schema, dict.fromkeys(missing, ""))
                    (task.folder / CLASSES).write_text(to_yaml(schema))
                elif schedule.is_due(task):
                    print(name, learn(task, embeddings=memo), file=sys.stderr, flush=True)

    prepare(workspace)
    tasks = Tasks(workspace, Options(risk_budget=BUDGET, learn=False), partial(print, file=sys.stderr))
    with serving(Proxy(tasks, Relay(upstream))) as address:
        yield address, keep_up


def mixed(data: str, folder: str, rows: str) -> None:
    """As in a replay, no calls pass while a model trains."""
    tasks, memo, workspace = three_tasks(Path(data), int(rows)), Embeddings(), Path(folder)
    due, saved, chats = [], dict.fromkeys(tasks, 0), []
    upstream = Upstream(lambda _: due[-1])
    with (
        serving(upstream) as address,
        learning(workspace, address, memo) as (ours, keep_up),
        httpx.Client(base_url=ours, trust_env=False, timeout=120) as client,
    ):
        for row in range(int(rows)):
            for name, (answers, _, request) in tasks.items():
                due.append(answers[row][1])
                path, body = request(answers[row][0])
                saved[name] += "x-sortgate-source" in client.post(path, json=body).headers
            if row % 3 == 0:
                text = tasks["hwu"][0][row][0]
                due.append(f"Chat {row}: {text}. " * (1 if row % 2 else 20))
                chats.append(client.post(CHAT, json=user(text)).content == upstream.last[2].body)
            if row % 25 == 24:
                keep_up()
    print(f"tasks: {live_tasks(workspace)}; {sum(chats)} of {len(chats)} chats came back byte for byte")
    for name, (answers, specs, _) in tasks.items():
        past = [PastAnswer(Document(text), answer) for text, answer in answers]
        labels = () if specs else tuple(map(Choice, sorted({each.answer for each in past})))
        schema = from_specs(specs) if specs else Schema.of_kind("classify", labels)
        own = replay(Stream(schema, past), BUDGET, tell=lambda _: None, embeddings=memo).figures()["saved"]
        print(f"{name}: saved {saved[name] / len(past):.1%}; its replay, {own:.1%}", flush=True)


def clients(python: str, folder: str) -> None:
    """Run the real command, which learns by itself. Each client calls until 20 answers were local."""
    rng = random.Random(0)
    topics = {
        "billing": "invoice refund charge payment fee price",
        "bug": "crash error freeze broken fault hang",
    }
    filler = [
        "my",
        "the",
        "app",
        "again",
        "today",
        "order",
        "account",
        "new",
        "phone",
        "last",
        "week",
        "please",
    ]

    def topic(text: str) -> str:
        return next(label for label, cues in topics.items() if set(cues.split()) & set(text.split()))

    upstream = Upstream(lambda asked: {"label": topic(last_text(asked))}, latency=0.02)
    with ExitStack() as stack:
        options = [
            "--upstream",
            stack.enter_context(serving(upstream)),
            "--port",
            "0",
            "--risk-budget",
            "0.2",
        ]
        ours, _ = stack.enter_context(started("sortgate", "proxy", folder, *options))
        command, pipe = [python, Path(__file__).with_name("proxy_clients.py"), ours], subprocess.PIPE
        caller = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1))
        calls, local = dict.fromkeys(CLIENTS, 0), {name: [] for name in CLIENTS}
        while waiting := [name for name in CLIENTS if len(local[name]) < 20]:
            for name in waiting:
                words = [*rng.sample(filler, 5), *rng.sample(rng.choice([*topics.values()]).split(), 2)]
                text, before = " ".join(rng.sample(words, len(words))), upstream.calls
                print(name, text, file=caller.stdin)
                if not (label := caller.stdout.readline().strip()):
                    sys.exit(f"error: {name} failed.")
                calls[name] += 1
                if upstream.calls == before:
                    local[name].append(label == topic(text))
            if min(calls[name] for name in waiting) > 210:
                time.sleep(1)  # It is training.
    for name in CLIENTS:
        print(f"{name}: {sum(local[name])} of 20 local answers parsed and right, within {calls[name]} calls")


if __name__ == "__main__":
    {"relay": relay, "bare": bare, "mixed": mixed, "clients": clients}[sys.argv[1]](*sys.argv[2:])
