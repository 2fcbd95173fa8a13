"""Put a workspace's files on disk and in git, or leave everything as it was.

A workspace's .gitattributes. DVC and the pins hash bytes, so git must not change a line's ending.

The rules name the workspace's own files, since it may share its folder with a project that wants otherwise.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import metadata, resources
from pathlib import Path, PurePosixPath

from sortgate.data.settings import Pin
from sortgate.errors import SortgateError
from sortgate.project.tools import git, identity, succeeds
from sortgate.storage import without_login

# What `dvc init` writes, less its analytics. Running it would also stage files in the user's index.
_SUPPORT = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": "__pycache__\n",
    ".gitignore": "/.venv/\n/dvc_plots/\n",
}
WORKFLOW = ".github/workflows/sortgate.yaml"
_JOURNAL = ".sortgate-init"
"""What `create` is about to write. It is there only until the commit."""


@contextmanager
def written(folder: Path, files: Mapping[str, str]) -> Iterator[None]:
    """Write the files, and take them back if that or the body fails. None is replaced until all are whole."""
    with ExitStack() as undo:
        try:
            # A link stays one, and its target changes.
            contents = {Path(os.path.realpath(folder / name)): text.encode() for name, text in files.items()}
            for path, content in contents.items():
                for parent in reversed(path.parents):
                    if not parent.exists():
                        undo.callback(shutil.rmtree, parent, ignore_errors=True)
                        parent.mkdir()
                undo.callback(_discard, _draft_of(path))
                _draft(path, content)
            for path in contents:
                undo.callback(_put_back, path, path.read_bytes() if path.exists() else None)
                _draft_of(path).replace(path)
        except OSError as error:
            raise SortgateError(
                f"{error.filename or folder} cannot be written ({error.strerror}). "
                "Check the folder and its permissions."
            ) from error
        yield
        undo.pop_all()


def create(folder: Path, files: Mapping[str, str], message: str) -> Path:
    """Commit these files and no others, since `dvc exp run` needs a commit. Returns the repository.

    Call `recover` before looking at what the folder holds.
    """
    support = _SUPPORT | {WORKFLOW: render_workflow()}
    files = {name: text for name, text in support.items() if not (folder / name).exists()} | dict(files)
    run, works = partial(git, folder=folder), partial(succeeds, folder=folder)
    new = {name: _sha256(text.encode()) for name, text in files.items() if not (folder / name).exists()}
    journal = json.dumps({"files": new, "had_git": (folder / ".git").exists()})
    with written(folder, {_JOURNAL: journal}), written(folder, files), ExitStack() as undo:
        # DVC refuses a folder that the repository around it ignores.
        if not works("rev-parse", "--git-dir") or works("check-ignore", "dvc.yaml"):
            if (folder / ".git").exists():
                run("status")
                raise SortgateError(f"git ignores {folder / 'dvc.yaml'}. Remove the rule that matches it.")
            undo.callback(shutil.rmtree, folder / ".git", ignore_errors=True)
            run("init")
        undo.callback(works, "rm", "--cached", "--force", "--ignore-unmatch", "--", *files)
        run("add", "--force", "--", *files)
        run(*identity(folder), "commit", "--only", "--message", message, "--", *files)
        undo.pop_all()
    (folder / _JOURNAL).unlink()
    return Path(run("rev-parse", "--show-toplevel"))


def recover(folder: Path) -> None:
    """Take back a `create` that was killed, unless it had committed or its files have been used since."""
    if not (folder / _JOURNAL).is_file():
        return
    journal, works = json.loads((folder / _JOURNAL).read_bytes()), partial(succeeds, folder=folder)
    files = {name: own for name, own in journal["files"].items() if _is_within(folder / name, folder)}
    present = [name for name in files if (folder / name).is_file()]
    edited = any(_sha256((folder / name).read_bytes()) != files[name] for name in present)
    if not (edited or (folder / "dvc.lock").exists() or works("cat-file", "-e", "HEAD:./dvc.yaml")):
        if not journal["had_git"] and not works("--git-dir=.git", "show-ref"):
            shutil.rmtree(folder / ".git", ignore_errors=True)
        works("rm", "--cached", "--force", "--ignore-unmatch", "--", *files)
        for name in files:
            _discard(folder / name)
            _discard(_draft_of(folder / name))
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # It holds something else.
                    (folder / parent).rmdir()
    (folder / _JOURNAL).unlink()


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _draft(path: Path, content: bytes) -> None:
    if path.exists():
        path.open("ab").close()  # A rename would get past a file that is read-only.
    _draft_of(path).write_bytes(content)
    if path.exists():
        shutil.copymode(path, _draft_of(path))


def _put_back(path: Path, before: bytes | None) -> None:
    if before is None:
        _discard(path)
    else:
        _draft(path, before)
        _draft_of(path).replace(path)


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def render_workflow() -> str:
    template = resources.files(__package__).joinpath("templates", "workflow.yaml").read_text("utf-8")
    return template.replace("INSTALLED_FROM", _installed_from().replace("'", "''"))


def _installed_from() -> str:
    """The commit that pip installed, if another machine could fetch it. See PEP 610."""
    origin = json.loads(metadata.distribution("sortgate").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or not origin["url"].startswith("https://"):
        return ""
    return f"{origin['vcs_info']['vcs']}+{without_login(origin['url'])}@{origin['vcs_info']['commit_id']}"


_NAME = ".gitattributes"
_HEADING = "# sortgate and DVC hash these files, so git must keep their line endings, on Windows too."
_OWN = ("params.yaml", "dvc.yaml", "dvc.lock", "code/**", "data/**", "metrics/**", "plots/**", "splits/**")


def missing_attributes(folder: Path, pins: Iterable[Pin]) -> dict[str, str]:
    """The file with the rules that it lacks, by its name. Empty if it lacks none."""
    patterns = list(_OWN)
    for path in (PurePosixPath(pin.path) for pin in pins if pin.path):
        if not Path(path).is_absolute() and path.parts[:1] not in (("..",), ("~",), ()):
            # "?" stands for one byte, where a space, a quote or a wildcard would need an escape.
            pattern = re.sub(r'[\x00-\x20"*?\[\]\\]', "?", str(path))
            patterns.append(f"{pattern}/**" if (folder / path).is_dir() else pattern)
    before = (folder / _NAME).read_bytes().decode(errors="replace") if (folder / _NAME).is_file() else ""
    lines = dict.fromkeys([_HEADING, *(f"/{pattern} -text" for pattern in patterns)])
    if not (lacking := [line for line in lines if line not in before.splitlines()]):
        return {}
    gap = "\n" if before and not before.endswith("\n") else ""
    return {_NAME: before + gap + "".join(f"{line}\n" for line in lacking)}
