"""Run git, and DVC from the environment that sortgate is in, and turn a failure into a message."""

import os
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

from sortgate.errors import SortgateError

_STOP_SECONDS = 5


def git(*arguments: str, folder: Path = Path()) -> str:
    """Run git, and return its output without the last line break."""
    result = _run_git(arguments, folder)
    if result.returncode:
        said = (result.stderr or result.stdout).strip() or "no reason given; a hook may have refused"
        raise SortgateError(f"git failed in {folder.absolute()}, so nothing was kept: {said}")
    return result.stdout.removesuffix("\n")


def succeeds(*arguments: str, folder: Path = Path()) -> bool:
    """Run git, and say whether it exited with 0."""
    return _run_git(arguments, folder).returncode == 0


def has_identity(folder: Path = Path()) -> bool:
    return succeeds("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT", folder=folder)


def identity(folder: Path = Path()) -> tuple[str, ...]:
    """Return options that let git commit and tag where it has been given no name, as on a server."""
    return () if has_identity(folder) else ("-c", "user.name=sortgate", "-c", "user.email=sortgate@localhost")


def dvc(*arguments: str, folder: Path = Path(), show: bool = False) -> str:
    """Run DVC, and return its output. With `show`, the output goes to standard error as it comes."""
    # The stages find `python` and `sortgate` on the PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    result = _call(
        [sys.executable, "-P", "-m", "dvc", *arguments],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=sys.stderr if show else subprocess.PIPE,
        stderr=None if show else subprocess.PIPE,
    )
    if result.returncode:
        raise SortgateError(f"`dvc {arguments[0]}` failed: {(result.stderr or 'see above').strip()}")
    return result.stdout or ""


def _run_git(arguments: tuple[str, ...], folder: Path) -> subprocess.CompletedProcess[str]:
    try:
        return _call(["git", *arguments], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except FileNotFoundError as error:
        raise SortgateError("This needs git, which is not on the PATH. Install it.") from error


def _call(command: list[str], **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a tool. `subprocess.run` would kill it if interrupted, leaving git's lock or DVC's stage behind."""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, encoding="utf-8", errors="replace", **options
    ) as process:
        try:
            out, err = process.communicate()
        except BaseException as error:
            _stop(process, interrupted=isinstance(error, KeyboardInterrupt))
            raise
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def _stop(process: subprocess.Popen[str], interrupted: bool) -> None:
    """Stop a tool with SIGINT, to let it clean up. DVC ignores that during a stage, which is ended first."""
    import psutil

    def ended(seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode is not None

    if interrupted and ended(_STOP_SECONDS):  # A terminal sends Ctrl-C to all of them.
        return
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.terminate()
    process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
    if not ended(_STOP_SECONDS):
        process.kill()
