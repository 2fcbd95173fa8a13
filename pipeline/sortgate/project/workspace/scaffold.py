"""Put a workspace's files on disk and in git, or leave everything as it was."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import metadata, resources
from pathlib import Path

from sortgate.errors import SortgateError
from sortgate.export.publish import without_login
from sortgate.project.tools import git, has_identity, succeeds

# What `dvc init` writes, less its analytics. Running it would also stage files in the user's index.
_SUPPORT = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": "__pycache__\n",
    ".gitignore": "/.venv/\n/dvc_plots/\n",
}
_STAND_IN = ("-c", "user.name=sortgate", "-c", "user.email=sortgate@localhost")
WORKFLOW = ".github/workflows/sortgate.yaml"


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
    support = _SUPPORT | {WORKFLOW: render_workflow()}
    files = {name: text for name, text in support.items() if not (folder / name).exists()} | dict(files)
    run, works = partial(git, folder=folder), partial(succeeds, folder=folder)
    with written(folder, files), ExitStack() as undo:
        # DVC refuses a folder that the repository around it ignores.
        if not works("rev-parse", "--git-dir") or works("check-ignore", "dvc.yaml"):
            if (folder / ".git").exists():
                run("status")
                raise SortgateError(f"git ignores {folder / 'dvc.yaml'}. Remove the rule that matches it.")
            undo.callback(shutil.rmtree, folder / ".git", ignore_errors=True)
            run("init")
        run("add", "--force", "--", *files)
        undo.callback(works, "rm", "--cached", "--force", "--", *files)
        identity = () if has_identity(folder) else _STAND_IN
        run(*identity, "commit", "--only", "--message", message, "--", *files)
        undo.pop_all()
    return Path(run("rev-parse", "--show-toplevel"))


def render_workflow() -> str:
    template = resources.files(__package__).joinpath("workflow.yaml").read_text("utf-8")
    return template.replace("INSTALLED_FROM", _installed_from().replace("'", "''"))


def _installed_from() -> str:
    """The commit that pip installed, if another machine could fetch it. See PEP 610."""
    origin = json.loads(metadata.distribution("sortgate").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or not origin["url"].startswith("https://"):
        return ""
    return f"{origin['vcs_info']['vcs']}+{without_login(origin['url'])}@{origin['vcs_info']['commit_id']}"
