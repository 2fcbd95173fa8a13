"""Run git, and DVC from the environment that sortgate is in, and turn a failure into a message."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from sortgate.errors import SortgateError


def git(*arguments: str, folder: Path = Path(), stdin: str = "") -> str:
    """What it printed, less the last line break."""
    result = _run(arguments, folder, stdin)
    if result.returncode:
        said = (result.stderr or result.stdout).strip() or "no reason given; a hook may have refused"
        raise SortgateError(f"git failed in {folder.absolute()}, so nothing was kept: {said}")
    return result.stdout.removesuffix("\n")


def succeeds(*arguments: str, folder: Path = Path()) -> bool:
    return _run(arguments, folder, "").returncode == 0


def has_identity(folder: Path = Path()) -> bool:
    return succeeds("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT", folder=folder)


def _run(arguments: tuple[str, ...], folder: Path, stdin: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["git", *arguments],
            cwd=folder,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except FileNotFoundError as error:
        raise SortgateError("This needs git, which is not on the PATH. Install it.") from error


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
