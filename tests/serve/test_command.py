"""`sortgate serve` in a workspace."""

import os
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from lives import make_home
from sortgate import SortgateError
from sortgate.cli import app
from sortgate.serve import server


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
    make_home(tmp_path)
    assert "Set SORTGATE_TOKEN" in refusal("--host", host)
    assert (
        refusal("--host", host, token="SECRET") == refusal("b", "--host", host) == f"Would listen on {host}"
    )


def test_routing_on_loopback_needs_no_token(refusal, tmp_path):
    make_home(tmp_path)
    assert [refusal("--host", host)[:12] for host in ("localhost", "::1")] == ["Would listen"] * 2


def test_bundle_or_workspace_is_needed_and_their_options_do_not_mix(refusal):
    assert refusal().startswith("Give a BUNDLE")
    assert "for a workspace" in refusal("b", "--learn")
    assert "for a workspace" in refusal("b", "--task", "t")


def test_workers_share_one_log_and_end_quietly(tmp_path):
    make_home(tmp_path, model="python:mine:label")
    (tmp_path / "mine.py").write_text("def label(text): return 'letter'")
    command = [sys.executable, "-m", "sortgate", "serve", "--task", "t", "--port", "0", "--workers", "2"]
    environment = {name: value for name, value in os.environ.items() if name != "SORTGATE_TOKEN"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stderr.readline().split()[-1]
            with httpx.Client(
                base_url=url, trust_env=False, headers={"connection": "close"}, timeout=60
            ) as client:
                answers = [
                    client.post("/route", json={"texts": ["a"]}).json()["answers"][0] for _ in range(4)
                ]
                page = client.get("/metrics").text.splitlines()
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert [(answer["request_id"], answer["label"]) for answer in answers] == [
        (n, "letter") for n in (1, 2, 3, 4)
    ]
    assert {"sortgate_inputs_total 4.0", "sortgate_route_seconds_count 4.0", "sortgate_ready 1.0"} <= set(
        page
    )
