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


def identity(folder: Path = Path()) -> tuple[str, ...]:
    """Options that let git commit and tag where nobody has told it a name, as on a server."""
    return () if has_identity(folder) else ("-c", "user.name=sortgate", "-c", "user.email=sortgate@localhost")


def _run(arguments: tuple[str, ...], folder: Path, stdin: str) -> subprocess.CompletedProcess[str]:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        return _call(["git", *arguments], stdin, cwd=folder, **pipes)
    except FileNotFoundError as error:
        raise SortgateError("This needs git, which is not on the PATH. Install it.") from error


def dvc(*arguments: str, folder: Path = Path(), show: bool = False) -> str:
    """What it printed; with `show`, that goes to standard error as it comes."""
    # The stages find `python` and `sortgate` on the PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    result = _call(
        [sys.executable, "-P", "-m", "dvc", *arguments],
        None,
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr if show else subprocess.PIPE,
        stderr=None if show else subprocess.PIPE,
    )
    if result.returncode:
        raise SortgateError(f"`dvc {arguments[0]}` failed: {(result.stderr or 'see above').strip()}")
    return result.stdout or ""


def _call(command: list[str], text: str | None, **options: Any) -> subprocess.CompletedProcess[str]:
    """`subprocess.run` would kill an interrupted tool, which leaves git's lock, and DVC's stage running."""
    with subprocess.Popen(command, encoding="utf-8", errors="replace", **options) as process:
        try:
            out, err = process.communicate(text)
        except BaseException as error:
            _stop(process, told=isinstance(error, KeyboardInterrupt))
            raise
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def _stop(process: subprocess.Popen[str], told: bool) -> None:
    """Both tools clean up on SIGINT. But DVC ignores it while a stage runs, so the stage is ended first."""
    import psutil

    def ended(seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode is not None

    if told and ended(_STOP_SECONDS):  # A terminal sends Ctrl-C to all of them.
        return
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.terminate()
    process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
    if not ended(_STOP_SECONDS):
        process.kill()
