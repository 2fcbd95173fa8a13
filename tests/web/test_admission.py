"""Admission covers any route. These add one that waits, and talk to it over a loopback socket."""

import gc
import json
import select
import socket
import threading
import time
import tracemalloc
import urllib.error
import urllib.request
from contextlib import ExitStack
from queue import Queue

import anyio
import pytest
from fastapi import Request, Response
from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

import sortgate
from sortgate.web import admission, server
from sortgate.web.admission import SIZE_CLASSES, JsonValueCounter
from sortgate.web.app import create_app
from sortgate.web.schema import MAX_BODY_BYTES
from web.loopback import PATIENCE, Loopback


class Served(Loopback):
    def __init__(self, bundle, stack):
        self.events, self.finish = Queue(), threading.Event()
        self.gate = sortgate.load(bundle)
        app = create_app(self.gate)

        @app.post("/wait")
        async def wait(request: Request):
            self.events.put(len(await request.body()))
            try:
                while not self.finish.is_set():
                    await anyio.sleep(0.01)
            except anyio.get_cancelled_exc_class():
                with anyio.CancelScope(shield=True):
                    await anyio.sleep(0.01)
                    self.events.put("cancelled")
                raise

        @app.post("/echo")
        async def echo(request: Request):
            return Response(await request.body())

        super().__init__(app, stack)

    def hold(self, size, chunked=False):
        connection = self.send("/wait", [b" " * size] if chunked else b" " * size)
        assert self.events.get(timeout=PATIENCE) == size
        return connection


@pytest.fixture
def start(bundle):
    with ExitStack() as stack:
        yield lambda: Served(bundle, stack)


@pytest.fixture
def served(start):
    return start()


@pytest.mark.parametrize("chunked", [False, True])
def test_full_size_class_refuses_its_own_size_and_lets_smaller_requests_by(served, chunked):
    held = [served.hold(MAX_BODY_BYTES, chunked) for _ in range(2)]
    large = b" " * 2_000_000
    refusal = served.send("/wait", [large] if chunked else large).getresponse()
    assert (refusal.status, refusal.getheader("retry-after")) == (503, "1")
    assert "Try again" in json.load(refusal)["detail"]
    assert served.status("/predict", json.dumps({"texts": ["word " * 100_000]})) == 200
    assert served.status("/predict", json.dumps({"texts": ["word"]})) == 200
    assert served.status("/health") == 200

    served.finish.set()
    assert [connection.getresponse().status for connection in held] == [200, 200]
    assert served.status("/wait", large) == 200


def test_empty_requests_take_room_too_and_health_needs_none(served):
    for _ in range(SIZE_CLASSES[0].room_bytes // SIZE_CLASSES[0].max_size):
        served.hold(SIZE_CLASSES[0].max_size)
    assert (served.status("/wait", b""), served.status("/health")) == (503, 200)


def test_client_that_asks_to_close_still_reads_its_refusal(served):
    request = urllib.request.Request(f"http://127.0.0.1:{served.port}/wait", b" " * (MAX_BODY_BYTES + 1))
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE)


def test_handler_is_cancelled_when_its_client_leaves_and_its_room_comes_back(served):
    leaving, _ = served.hold(MAX_BODY_BYTES), served.hold(MAX_BODY_BYTES)
    leaving.close()
    assert served.events.get(timeout=PATIENCE) == "cancelled"
    served.await_count(499)
    served.hold(MAX_BODY_BYTES)


def test_texts_of_a_client_that_left_are_not_computed(served, monkeypatch):
    chunks, resume = Queue(), threading.Event()

    def predict(documents):
        chunks.put(documents)
        resume.wait(PATIENCE)
        return []

    monkeypatch.setattr(served.gate, "predict", predict)
    body = json.dumps({"texts": ["word " * 20_000] * 20})  # For the size class with one thread.
    computing = served.send("/predict", body)
    assert len(chunks.get(timeout=PATIENCE)) == 1
    queued = served.send("/predict", body)
    assert served.status("/health") == 200
    computing.close()
    queued.close()
    served.await_count(499)  # The queued one, which left later.
    resume.set()
    served.stack.close()
    assert chunks.empty()


