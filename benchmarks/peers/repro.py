"""The CPU time of `dvc repro` on both example tasks: the last commit, beside the first release.

Each is built from nothing in a folder of its own, with one thread and these libraries. They run side by side,
and so take about a quarter of an hour. It needs the repository's history.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers.timing import Line, one_thread

RELEASE = "5ca4bca"


def start(commit: str, folder: Path) -> subprocess.Popen:
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ".", folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", "--detach", commit], cwd=folder, check=True)
    environment = os.environ | {"PYTHONPATH": str(folder / "pipeline")}
    return subprocess.Popen(["dvc", "repro"], cwd=folder, env=environment, stdout=sys.stderr)


def cpu_seconds(process: subprocess.Popen) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("error: dvc repro failed.")
    return usage.ru_utime + usage.ru_stime


def measure() -> Iterator[Line]:
    one_thread()
    with TemporaryDirectory() as scratch:
        processes = [start(commit, Path(scratch, commit)) for commit in ("HEAD", RELEASE)]
        yield Line("CPU seconds of make repro", *map(cpu_seconds, processes))
