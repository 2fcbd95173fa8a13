"""Bring a run's files into the work tree and commit them, without overwriting anybody's work.

Only the pipeline's own files count: those that a lock names, and the three that define it. An edit to any
other file is neither committed nor in the way.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sortgate.errors import SortgateError
from sortgate.project.runs import Run
from sortgate.project.tools import git, has_identity, succeeds

Files = dict[str, str]
"""Git's hash of each file, by path."""


def pipeline_paths(runs: Iterable[Run], *, code: bool) -> list[str]:
    sections = ("outs", "deps") if code else ("outs",)
    named = {item["path"] for run in runs for s in run.stages.values() for k in sections for item in s[k]}
    return sorted(named | {"params.yaml", "dvc.lock", *(["dvc.yaml"] if code else [])})


def newer_files(run: Run, paths: list[str]) -> list[str]:
    """Those that HEAD has changed since the run left it, and that the run would change back."""
    base = git("merge-base", "HEAD", str(run.commit))
    return _neither(_committed("HEAD", paths), _committed(base, paths), _committed(str(run.commit), paths))


def edited_files(run: Run, paths: list[str]) -> list[str]:
    """Those that, on disk or staged, are neither HEAD's nor the run's."""
    names = _lines(git("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths))
    names = [name for name in names if Path(name).is_file()]
    on_disk = dict(zip(names, git("hash-object", "--", *names).split(), strict=True))
    known = _committed("HEAD", paths), _committed(str(run.commit), paths)
    return sorted({*_neither(on_disk, *known), *_neither(_staged(paths), *known)})


@contextmanager
def committed(run: Run, paths: list[str], message: str) -> Iterator[str]:
    """Gives the new HEAD. If committing or the body fails, the files, the index and HEAD are put back."""
    if not has_identity():
        raise SortgateError("git does not know who you are. Set `git config user.name` and `user.email`.")
    head, wanted = git("rev-parse", "HEAD"), _committed(str(run.commit), paths)
    current = _committed(head, paths)
    changed = _neither(wanted, current, current)
    with ExitStack() as undo:
        if changed:
            undo.callback(git, "read-tree", git("write-tree"))
            for path in map(Path, changed):
                if path.is_file():
                    undo.callback(path.write_bytes, path.read_bytes())
                else:
                    undo.callback(path.unlink, missing_ok=True)
            git("reset", "--quiet", "--", *changed)  # So that git knows each file that it must delete.
            git("restore", "--source", str(run.commit), "--staged", "--worktree", "--", *changed)
            undo.callback(_return_to, head)  # First, as an interruption may come once git has committed.
            git("commit", "--only", "--message", message, "--", *changed)
        yield git("rev-parse", "HEAD")
        undo.pop_all()


def _return_to(commit: str) -> None:
    if git("rev-parse", "HEAD") != commit:
        succeeds("reset", "--soft", commit)


def _neither(files: Files, first: Files, second: Files) -> list[str]:
    return sorted(p for p in files | first | second if files.get(p) not in (first.get(p), second.get(p)))


def _committed(commit: str, paths: list[str]) -> Files:
    entries = (line.split("\t", 1) for line in _lines(git("ls-tree", "-r", "-z", commit, "--", *paths)))
    return {path: details.split()[2] for details, path in entries}


def _staged(paths: list[str]) -> Files:
    entries = (line.split("\t", 1) for line in _lines(git("ls-files", "--stage", "-z", "--", *paths)))
    return {path: details.split()[1] for details, path in entries}


def _lines(listing: str) -> list[str]:
    return [line for line in listing.split("\0") if line]
