"""`sortgate serve` in a workspace."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import httpx
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from lives import make_task
from sortgate import SortgateError
from sortgate.cli import app
from sortgate.live import maintenance, requests, schedule
from sortgate.web import server


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """Why the command stopped. It never opens a socket."""

    def listen(host, port):
        raise SortgateError(f"Would listen on {host}")

    def refusal(*arguments, token=None):
        result = CliRunner().invoke(app, ["serve", *arguments], env={"SORTGATE_TOKEN": token})
        return result.output or str(result.exception)

    monkeypatch.setattr(server, "listen", listen)
    monkeypatch.chdir(tmp_path)
    return refusal


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "gate.example"])
def test_routing_off_loopback_needs_a_token_and_a_bundle_does_not(refusal, tmp_path, host):
    make_task(tmp_path)
    assert "Set SORTGATE_TOKEN" in refusal("--host", host)
    assert (
        refusal("--host", host, token="SECRET") == refusal("b", "--host", host) == f"Would listen on {host}"
    )


def test_routing_on_loopback_needs_no_token(refusal, tmp_path):
    make_task(tmp_path)
    assert [refusal("--host", host)[:12] for host in ("localhost", "::1")] == ["Would listen"] * 2


def test_bundle_or_workspace_is_needed_and_their_options_do_not_mix(refusal):
    assert refusal().startswith("Give a BUNDLE")
    assert "for a workspace" in refusal("b", "--learn")
    assert "for a workspace" in refusal("b", "--task", "t")


@pytest.mark.parametrize("learn", [False, True])
def test_server_learns_only_if_asked(tmp_path, monkeypatch, learn):
    asked, rounds = [], threading.Semaphore(0)
    monkeypatch.setattr(maintenance, "_ROUND_SECONDS", 0.01)
    monkeypatch.setattr(requests, "claim_retries", lambda *_: rounds.release() or [])
    monkeypatch.setattr(schedule, "is_due", asked.append)
    monkeypatch.setattr(server, "run_process", lambda app, *_: stack.enter_context(TestClient(app)))
    monkeypatch.chdir(make_task(tmp_path, model="python:lives:truth").workspace)
    with ExitStack() as stack:
        assert CliRunner().invoke(app, ["serve", "--port", "0", *["--learn"] * learn]).exit_code == 0
        assert all(rounds.acquire(timeout=60) for _ in range(2))
    assert bool(asked) == learn


def test_command_routes_and_ends_quietly(tmp_path):
    make_task(tmp_path, model="python:mine:label")
    (tmp_path / "mine.py").write_text("def label(text): return 'letter'")
    command = [sys.executable, "-m", "sortgate", "serve", "--task", "t", "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "SORTGATE_TOKEN"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stderr.readline().split()[-1]
            response = httpx.post(f"{url}/route", json={"texts": ["a"]}, trust_env=False, timeout=60)
        finally:
            process.terminate()
        assert process.stderr.read() == ""
    assert [(answer["source"], answer["label"]) for answer in response.json()["answers"]] == [
        ("teacher", "letter")
    ]
