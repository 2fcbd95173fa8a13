"""Run git, and turn its failure into a message."""

import subprocess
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
