"""One-text requests from 16 clients, beside FastAPI round a frozen MiniLM with logistic regression.

sortgate learns Banking77 from no labels, as a user's would, and then runs as `sortgate proxy` and as
`sortgate serve`, with an SQLite log. The peer has no log. All three get the same new texts, of which the
model is sure. The few that sortgate audits go to a mock upstream, and their cost is counted too. Each server
has one thread for its model, and only its own CPU time is measured.
"""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
from fastapi import Body, FastAPI
from sklearn.linear_model import LogisticRegression

from benchmarks.peers.messages import embedder
from benchmarks.peers.timing import Line, one_thread
from benchmarks.proxy import BUDGET, CHAT, learning, started, user
from benchmarks.proxy_upstream import Upstream, last_text
from benchmarks.replays import shuffled
from sortgate.live.learn import learn
from sortgate.live.router import Router
from sortgate.live.task import open_task
from sortgate.runtime.bundle import open_bundle
from sortgate.runtime.encoder import Embeddings
from sortgate.text import Document
from sortgate.web.server import HttpServer, listen, serving, url

COLUMNS = ("work", "sortgate", "peer", "ratio")
TAUGHT, CLIENTS, ROUNDS, REQUESTS, SURE = 5000, 16, 6, 500, 0.95
PROMPT = "Name the intent of this bank customer.\nMessage: "


def peer() -> None:
    embed, rng, app = embedder(), np.random.default_rng(0), FastAPI()
    # Only the model's size counts.
    model = LogisticRegression().fit(rng.normal(size=(770, 384)), np.arange(770) % 77)

    @app.post("/predict")
    def predict(text: str = Body(embed=True)) -> dict:
        [chances] = model.predict_proba(embed([text]))
        return {"label": int(chances.argmax()), "confidence": float(chances.max())}

    with listen("127.0.0.1", 0) as listener:
        HttpServer(app, lambda: print(url(listener), file=sys.stderr, flush=True)).run([listener])


async def send(address: str, path: str, bodies: list[dict]) -> list[httpx.Response]:
    waiting = iter(bodies)

    async def client() -> list[httpx.Response]:
        async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=120, verify=False) as own:
            return [(await own.post(path, json=body)).raise_for_status() for body in waiting]

    return [reply for own in await asyncio.gather(*(client() for _ in range(CLIENTS))) for reply in own]


def teach(folder: Path, upstream: str, labels: dict[str, str]) -> None:
    """Make both workspaces, each with a model in service and credit in its account."""
    taught, memo = [*labels][:TAUGHT], Embeddings()
    with learning(folder / "proxy", upstream, memo) as (address, keep_up):
        asyncio.run(send(address, CHAT, [user(PROMPT + text) for text in taught]))
        keep_up()
    (folder / "classes.yaml").write_text(json.dumps(sorted({*labels.values()})))
    options = ["--classes", "classes.yaml", "--teacher", "small", "--risk-budget", str(BUDGET)]
    subprocess.run(["sortgate", "init", "route", *options], cwd=folder, check=True, stdout=sys.stderr)
    with Router(folder / "route") as router:
        router.route(taught)
        learn(router.task, embeddings=memo)


def sure_texts(workspace: Path, texts: list[str]) -> list[str]:
    bundle = open_bundle(open_task(workspace).folder / "versions" / "1")
    scores = bundle.model.score([*map(Document, texts)], bundle.calibration)
    pairs = zip(texts, bundle.model.assess(scores, bundle.calibration), strict=True)
    return [text for text, found in pairs if found.confidence >= SURE and not found.guards]


def measure(data: Path, folder: Path) -> Iterator[Line]:
    one_thread()
    table = shuffled(data, "answers_gold")
    labels = dict(zip(table.text.str.strip(), table.label, strict=True))

    def answer(asked: dict) -> str:
        return labels.get(last_text(asked).removeprefix(PROMPT), table.label.iloc[0])

    with ExitStack() as stack:
        upstream = stack.enter_context(serving(Upstream(answer, latency=0.01)))
        os.environ |= {"OPENAI_BASE_URL": upstream, "OPENAI_API_KEY": "none", "NO_PROXY": "127.0.0.1"}
        teach(folder := folder.absolute(), upstream, labels)
        texts = sure_texts(folder / "route", [*labels][TAUGHT:])

        def start(*command: str | Path, **options) -> tuple:
            return stack.enter_context(started(*command, **options))

        servers: dict[str, tuple[tuple, str, Callable[[str], dict]]] = {
            "peer": (start(__name__), "/predict", lambda text: {"text": text}),
            "the proxy": (
                start("sortgate", "proxy", folder / "proxy", "--upstream", upstream, "--port", "0"),
                CHAT,
                lambda text: user(PROMPT + text),
            ),
            "/route": (
                start("sortgate", "serve", "--port", "0", cwd=folder / "route"),
                "/route",
                lambda text: {"texts": [text]},
            ),
        }
        seconds, by_gate = {name: [] for name in servers}, {name: [] for name in servers}
        for number in range(-1, ROUNDS):  # The first round only warms up.
            part = texts[(number + 1) * REQUESTS :][:REQUESTS]
            for name, ((address, process), path, body) in servers.items():
                before = sum(process.cpu_times()[:2])
                replies = asyncio.run(send(address, path, [*map(body, part)]))
                if number >= 0:
                    seconds[name].append((sum(process.cpu_times()[:2]) - before) / len(part))
                    by_gate[name] += [
                        r.headers.get("x-sortgate-source") == "gate" or '"gate"' in r.text for r in replies
                    ]
    theirs = np.median(seconds.pop("peer"))
    for name, ours in seconds.items():
        work = (
            f"requests a CPU second through {name}, of which the gate answered {np.mean(by_gate[name]):.0%}"
        )
        yield Line(work, 1 / np.median(ours), 1 / theirs)


if __name__ == "__main__":
    peer()
