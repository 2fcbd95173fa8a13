"""The time and peak memory of a command."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def cost(command: Sequence[str | Path], **options: Any) -> tuple[float, float]:
    """Seconds, and the gigabytes of its largest process. The options are those of `subprocess.Popen`."""
    start = time.perf_counter()
    with subprocess.Popen(command, **options) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {' '.join(map(str, command))} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def run_stage(stage: str, task: str, project: Path) -> tuple[float, float]:
    """This repository's stage, without DVC, in a folder that has a params.yaml."""
    command = [sys.executable, "-m", f"stages.{stage}", task]
    return cost(command, cwd=project, env=os.environ | {"PYTHONPATH": str(ROOT)}, stdout=subprocess.DEVNULL)
