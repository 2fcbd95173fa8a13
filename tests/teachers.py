"""A small OpenAI-compatible server on loopback, whose replies a test decides."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lives import truth
from sortgate import Router


@dataclass
class Response:
    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)


def completion(content, finish="stop", refusal=None, **usage):
    text = json.dumps(content) if isinstance(content, dict) else content
    choice = {"message": {"content": text, "refusal": refusal}, "finish_reason": finish}
    usage = {"prompt_tokens": 100, "completion_tokens": 10} | usage
    return Response(body={"choices": [choice], "usage": usage})


def failure(status, message="No.", **headers):
    return Response(status, {"error": {"message": message}}, headers)


def truthful(text):
    answer = truth(text)
    return completion({"label" if isinstance(answer, str) else "spans": answer})


def route(task, *texts, teacher=None):
    with Router(task, teacher=teacher) as router:
        return router.route(texts)


class FakeServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.bodies, self.keys = truthful, [], set()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def respond(self, body):
        """A test sets `reply` if it needs only the text, and replaces this if it needs the whole request."""
        return self.reply(body["messages"][-1]["content"])

    @property
    def texts(self):
        return [body["messages"][-1]["content"] for body in self.bodies]

    def handle_error(self, request, address):
        """Clients time out, and are killed."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.keys.add(self.headers["authorization"])
        response = self.server.respond(body)
        content = json.dumps(response.body).encode()
        with suppress(OSError):
            self.send_response(response.status)
            usual = {"content-type": "application/json", "content-length": len(content)}
            for name, value in (usual | response.headers).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def fake_server():
    with FakeServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
