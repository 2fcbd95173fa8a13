"""A router that learns, and is killed."""

import os
import subprocess
import sys

import psutil
import pytest

from lives import feed, make_task
from sortgate.live.status import read_status
from web.loopback import until

ROUTER = """
import sys, sortgate
from sortgate.live import learn, maintenance

learn.check_installed = lambda task: None
maintenance._ROUND_SECONDS, maintenance._NICENESS = 0.05, 0
sortgate.Router(".", learn=True).route([""])
sys.stdin.read()
"""
SLOW_TRAINING = """
import sys, time

if "learn" in sys.orig_argv:
    from sortgate.live import learn

    learn.train = lambda task, bundle, memo: (bundle.write_text("the texts"), time.sleep(300))
"""


@pytest.mark.parametrize("killed", ["router", "learn"])
def test_kill_leaves_no_child_and_only_a_killed_training_is_a_problem(tmp_path, killed, monkeypatch):
    monkeypatch.setattr("web.loopback.PATIENCE", 300)  # Two interpreters start, one after the other.
    feed(task := make_task(tmp_path), [f"letter {number}" for number in range(200)])
    (tmp_path / "sitecustomize.py").write_text(SLOW_TRAINING)
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    command, environment = [sys.executable, "-c", ROUTER], os.environ | {"PYTHONPATH": path}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdin=subprocess.PIPE) as router:
        until((task.folder / "scratch/bundle").exists)
        [learning] = psutil.Process(router.pid).children(recursive=True)
        assert task.learning_log.stat().st_mode & 0o777 == 0o600
        (router if killed == "router" else learning).kill()
        until(lambda: not learning.is_running() or learning.status() == psutil.STATUS_ZOMBIE)
        expected = [] if killed == "router" else ["training_failed"]
        until(lambda: [problem.kind for problem in read_status(task).problems] == expected)
    assert (task.folder / "scratch").exists() == (killed == "learn")
