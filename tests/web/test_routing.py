"""A teacher that answers only when it is told to, behind a real socket."""

import asyncio
import json
import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest

from bundles import make_rows
from lives import deployment
from sortgate.live.router import SMALL_BATCH, Router
from sortgate.live.status import read_status
from sortgate.web import route, server
from sortgate.web.admission import LEAST_BYTES, SIZE_CLASSES
from sortgate.web.route import create_workspace_app
from web.loopback import Loopback, until

EASY = make_rows(1, 9)[0].text


def odd(count, start=0):
    return [f"Zebras juggle invoice {number}" for number in range(start, start + count)]


class Routed(Loopback):
    def __init__(self, task, stack, monkeypatch):
        self.task, self.asked, self.reply = task, [], threading.Event()
        monkeypatch.setattr("lives.truth", self.teacher)
        super().__init__(create_workspace_app(task), stack)
        stack.callback(self.reply.set)

    async def teacher(self, text):
        self.asked.append(text)
        while not self.reply.is_set():
            await asyncio.sleep(0.01)
        return "invoice"

    def route(self, texts):
        return self.send("/route", json.dumps({"texts": texts}))

    def routed(self):
        return deployment(self.task).last_request - 120


def answers(connection):
    return json.load(connection.getresponse())["answers"]


@pytest.fixture
def start(gated, monkeypatch):
    with ExitStack() as stack:
        yield lambda: Routed(gated, stack, monkeypatch)


def test_accepted_request_does_not_wait_for_the_calls_of_others(start):
    served = start()
    waiting = [served.route([text]) for text in odd(12)]  # More than all lanes have threads.
    until(lambda: served.routed() == 12)
    assert answers(served.route([EASY]))[0]["source"] == "gate"
    served.reply.set()
    assert {answers(connection)[0]["source"] for connection in waiting} == {"teacher"}


def test_gate_still_answers_when_no_more_may_wait_and_an_audit_stays_owed(start, coin, monkeypatch):
    monkeypatch.setattr(route, "WAITING_SHARE", 1.5 * LEAST_BYTES / SIZE_CLASSES[0].room_bytes)
    served = start()
    waiting = [served.route([text]) for text in odd(2)]
    until(lambda: len(served.asked) == 2)
    assert answers(served.route([EASY]))[0]["source"] == "gate"
    easy, turned_away = answers(served.route([EASY, *odd(1, 2)]))
    assert (easy["source"], turned_away["source"]) == ("gate", "none")
    assert (turned_away["reasons"][-1], turned_away["detail"][:8]) == ("teacher_failed", "Too many")
    coin.audits = True
    assert answers(served.route([EASY]))[0]["reasons"] == ["audit", "teacher_failed"]
    assert read_status(served.task).unanswered_audits == 1

    served.reply.set()
    assert {answers(connection)[0]["source"] for connection in waiting} == {"teacher"}
    assert answers(served.route(odd(1, 2)))[0]["source"] == "teacher"


def test_client_that_leaves_pays_for_one_step_and_its_answers_are_kept(start):
    served = start()
    leaving = served.route(odd(1000))
    until(lambda: served.asked)
    leaving.close()
    assert served.status("/health") == 200
    served.reply.set()
    served.await_count(499)
    assert len(served.asked) == served.routed() == SMALL_BATCH
    assert {answer["reasons"][-1] for answer in answers(served.route(odd(SMALL_BATCH)))} == {"cached"}


def test_stopping_refuses_a_request_whose_teacher_has_not_answered(start, monkeypatch, capfd, caplog):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.1)
    served = start()
    waiting = served.route(odd(5))
    until(lambda: served.asked)
    served.stop()
    assert waiting.getresponse().status == 503
    until(lambda: not any(thread.name.startswith("sortgate-") for thread in threading.enumerate()))
    served.stack.close()
    assert "Traceback" not in capfd.readouterr().err + caplog.text


def test_requests_that_wait_together_share_a_batch_and_keep_their_own_answers(start, monkeypatch):
    sizes, go_on, submit = [], threading.Event(), Router.submit

    def held(router, inputs, *arguments):
        sizes.append(len(inputs))
        go_on.wait(60)
        return submit(router, inputs, *arguments)

    monkeypatch.setattr(Router, "submit", held)
    served, rows = start(), make_rows(12, 9)
    slow, *others = [served.route([text]) for text in (*odd(1), *(row.text for row in rows))]
    until(lambda: sizes and served.status("/health") == 200)
    go_on.set()
    served.reply.set()
    assert answers(slow)[0]["source"] == "teacher"
    given = [answers(connection)[0] for connection in others]
    assert all(a["label"] == row.label for a, row in zip(given, rows, strict=True) if a["source"] == "gate")
    assert len({answer["request_id"] for answer in given}) == len(rows)
    assert len(sizes) < sum(sizes) == 13


def test_all_texts_of_a_request_have_one_deadline(gated, monkeypatch):
    async def teacher(self, text):
        self.asked.append(text)
        await asyncio.sleep(0.1)
        return "invoice"

    monkeypatch.setattr(Routed, "teacher", teacher)
    teaching = gated.settings.teacher.model_copy(update={"deadline_seconds": 1, "concurrency": 1})
    task = replace(gated, settings=gated.settings.model_copy(update={"teacher": teaching}))
    with ExitStack() as stack:
        served = Routed(task, stack, monkeypatch)
        given = answers(served.route(odd(100)))
    assert len(served.asked) <= 10
    assert (len(given), given[-1]["reasons"][-1]) == (100, "teacher_failed")
