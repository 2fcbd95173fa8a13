"""The real command, on a loopback port of its own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest

import sortgate
from bundles import make_rows
from sortgate.web.schema import MAX_BODY_BYTES
from sortgate.web.server import listen


@pytest.fixture(scope="module")
def url(bundle):
    command = [sys.executable, "-c", "from sortgate.cli import main; main()", "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            yield httpx.URL(server.stdout.readline().split()[-1])
        finally:
            server.terminate()
        assert server.stdout.read() == "", "The server logged something about a request."


def test_listens_on_loopback_by_default(url):
    assert url.host == "127.0.0.1"


def test_concurrent_clients_each_get_their_own_decisions(url, bundle):
    batches = [[row.text for row in make_rows(20, seed)] for seed in range(10, 26)]
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client, ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda texts: client.post("/predict", json={"texts": texts}).json(), batches))
    gate = sortgate.load(bundle)
    assert answers == [{"decisions": [d.to_dict() for d in gate.predict(texts)]} for texts in batches]


@pytest.mark.parametrize("chunked", [False, True])
def test_oversized_body_is_refused_before_it_ends(url, chunked):
    size = MAX_BODY_BYTES + 1
    with closing(HTTPConnection(url.host, url.port, timeout=60)) as connection:
        connection.putrequest("POST", "/predict")
        connection.putheader(*(("transfer-encoding", "chunked") if chunked else ("content-length", size)))
        connection.endheaders(b"%x\r\n%s\r\n" % (size, b" " * size) if chunked else None)
        assert connection.getresponse().status == 413


def test_port_in_use_is_explained(url):
    with pytest.raises(sortgate.SortgateError, match="Choose another --port"):
        listen(url.host, url.port)
