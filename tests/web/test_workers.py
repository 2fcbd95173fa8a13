"""The real command's processes: how they share counts, and how they end."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import httpx
import psutil
import pytest

SORTGATE = "from sortgate.cli import main; main()"
TOKEN = {"authorization": "Bearer SECRET"}
PATIENCE = 60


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
