import shutil
import socket
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest
from fastapi.testclient import TestClient
from sortgate.live.dispatch import Arrival, Dispatcher
from sortgate.live.handback import hand_back
from sortgate.live.home import Home, open_home
from sortgate.live.log.database import Log
from sortgate.live.log.requests import read_request

from bundles import build_bundle, build_tag_bundle, make_addresses, make_rows
from lives import SPANS, TYPES, make_home, put_in_service, truth
from sortgate.live import labels
from sortgate.live.labels import Queue
from sortgate.text import Document
from sortgate.web.server import HttpServer, url
from sortgate.web.watch import create_app


@dataclass
class Life:
    home: Home
    log: Log

    def route(self, texts, teacher=truth):
        """Returns the requests' ids."""
        with closing(Dispatcher(open_home(self.home.workspace), seed=1)) as dispatcher:
            answers = dispatcher.submit([Arrival(Document(text)) for text in texts])
            for text, answer in zip(texts, answers, strict=True):
                if answer.ask_teacher:
                    hand_back(dispatcher.home, self.log, answer.request_id, teacher(text))
        return [answer.request_id for answer in answers]

    def row(self, request):
        with self.log.read() as connection:
            return read_request(connection, request)

    def given(self, queue):
        with self.log.read() as connection:
            return {id: label.answer for id, label in labels.standing(connection, Queue(queue)).items()}

    def client(self):
        return TestClient(create_app(self.home, self.log, "token"), "http://127.0.0.1/token/")

    @contextmanager
    def served(self, token="token"):
        """Yields the page's address."""
        ready = threading.Event()
        with closing(self.home.open_log()) as log, socket.create_server(("127.0.0.1", 0)) as listener:
            server = HttpServer(create_app(self.home, log, token), ready.set)
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                assert ready.wait(60)
                yield f"{url(listener)}/{token}/"
            finally:
                server.should_exit = True
                thread.join()


@pytest.fixture
def new_life(tmp_path, monkeypatch):
    """A workspace with an empty log, as the current folder."""
    monkeypatch.chdir(tmp_path)
    logs = []

    def make(classes=TYPES, copy_of=None, **settings):
        if copy_of:
            shutil.copytree(copy_of, tmp_path, dirs_exist_ok=True)
        home = open_home(tmp_path) if copy_of else make_home(tmp_path, classes, **settings)
        logs.append(home.open_log())
        return Life(home, logs[-1])

    yield make
    for log in logs:
        log.close()


def _grow(folder, classes, bundle, make, mistake):
    """A real trial on 120 requests, then 200 of which half are audited. The teacher errs on every tenth."""
    home = make_home(folder, classes, audit_rate=0.5)
    put_in_service(home, bundle, [row.text for row in make(120, 7)])
    texts = [row.text for row in make(200, 8)]
    with closing(home.open_log()) as log:
        Life(home, log).route(texts, lambda text: mistake(text) if text in texts[::10] else truth(text))
    return folder


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return build_bundle(tmp_path_factory.mktemp("classify") / "bundle")


@pytest.fixture(scope="session")
def _classifier(tmp_path_factory, bundle):
    return _grow(tmp_path_factory.mktemp("classifier"), TYPES, bundle, make_rows, lambda _: "letter")


@pytest.fixture(scope="session")
def _tagger(tmp_path_factory):
    bundle = build_tag_bundle(tmp_path_factory.mktemp("tag") / "bundle")
    return _grow(tmp_path_factory.mktemp("tagger"), SPANS, bundle, make_addresses, lambda t: truth(t)[:2])


@pytest.fixture
def classifier(new_life, _classifier):
    return new_life(copy_of=_classifier)


@pytest.fixture
def tagger(new_life, _tagger):
    return new_life(copy_of=_tagger)