def test_small_request_is_computed_while_large_ones_hold_their_threads(served, monkeypatch):
    real, computing = served.gate.predict, threading.Event()

    def predict(documents):
        if len(documents[0].text) > 100:
            computing.set()
            served.finish.wait(2 * PATIENCE)
        return real(documents)

    monkeypatch.setattr(served.gate, "predict", predict)
    large = [served.send("/predict", json.dumps({"texts": ["word " * 20_000]})) for _ in range(8)]
    assert computing.wait(PATIENCE)
    assert served.status("/predict", json.dumps({"texts": ["word"]})) == 200
    served.finish.set()
    assert {connection.getresponse().status for connection in large} == {200}


@pytest.mark.parametrize("trickle", [False, True])
def test_stalled_upload_is_dropped_and_its_room_comes_back(served, monkeypatch, trickle):
    served.hold(MAX_BODY_BYTES)
    with monkeypatch.context() as patch:
        patch.setattr(admission, "STALL_SECONDS", 0.3)
        stalled = served.send("/wait", b" " * 10_000_000 * (not trickle), {"content-length": MAX_BODY_BYTES})
        while trickle and not select.select([stalled.sock], [], [], 0.07)[0]:
            stalled.send(b" ")
        assert stalled.getresponse().status == 408
    served.hold(MAX_BODY_BYTES)


def test_unread_answer_keeps_its_room_until_it_is_read(served):
    served.hold(MAX_BODY_BYTES)
    unread = served.send("/echo", b" " * MAX_BODY_BYTES).getresponse()
    assert served.status("/echo", b" " * 2_000_000) == 503
    assert len(unread.read()) == MAX_BODY_BYTES
    served.hold(MAX_BODY_BYTES)


def test_bodies_that_fail_to_parse_are_not_left_to_the_collector(served):
    served.stack.callback(gc.enable)
    served.stack.callback(tracemalloc.stop)
    gc.disable()
    tracemalloc.start()
    for _ in range(3):
        assert served.status("/predict", b'{"texts": ["' + b"a" * 20_000_000) == 422
    served.status("/health")
    assert tracemalloc.get_traced_memory()[0] < 20_000_000


def test_stopping_lets_a_request_finish(served):
    held = served.hold(10)
    served.stop()
    while served.server.servers[0].is_serving():
        time.sleep(0.01)
    served.finish.set()
    assert held.getresponse().status == 200


def test_stopping_refuses_what_has_not_finished_in_time(start, monkeypatch, capfd):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.2)
    served = start()
    stalled, held = served.send("/wait", b"{", {"content-length": 9}), served.hold(10)
    served.stop()
    for response in (stalled.getresponse(), held.getresponse()):
        assert (response.status, response.getheader("retry-after")) == (503, "1")
        assert "stopping" in json.load(response)["detail"]
    assert served.events.get(timeout=PATIENCE) == "cancelled"
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="Only Linux has this option.")
def test_connections_inherit_the_limit_on_unread_answers():
    with (
        server.listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 30_000


@given(st.lists(st.text('\\",[{aé\n'), min_size=1), st.integers(1, 9), st.booleans())
def test_json_values_are_counted_whatever_strings_hold_and_wherever_pieces_end(texts, step, ascii):
    body, counter = json.dumps({"texts": texts}, ensure_ascii=ascii).encode(), JsonValueCounter()
    for start in range(0, len(body), step):
        counter.add(body[start : start + step])
    assert counter.count == len(texts) + 1


def test_values_are_counted_in_utf_16_too():
    with pytest.raises(HTTPException, match="JSON values"):
        JsonValueCounter().add(json.dumps(['"', *[{}] * 60_000]).encode("utf-16"))
