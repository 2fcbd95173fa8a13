"""Put a workspace's files on disk and in git, or leave everything as it was."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sortgate.errors import SortgateError

# What `dvc init` writes, less its analytics. Running it would also stage files in the user's index.
_SUPPORT = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": "__pycache__\n",
    ".gitignore": "/.venv/\n/dvc_plots/\n",
}
_STAND_IN = ("-c", "user.name=sortgate", "-c", "user.email=sortgate@localhost")


@contextmanager
def written(folder: Path, files: Mapping[str, str]) -> Iterator[None]:
    """Write the files, and take them back if that or the body fails."""
    with ExitStack() as undo:
        try:
            for name, text in files.items():
                path = folder / name
                for parent in reversed(path.parents):
                    if not parent.exists():
                        parent.mkdir()
                        undo.callback(shutil.rmtree, parent, ignore_errors=True)
                before = path.read_bytes() if path.exists() else None
                with path.open("wb") as file:
                    if before is None:
                        undo.callback(path.unlink)
                    else:
                        undo.callback(path.write_bytes, before)
                    file.write(text.encode())
        except OSError as error:
            raise SortgateError(
                f"{error.filename or folder} cannot be written ({error.strerror}). "
                "Check the folder and its permissions."
            ) from error
        yield
        undo.pop_all()


def create(folder: Path, files: Mapping[str, str], message: str) -> Path:
    """Commit these files and no others, since `dvc exp run` needs a commit. Returns the repository."""
    files = {name: text for name, text in _SUPPORT.items() if not (folder / name).exists()} | dict(files)
    with written(folder, files), ExitStack() as undo:
        # DVC refuses a folder that the repository around it ignores.
        if not _succeeds(folder, "rev-parse", "--git-dir") or _succeeds(folder, "check-ignore", "dvc.yaml"):
            if (folder / ".git").exists():
                _git(folder, "status")
                raise SortgateError(f"git ignores {folder / 'dvc.yaml'}. Remove the rule that matches it.")
            undo.callback(shutil.rmtree, folder / ".git", ignore_errors=True)
            _git(folder, "init")
        _git(folder, "add", "--force", "--", *files)
        undo.callback(_succeeds, folder, "rm", "--cached", "--force", "--", *files)
        identity = () if has_identity(folder) else _STAND_IN
        _git(folder, *identity, "commit", "--only", "--message", message, "--", *files)
        undo.pop_all()
    return Path(_run(folder, "rev-parse", "--show-toplevel").stdout.rstrip("\n"))


def has_identity(folder: Path) -> bool:
    return _succeeds(folder, "-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")


def _succeeds(folder: Path, *arguments: str) -> bool:
    return _run(folder, *arguments).returncode == 0


def _git(folder: Path, *arguments: str) -> None:
    if (result := _run(folder, *arguments)).returncode:
        said = (result.stderr or result.stdout).strip() or "no reason given; a hook may have refused"
        raise SortgateError(f"git failed in {folder}, so nothing was kept: {said}")


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError as error:
        raise SortgateError("A workspace needs git, which is not on the PATH. Install it.") from error
