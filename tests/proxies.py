"""A proxy in front of an upstream, both on loopback, and easy traffic for it."""

import json
import random
import time
from contextlib import ExitStack

import httpx

from benchmarks.proxy_upstream import Upstream, last_text
from sortgate.live.learn import learn
from sortgate.live.recipe import pin_log
from sortgate.live.task import open_task
from sortgate.project import presets
from sortgate.proxy.app import Proxy
from sortgate.proxy.folder import Options, prepare
from sortgate.proxy.overview import read_overview
from sortgate.proxy.relay import Relay
from sortgate.proxy.tasks import Tasks
from sortgate.web.server import serving

KEY = "sk-of-the-tests"
CUES = {"billing": ["invoice", "refund", "charge"], "bug": ["crash", "error", "freeze"]}
FILLER = [
    f"{first}{second}"
    for first in ("ba", "do", "ki", "mu", "re", "so")
    for second in ("la", "mi", "no", "pe", "tu")
]
CHAT = "/v1/chat/completions"


def tickets(count, seed):
    rng, texts = random.Random(seed), []
    for _ in range(count):
        words = rng.choices(FILLER, k=6) + rng.choices(CUES[rng.choice([*CUES])], k=3)
        texts.append(" ".join(rng.sample(words, len(words))))
    return texts


def topic(text):
    return "bug" if any(cue in text for cue in CUES["bug"]) else "billing"


def answer(request):
    """Give the topic, in the form that the request asks for."""
    text, asked = last_text(request), json.dumps(request)
    if "reason" in asked:
        return {"reason": f"The customer wrote a private thing, which was {text}", "label": topic(text)}
    if "Is it long" in asked:
        return "yes" if len(text) % 2 else "no"
    return {"label": topic(text)} if "properties" in asked else topic(text)


def chat(text, template="Route this support ticket to a team.\nTicket: {}\nTeam:", **fields):
    return {"model": "small", "messages": [{"role": "user", "content": template.format(text)}]} | fields


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


class Running(ExitStack):
    """At a budget of 40%, the gate may answer after 86 calls."""

    def __init__(self, folder, base="/v1", upstream=None, **options):
        super().__init__()
        self.folder, self.upstream, self.told = folder, Upstream(answer), []
        self.upstream_url = self.enter_context(serving(self.upstream))
        prepare(folder)
        tasks = Tasks(folder, Options(risk_budget=0.4, learn=False, **options), self.told.append)
        self.url = self.enter_context(serving(Proxy(tasks, Relay(upstream or self.upstream_url + base))))
        self.client = self.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=60))

    def post(self, body, path=CHAT, key=KEY):
        return self.client.post(path, json=body, headers={"authorization": f"Bearer {key}"})

    def sources(self, bodies, **options):
        return [self.post(body, **options).headers.get("x-sortgate-source") for body in bodies]

    def overview(self):
        return read_overview(self.folder)

    def await_answers(self, *counts):
        """Wait until there are just these tasks, each with so many of the upstream's answers."""

        def logged():
            tasks = self.overview().tasks
            return (
                sorted(task.status.spending.calls for task in tasks if task.status) == sorted(counts)
                and tasks
            )

        return until(logged)

    def train(self, name, encoder):
        with open_task(self.folder, name) as task:
            pin_log(task)
            params = presets.load_params((self.folder / "params.yaml").read_text())
            params["tasks"][name]["encoder"] = {"pin": encoder, "layers": 1}
            params["tasks"][name]["inputs"].update(window_tokens=24, overlap_tokens=4)
            (self.folder / "params.yaml").write_text(presets.dump_params(params))
            assert "is in service" in learn(task, force=True)

    def on_disk(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return b"".join(path.read_bytes() for path in files)
