"""Every command ends the same way on SIGTERM and on a full disk."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sortgate import storage

# A command of the test's own, which prints a line once it is ready to be stopped.
COMMAND = """
import os, signal, sys, tempfile, time
from sortgate.cli import app, main

def scratch():
    with tempfile.TemporaryDirectory(dir="."):
        try:
            yield
        finally:
            os.kill(os.getpid(), signal.SIGTERM)  # As `timeout` does, to the process and then its group.

@app.command()
def wait():
    for _ in (held := scratch()):
        print("ready", flush=True)
        time.sleep(60)

@app.command()
def reproduce():
    from sortgate.project.tools import dvc
    dvc("init", "--no-scm")
    dvc("repro", show=True)

main()
"""
FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "out/model.onnx")


def start(name, folder, **options):
    return subprocess.Popen([sys.executable, "-c", COMMAND, name], cwd=folder, text=True, **options)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_command_leaves_no_temporary_file(tmp_path, number):
    with start("wait", tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        assert list(tmp_path.iterdir())
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == ("", -number)
    assert list(tmp_path.iterdir()) == []


def test_a_stopped_command_stops_the_stage_that_dvc_runs_for_it(tmp_path):
    (tmp_path / "dvc.yaml").write_text("stages: {slow: {cmd: 'echo stage $$; exec sleep 60'}}")
    environment = os.environ | {"DVC_NO_ANALYTICS": "1", "DVC_TEST": "1"}
    with start("reproduce", tmp_path, stderr=subprocess.PIPE, env=environment) as process:
        stage = psutil.Process(
            int(next(line for line in process.stderr if line.startswith("stage ")).split()[1])
        )
        process.terminate()
        assert process.wait() == -signal.SIGTERM
        assert not stage.is_running() or stage.status() == psutil.STATUS_ZOMBIE


def wrapped():
    error = RuntimeError("unexpected pos 704 vs 598")
    error.__context__ = FULL
    return error


@pytest.mark.parametrize("error", [FULL, wrapped(), Exception(f"I/O error: {FULL.strerror} (os error 28)")])
def test_a_full_disk_is_a_message_however_a_library_reports_it(cli, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(storage, "publish", fail)
    result = cli("publish", "bundle", "shelf")
    assert (result.code, "The disk is full. Free some space" in result.err) == (1, True)


def test_a_bug_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(storage, "publish", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("publish", "bundle", "shelf")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="Only Linux has a device that is always full.")
def test_standard_output_on_a_full_disk_is_a_message_too(bundle):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-c", COMMAND, "inspect", bundle]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "The disk is full" in result.stderr
