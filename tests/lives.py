"""A workspace with a teacher, whose gate is one of the tiny bundles. Nothing here needs torch, git or DVC."""

import re
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from ruamel.yaml import YAML

from sortgate.certify.trial import TrialPlan, alpha
from sortgate.live import shelf
from sortgate.live.classes import classes_from
from sortgate.live.dispatch import Arrival, Dispatcher
from sortgate.live.handback import hand_back
from sortgate.live.home import Home, open_home
from sortgate.live.log import requests, versions
from sortgate.live.log.versions import State, Version
from sortgate.live.start import task_files
from sortgate.live.status import Status, read_status
from sortgate.live.trials import conclude
from sortgate.runtime.bundle import model_digest
from sortgate.runtime.certificate import Trial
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


def make_home(folder: Path, classes=TYPES, model="none", **settings) -> Home:
    """`settings` are those of live.yaml; the keys under `teacher` and `learn` are added to the usual ones."""
    for name, text in task_files("t", classes_from(classes), model, None, 0.05).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return configure(folder, **settings)


def configure(folder: Path, **settings) -> Home:
    yaml, path = YAML(typ="safe"), folder / "live/t/live.yaml"
    content = yaml.load(path)
    for key, value in settings.items():
        content[key] = content[key] | value if isinstance(value, dict) else value
    yaml.dump(content, path)
    return open_home(folder)


def service(home: Home, log) -> versions.Service:
    with log.read() as connection:
        return versions.read_service(connection, home.question)


def put_on_trial(home: Home, log, bundle: Path, rows=120, thresholds=(0.0,)) -> Version:
    """As `learn` would, after a training."""
    now = service(home, log)
    trial = Trial(now.trials + 1, alpha(now.trials + 1), home.settings.teacher.model)
    version = Version(
        number=now.next_number,
        state=State.ON_TRIAL,
        question=home.question,
        model=model_digest(bundle),
        location=shelf.shelve(home, bundle),
        trained_rows=500,
        plan=asdict(TrialPlan(trial, home.settings.risk_budget, rows, list(thresholds))),
    )
    with log.write() as connection:
        versions.create(connection, version, "For a test.")
    return version


def put_in_service(home: Home, bundle: Path, texts) -> None:
    """Through a real trial, on 120 or more texts that `truth` answers. The teacher is not called."""
    with closing(Dispatcher(home, seed=0)) as dispatcher:
        if caller := dispatcher.caller:
            dispatcher.caller = None
            caller.close()
        put_on_trial(home, dispatcher.log, bundle)
        answers = dispatcher.submit([Arrival(Document(text)) for text in texts])
        for text, answer in zip(texts, answers, strict=True):
            if answer.ask_teacher:
                hand_back(home, dispatcher.log, answer.request_id, truth(text))
        assert conclude(home, dispatcher.log).state in (State.SERVING, State.WAITING)


def logged(home: Home) -> list[requests.Request]:
    with closing(home.open_log()) as log, log.read() as connection:
        return list(requests.find(connection))


def status_of(home: Home) -> Status:
    with closing(home.open_log()) as log:
        return read_status(home, log)
