"""What the proxy does not answer, it passes on as it is."""

import asyncio
import gzip
import json
import threading
from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest
from starlette.responses import Response, StreamingResponse

from benchmarks.proxy_upstream import Upstream, reply_to
from proxies import CHAT, KEY, Running, answer, chat, tickets
from sortgate.errors import SortgateError
from sortgate.proxy.relay import MAX_READ_BYTES, Relay
from sortgate.web.server import serving


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Running(tmp_path_factory.mktemp("relay"), base="/team/v1") as running:
        yield running


def raw(running, target, headers):
    with closing(HTTPConnection(running.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", target, headers=headers)
        return connection.getresponse().status


@pytest.mark.parametrize("status", [200, 302, 400, 429, 500])
@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", CHAT, b'{ "model":"m",  "messages":[{"role":"user","content":"\\u00e9"}] }'),
        ("POST", CHAT, b"\xff not JSON"),
        ("POST", CHAT, b" " * (2 * MAX_READ_BYTES)),
        ("POST", "/v1/embeddings?a=%20b&c", b"{}"),
        ("DELETE", "/v1/files/a%2Fb", b""),
    ],
    ids=["chat", "no JSON", "large", "query", "escape"],
)
def test_request_and_reply_pass_byte_for_byte(running, method, path, body, status):
    headers = {"retry-after": "7", "x-ratelimit-remaining-tokens": "0", "location": "/elsewhere"}
    running.upstream.respond = lambda *_: Response(b'{ "odd" :1 }\xff', status, headers)
    before = running.upstream.calls
    reply = running.client.request(method, path, content=body, headers={"x-api-key": KEY})
    request, received, sent = running.upstream.last
    assert (request.method, received, running.upstream.calls) == (method, body, before + 1)
    assert (
        b"?".join(filter(None, (request.scope["raw_path"], request.scope["query_string"]))).decode()
        == f"/team{path}"
    )
    assert request.headers["x-api-key"] == KEY
    assert (reply.status_code, reply.content, reply.headers.raw) == (status, sent.body, sent.raw_headers)


def test_a_body_in_chunks_arrives_whole(running):
    running.upstream.respond = lambda _, body: Response(body)
    assert running.client.post("/v1/files", content=iter([b"a", b"b"])).content == b"ab"


def test_a_cookie_of_one_caller_is_not_sent_for_another(running):
    running.upstream.respond = lambda *_: Response(headers={"set-cookie": "session=first"})
    assert raw(running, "/v1/models", {}) == raw(running, "/v1/models", {}) == 200
    assert "cookie" not in running.upstream.last[0].headers


def test_a_stream_comes_as_it_is_written_and_ends_when_the_caller_leaves(running):
    ended = threading.Event()

    async def events():
        try:
            yield b"data: first\n\n"
            await asyncio.Event().wait()
        finally:
            ended.set()

    running.upstream.respond = lambda *_: StreamingResponse(events())
    with running.client.stream("POST", CHAT, json=chat("x", stream=True)) as reply:
        chunks = reply.iter_raw()
        assert next(chunks) == b"data: first\n\n"
        assert not ended.is_set()
        chunks.close()
    assert ended.wait(60)


def test_a_reply_that_breaks_off_does_so_for_the_caller_too(running):
    async def events():
        yield b"data: first\n\n"
        raise ConnectionError

    running.upstream.respond = lambda *_: StreamingResponse(events())
    with pytest.raises(httpx.RemoteProtocolError):
        running.post(chat("x", stream=True))


def test_a_request_goes_only_to_the_named_upstream(tmp_path, monkeypatch):
    other = Upstream(answer, lambda *_: Response())
    with serving(other) as elsewhere:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, elsewhere)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with Running(tmp_path, base="/team/v1") as running:
            running.upstream.respond = lambda *_: Response(status_code=307, headers={"location": elsewhere})
            host = elsewhere.removeprefix("http://")
            assert raw(running, "/v1/models", {"host": host}) == 307
            assert running.upstream.last[0].headers["host"] == running.upstream_url.removeprefix("http://")
            assert raw(running, f"//{host}/v1/models", {}) == 307
            for target in (f"{elsewhere}/v1/models", "/../other/v1", "/%2e%2e/other"):
                assert raw(running, target, {}) == 400
    assert (other.calls, running.upstream.calls) == (0, 2)


def test_an_upstream_that_is_down_gives_an_error_that_clients_read(tmp_path):
    with serving(Upstream(answer)) as gone:
        pass
    with Running(tmp_path, upstream=gone) as running:
        reply = running.post(chat("x"))
    assert reply.status_code == 502
    assert "gave no reply" in reply.json()["error"]["message"]


def test_compressed_replies_are_learnt_from(proxy):
    def respond(request, body):
        assert request.headers["accept-encoding"] == "gzip"
        reply = json.dumps(reply_to(CHAT, asked := json.loads(body), answer(asked)))
        return Response(gzip.compress(reply.encode()), headers={"content-encoding": "gzip"})

    proxy.upstream.respond, proxy.client.headers["accept-encoding"] = respond, "br, gzip"
    assert all(proxy.post(chat(text)).json()["id"] == "upstream" for text in tickets(30, 0))
    proxy.await_answers(30)


@pytest.mark.parametrize(
    "upstream", ["localhost", "file:///tmp", "http://me:secret@localhost", "http://localhost/?key=secret"]
)
def test_a_bad_upstream_is_refused_without_showing_a_secret(upstream):
    with pytest.raises(SortgateError, match="Give --upstream") as refusal:
        Relay(upstream)
    assert "secret" not in str(refusal.value)
