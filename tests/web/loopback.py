"""An app on a loopback port of its own, in a thread."""

import threading
import time
from contextlib import closing
from http.client import HTTPConnection

from sortgate.web import server

JSON = {"content-type": "application/json"}
PATIENCE = 60


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Loopback:
    def __init__(self, app, stack):
        self.stack = stack
        listener = stack.enter_context(server.listen("127.0.0.1", 0))
        self.port, self.server = listener.getsockname()[1], server.HttpServer(app)
        thread = threading.Thread(target=self.server.run, args=[[listener]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(self.stop)
        assert self.status("/health") == 200

    def stop(self):
        self.server.should_exit = True

    def send(self, path, body=None, headers=JSON):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        self.stack.enter_context(closing(connection))
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def status(self, *request):
        return self.send(*request).getresponse().status

    def await_count(self, status):
        until(lambda: f'status="{status}"' in self.send("/metrics").getresponse().read().decode())
