"""A workspace with a teacher, whose gate is one of the tiny bundles. Nothing here needs torch, git or DVC."""

import re
from pathlib import Path

from ruamel.yaml import YAML

from sortgate.live import lifecycle, requests
from sortgate.live.accounting import Input
from sortgate.live.answer import Answer, hand_back
from sortgate.live.lifecycle import Version
from sortgate.live.router import Router
from sortgate.live.start import task_files
from sortgate.live.task import LiveTask, open_task
from sortgate.runtime.bundle import model_digest
from sortgate.schema import Schema
from sortgate.schema.file import classes_from
from sortgate.text import Document

TYPES = {"contract": {"lease": "", "supply": ""}, "invoice": "A bill", "letter": ""}
SPANS = {"spans": ["number", "street", "city"]}


def truth(text):
    """A perfect teacher, for `make_rows` and `make_addresses`."""
    if address := re.fullmatch(r"(?P<number>\d+) (?P<street>\w+ St), (?P<city>\w+)", text):
        return [{"label": name, "text": part} for name, part in address.groupdict().items()]
    names = ("lease", "supply", "invoice")
    name = next((name for name in names if name in text), "letter")
    return f"contract / {name}" if name in ("lease", "supply") else name


class Coin:
    """A router's coin that falls as a test says."""

    def __init__(self, audits=False):
        self.audits = audits

    def random(self):
        return 0.0 if self.audits else 0.999


def make_task(folder: Path, classes=TYPES, model="none", **settings) -> LiveTask:
    """`settings` are those of live.yaml; the keys under `teacher` and `learn` are added to the usual ones."""
    schema = classes if isinstance(classes, Schema) else classes_from(classes)
    for name, text in task_files("t", schema, model, None, 0.05).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return configure(folder, **settings)


def configure(folder: Path, **settings) -> LiveTask:
    yaml, path = YAML(typ="safe"), folder / "live/t/live.yaml"
    content = yaml.load(path)
    for key, value in settings.items():
        content[key] = content[key] | value if isinstance(value, dict) else value
    yaml.dump(content, path)
    return open_task(folder)


def deployment(task: LiveTask) -> lifecycle.Deployment:
    with task.log.read() as connection:
        return lifecycle.read_deployment(connection)


def logged(task: LiveTask) -> list[requests.Request]:
    with task.log.read() as connection:
        return list(requests.find(connection))


def add_version(task: LiveTask, bundle: Path) -> Version:
    """Enter the bundle as `learn` would, after a training."""
    now = deployment(task)
    trained = {"model": model_digest(bundle), "last_request": now.last_request, "trained_rows": 500}
    return lifecycle.add_learnt(
        task, Version(fingerprint=task.fingerprint, **trained), bundle, now, "A test."
    )


def feed(task: LiveTask, texts, teacher=truth, seed=0) -> list[Answer]:
    """Route with a seeded coin, and hand the teacher's answers back. None hands nothing back."""
    answers = []
    with Router(task) as router:
        router.coin.seed(seed)
        if caller := router.caller:
            router.caller = None
            caller.close()
        inputs = [Input(Document(text, id=str(number))) for number, text in enumerate(texts)]
        for batch in router.begin(inputs, hands_back=bool(teacher)):
            asked = [answer for answer in batch if answer.ask_teacher and teacher]
            replies = hand_back(task, [(a.request_id, teacher(texts[int(a.id)])) for a in asked])
            by_request = {reply.request_id: reply for reply in replies}
            answers += [by_request.get(answer.request_id, answer) for answer in batch]
    return answers


def put_in_service(task: LiveTask, bundle: Path, texts, answers=100_000) -> None:
    """Route the texts, and then serve the bundle under an account with so many answers behind it.

    Steering needs 50 or more texts.
    """
    add_version(task, bundle)
    feed(task, texts)
    with lifecycle.changing(task) as (_, now):
        now.account(task.settings.risk_budget).answers = answers
