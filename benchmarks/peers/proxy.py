"""The proxy beside stuntd's, on a call that both can serve: a bare message, and a JSON Schema with one enum.

Both use all-MiniLM-L6-v2 and aim at 10% disagreement, and no calls pass while either trains. stuntd is
trained and enabled by its commands, at its least number of rows and then at each doubling.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx

from benchmarks.proxy import BUDGET, CHAT, learning, user
from benchmarks.proxy_upstream import Upstream
from benchmarks.replays import shuffled
from sortgate.runtime.encoder import Embeddings
from sortgate.web.server import listen, serving

COLUMNS = ("proxy", "calls saved", "of its own answers, differing")
ROWS, STUNTD_TRAINS_AT = 1500, (300, 600, 1200)
_STUNTD = [sys.executable, "-c", "import sys; from stuntd.cli import main; sys.exit(main())"]


@contextmanager
def stuntd(folder: Path, upstream: str) -> Iterator[tuple[str, Callable[[], None]]]:
    folder.mkdir(parents=True)
    with listen("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    training = f'encoder = "sentence-transformers/all-MiniLM-L6-v2"\ntarget_agreement = {1 - BUDGET}'
    settings = (
        f'upstream = "{upstream}"\nport = {port}\n[training]\n{training}\n[serving]\nlazy_load = true\n'
    )
    (folder / "stuntd.toml").write_text(settings)
    options = {"env": os.environ | {"STUNTD_DATA_DIR": str(folder), "HF_HUB_DISABLE_TELEMETRY": "1"}}
    rows, address = count(25, 25), f"http://127.0.0.1:{port}"

    def run(*words: str) -> None:
        subprocess.run([*_STUNTD, *words], stdout=sys.stderr, check=False, **options)

    def keep_up() -> None:
        if next(rows) in STUNTD_TRAINS_AT:
            run("train")
            for site in (folder / "models").iterdir():
                run("enable", site.name)

    with subprocess.Popen([*_STUNTD, "serve"], stdout=sys.stderr, **options) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    httpx.get(f"{address}/healthz", trust_env=False, timeout=120)
                    break
                time.sleep(0.5)
            yield address, keep_up
        finally:
            server.terminate()


def sortgate(folder: Path, upstream: str):
    return learning(folder, upstream, Embeddings())


def line(data: Path, folder: Path, start: Callable) -> str:
    table = shuffled(data, "hwu_train", "scenario")
    form = {
        "type": "object",
        "properties": {"scenario": {"type": "string", "enum": sorted(set(table.answer))}},
    }
    form |= {"required": ["scenario"], "additionalProperties": False}
    asked = {"response_format": {"type": "json_schema", "json_schema": {"name": "command", "schema": form}}}
    due, differed = [], []
    upstream = Upstream(lambda _: due[-1])
    with (
        serving(upstream) as address,
        start(folder.absolute() / start.__name__, address) as (proxy, keep_up),
        httpx.Client(base_url=proxy, trust_env=False, timeout=600) as client,
    ):
        for number, row in enumerate(table.head(ROWS).itertuples(), 1):
            due.append({"scenario": row.answer})
            before = upstream.calls
            reply = client.post(CHAT, json=user(row.text, **asked)).raise_for_status().json()
            if upstream.calls == before:
                differed.append(json.loads(reply["choices"][0]["message"]["content"]) != due[-1])
            if number % 25 == 0:
                keep_up()
    return f"| {start.__name__} | {len(differed) / ROWS:.1%} | {sum(differed) / max(len(differed), 1):.1%} |"


def measure(data: Path, folder: Path) -> Iterator[str]:
    return (line(data, folder, start) for start in (sortgate, stuntd))
