"""Run DVC's command, from the environment that sortgate is in."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from sortgate.errors import SortgateError


def dvc(*arguments: str, folder: Path = Path(), show: bool = False) -> str:
    """What it printed; with `show`, that goes to standard error as it comes."""
    # The stages find `python` and `sortgate` on the PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    result = subprocess.run(
        [sys.executable, "-P", "-m", "dvc", *arguments],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr if show else subprocess.PIPE,
        stderr=None if show else subprocess.PIPE,
        encoding="utf-8",
    )
    if result.returncode:
        raise SortgateError(f"`dvc {arguments[0]}` failed: {(result.stderr or 'see above').strip()}")
    return result.stdout or ""
