import shutil
import socket
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest
from fastapi.testclient import TestClient

from bundles import make_addresses, make_rows
from lives import SPANS, TYPES, feed, make_task, put_in_service, truth
from sortgate.live import labels
from sortgate.live.labels import Queue
from sortgate.live.requests import read_request
from sortgate.live.task import LiveTask, open_task
from sortgate.web.server import HttpServer, url
from sortgate.web.tasks import WatchedTasks
from sortgate.web.watch import create_app


@dataclass
class Life:
    task: LiveTask
    watched: WatchedTasks

    def route(self, texts, teacher=truth):
        """Return the requests' ids."""
        return [answer.request_id for answer in feed(open_task(self.task.workspace, "t"), texts, teacher)]

    def row(self, request):
        with self.task.log.read() as connection:
            return read_request(connection, request)

    def given(self, queue):
        with self.task.log.read() as connection:
            return {id: label.answer for id, label in labels.standing(connection, Queue(queue)).items()}

    def edit(self, file, old, new):
        path = self.task.folder / file
        assert old in path.read_text("utf-8")
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")

    def client(self):
        return TestClient(create_app(self.watched, "token"), "http://127.0.0.1/token/")

    @contextmanager
    def served(self, token="token"):
        """Yield the page's address."""
        ready = threading.Event()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            server = HttpServer(create_app(self.watched, token), ready.set)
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
    """Make a workspace in the current folder: with an empty log, or as a copy of another."""
    monkeypatch.chdir(tmp_path)
    lives = []

    def make(classes=TYPES, copy_of=None, **settings):
        if copy_of:
            shutil.copytree(copy_of, tmp_path, dirs_exist_ok=True)
        task = open_task(tmp_path) if copy_of else make_task(tmp_path, classes, **settings)
        lives.append(Life(task, WatchedTasks(tmp_path)))
        return lives[-1]

    yield make
    for life in lives:
        life.task.close()
        life.watched.close()


def _grow(folder, classes, bundle, make, mistake):
    """Route 120 requests for the teacher, then 200 of which half are audited. It errs on every tenth."""
    with closing(make_task(folder, classes, audit_rate=0.5, risk_budget=0.2)) as task:
        put_in_service(task, bundle, [row.text for row in make(120, 7)])
        texts = [row.text for row in make(200, 8)]
        feed(task, texts, lambda text: mistake(text) if text in texts[::10] else truth(text))
    return folder


@pytest.fixture(scope="session")
def _classifier(tmp_path_factory, bundle):
    return _grow(tmp_path_factory.mktemp("classifier"), TYPES, bundle, make_rows, lambda _: "letter")


@pytest.fixture(scope="session")
def _tagger(tmp_path_factory, tag_bundle):
    return _grow(tmp_path_factory.mktemp("tagger"), SPANS, tag_bundle, make_addresses, lambda t: truth(t)[:2])


@pytest.fixture
def classifier(new_life, _classifier):
    return new_life(copy_of=_classifier)


@pytest.fixture
def tagger(new_life, _tagger):
    return new_life(copy_of=_tagger)
