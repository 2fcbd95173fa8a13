"""The real command on a loopback port of its own: how it answers, shares counts, and ends."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import httpx
import psutil
import pytest

import sortgate
from bundles import make_rows
from sortgate.web.schema import MAX_BODY_BYTES
from sortgate.web.server import listen

SORTGATE = "from sortgate.cli import main; main()"
TOKEN = {"authorization": "Bearer SECRET"}
PATIENCE = 60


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


@pytest.fixture
def launch(bundle, tmp_path):
    def launch(workers, token="SECRET", code=SORTGATE):
        process = subprocess.Popen(
            [sys.executable, "-c", code, "serve", bundle, "--port", "0", "--workers", str(workers)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"SORTGATE_TOKEN": token, "TMPDIR": str(tmp_path)},
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(kill_group, process.pid)
        return process

    with ExitStack() as stack:
        yield launch


def kill_group(leader):
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def address(process):
    return httpx.URL(process.stdout.readline().split()[-1])


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())]


def test_each_worker_wants_the_token_and_reports_the_counts_of_all(launch, tmp_path):
    url = address(process := launch(2))
    pages = []
    for resting in workers_of(process):
        resting.suspend()
        with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
            assert client.post("/predict", json={"texts": [""]}).status_code == 401
            client.post("/predict", json={"texts": [""] * 3}, headers=TOKEN)
            pages.append(client.get("/metrics", headers=TOKEN).text)
        resting.resume()
    assert set(pages[1].splitlines()) >= {
        'sortgate_decisions_total{route="escalate"} 6.0',
        'sortgate_errors_total{status="401"} 2.0',
        "sortgate_predict_seconds_count 2.0",
        "sortgate_ready 1.0",
    }
    process.terminate()
    assert (process.communicate(timeout=PATIENCE)[0], process.returncode) == ("", 0)
    assert list(tmp_path.glob("sortgate-*")) == []


@pytest.mark.parametrize("how", ["ctrl-c", "kill the supervisor", "kill a worker"])
def test_no_worker_outlives_the_server(launch, how):
    address(process := launch(2))
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        (workers_of(process)[0] if how == "kill a worker" else process).kill()
    output, _ = process.communicate(timeout=PATIENCE)  # Returns once every process has closed the pipe.
    assert "Traceback" not in output
    assert ("A worker ended with code -9" in output) == (how == "kill a worker")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_ends_a_server_whose_model_never_returns(launch, number):
    stuck = (
        "import time, sortgate; from sortgate.web import server; "
        "server.GRACE_SECONDS, server.STOP_SECONDS = 0.2, 3; "
        "sortgate.Gate.predict = lambda *_: (print('computing', flush=True), time.sleep(1000)); "
    )
    url = address(process := launch(1, code=stuck + SORTGATE))
    with closing(HTTPConnection(url.host, url.port, timeout=PATIENCE)) as connection:
        connection.request(
            "POST", "/predict", '{"texts": ["a"]}', TOKEN | {"content-type": "application/json"}
        )
        assert process.stdout.readline() == "computing\n"
        process.send_signal(number)
        assert connection.getresponse().status == 503
    process.wait(PATIENCE)


@pytest.mark.parametrize("token", ["", "SECRET WORDS"])
def test_unusable_token_stops_the_command_and_is_not_printed(launch, token):
    output, _ = launch(1, token).communicate(timeout=PATIENCE)
    assert output.startswith("error: SORTGATE_TOKEN is empty")
    assert "SECRET" not in output
