"""The annotated tags that DVC's model registry (GTO) reads: `TASK@v1.0.0`, and `TASK#prod#1`."""

import hashlib
import re
import shlex
import time
import unicodedata

from sortgate.project.runs import Run
from sortgate.project.tools import git, identity
from sortgate.task import Paths

_UNTAGGABLE = re.compile(r"[^A-Za-z0-9_./-]|^-|(^|/)\.|\.\.|\.lock/")


def in_production(task: str) -> Run | None:
    """The run that was last assigned to prod."""
    assignments = _tags(task, r"#prod(#\d+)?")
    if not assignments:
        return None
    commit = assignments[-1].commit
    return next((version for version in versions(task) if version.commit == commit), assignments[-1])


def plan_tags(task: str, run: Run, least_major: int = 1) -> dict[str, str]:
    """The tags that put the run's model in prod, with their commits. A model keeps its first version."""
    bundle, earlier = Paths(task).bundle, versions(task)
    counters = [int(tag.name.rpartition("#")[2]) for tag in _tags(task, r"[@#].*#\d+")]
    assignment = f"{artifact(task)}#prod#{max(counters, default=0) + 1}"
    if known := next((version for version in earlier if version.digest(bundle) == run.digest(bundle)), None):
        return {assignment: str(known.commit)}
    major = max((int(version.name.rpartition("@v")[2].partition(".")[0]) for version in earlier), default=0)
    name = f"{artifact(task)}@v{max(major + 1, least_major)}.0.0"
    return dict.fromkeys((name, assignment), str(run.commit))


def create_tag(name: str, commit: str, message: str) -> None:
    time.sleep(1 - time.time() % 1)  # GTO orders tags by their time, in whole seconds.
    git(*identity(), "tag", "--annotate", "--message", message, name, commit)


def versions(task: str) -> list[Run]:
    return _tags(task, r"@v\d+\.\d+\.\d+")


def _tags(task: str, suffix: str) -> list[Run]:
    """Oldest first. A tag that is not annotated has no second field, and GTO ignores it."""
    listing = git("tag", "--list", "--sort=taggerdate", "--format=%(refname:strip=2) %(*objectname)")
    names = artifact(task), f"{_folder()}={task}"  # Version 0.1.0 left every folder's name as it was.
    pattern = re.compile(f"({'|'.join(map(re.escape, names))}){suffix}")
    tags = (line.split() for line in listing.splitlines())
    return [Run(*tag) for tag in tags if len(tag) == 2 and pattern.fullmatch(tag[0])]


def artifact(task: str) -> str:
    """In a project below the repository's root, its folder is part of the name."""
    folder = _taggable(_folder())
    return f"{folder}={task}" if folder else task


def fetching_advice(task: str, tag: str) -> list[str]:
    """A warning, if DVC cannot tell the folder from the name."""
    if _taggable(folder := _folder()) == folder:
        return []
    bundle = shlex.quote(f"{folder}/{Paths(task).bundle.as_posix()}")
    return [
        f'A tag cannot hold the folder name "{folder}", so `dvc artifacts get` will not find {task}. '
        f"Fetch it with: dvc get REPOSITORY_URL {bundle} --rev {shlex.quote(tag)}"
    ]


def _folder() -> str:
    return git("rev-parse", "--show-prefix").rstrip("/")


def _taggable(folder: str) -> str:
    """As it is, if git and GTO both allow that. Or else in plain letters, with a hash to tell it apart."""
    if not _UNTAGGABLE.search(folder):
        return folder
    composed = unicodedata.normalize("NFC", folder)  # macOS may spell an accent either way.
    plain = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode()
    return "-".join([*re.findall(r"\w+", plain), hashlib.sha256(composed.encode()).hexdigest()[:8]])
