"""Runs, and the tags that make them versions.

A run is what a dvc.lock records: in an experiment, at a git revision or in the workspace. The tags are the
annotated ones that DVC's model registry (GTO) reads: `TASK@v1.0.0`, and `TASK#prod#1`.
"""

import hashlib
import io
import json
import re
import shlex
import time
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML, YAMLError

from sortgate.certify.scorecard import Entry, read_scorecard
from sortgate.errors import SortgateError
from sortgate.project.tools import git, identity, succeeds
from sortgate.task import Paths

WORKSPACE = "workspace"
LOCK = Path("dvc.lock")
_UNTAGGABLE = re.compile(r"[^A-Za-z0-9_./-]|^-|(^|/)\.|\.\.|\.lock/")


@dataclass(frozen=True)
class Run:
    name: str
    commit: str | None = None
    """None for the workspace."""

    def text(self, path: Path) -> str | None:
        """Read a file that git keeps, or return None if the run lacks it."""
        if not self.commit:
            return path.read_text("utf-8") if path.is_file() else None
        blob = f"{self.commit}:./{path.as_posix()}"
        return git("cat-file", "blob", blob) if succeeds("cat-file", "-e", blob) else None

    def json(self, path: Path) -> Any:
        try:
            return json.loads(self.text(path) or "")
        except ValueError as error:
            raise SortgateError(f"{path} is missing or damaged in {self.name}. Run `dvc repro`.") from error

    @cached_property
    def stages(self) -> dict[str, Any]:
        """The lock's record of each stage, without those of tasks that params.yaml no longer has."""
        tasks = self._yaml(Path("params.yaml")).get("tasks") or {}
        locked = self._yaml(LOCK).get("stages", {})
        return {name: stage for name, stage in locked.items() if name.partition("@")[2] in tasks}

    @property
    def tasks(self) -> list[str]:
        """The tasks that ran as far as their report."""
        return sorted(name.removeprefix("report@") for name in self.stages if name.startswith("report@"))

    def params(self, task: str) -> dict[str, Any]:
        """Return the params that the task's stages ran with, by the keys that `dvc exp run -S` takes."""
        own = (stage for name, stage in self.stages.items() if name.endswith(f"@{task}"))
        sections = (flatten(values) for stage in own for values in stage.get("params", {}).values())
        return {key: value for section in sections for key, value in section.items()}

    def is_smoke(self, task: str) -> bool:
        return bool(self.params(task).get("smoke"))

    def digest(self, output: Path) -> str | None:
        outs = (out for stage in self.stages.values() for out in stage["outs"])
        return next((out["md5"] for out in outs if out["path"] == output.as_posix()), None)

    def metrics(self, task: str) -> dict[str, Any]:
        return self.json(Paths(task).metrics)[task]

    def scorecard(self, task: str, split: str) -> list[Entry]:
        path = Paths(task).scorecard
        content = self.cached(path)
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != self.digest(path):
            raise SortgateError(f"{path} is not the file that dvc.lock records. Run `dvc checkout`.")
        return read_scorecard(io.BytesIO(content), split)

    def cached(self, path: Path) -> bytes:
        """Read a file that DVC keeps, from its cache or else its remote."""
        import dvc.api

        with self._from_cache(path):
            return dvc.api.read(path.as_posix(), rev=self.commit, mode="rb")

    def fetch(self, path: Path, folder: Path) -> Path:
        """Copy one of DVC's outputs into the folder, and return the copy."""
        from dvc.api import DVCFileSystem

        with self._from_cache(path):
            DVCFileSystem(rev=self.commit).get(path.as_posix(), str(folder / path.name), recursive=True)
        return folder / path.name

    @contextmanager
    def _from_cache(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # DVC lets each remote's own errors through.
            raise SortgateError(
                f"{path} of {self.name} is in neither DVC's cache nor its remote ({error}). "
                "Where it was built, run `dvc push` or `dvc exp push`."
            ) from error

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield a folder with the run's files but not its data, where DVC can look at them."""
        if not self.commit:
            yield Path()
            return
        with TemporaryDirectory() as scratch:
            archive, copy = Path(scratch, "run.zip"), Path(scratch, "run")
            git("archive", "--output", str(archive), self.commit)
            with zipfile.ZipFile(archive) as files:
                files.extractall(copy)
            git("init", folder=copy)
            yield copy

    def _yaml(self, path: Path) -> dict[str, Any]:
        try:
            return YAML(typ="safe").load(self.text(path) or "") or {}
        except YAMLError as error:
            raise SortgateError(f"{path} cannot be read in {self.name}: {error}") from error


def find_run(name: str) -> Run:
    """Find a run as DVC does: a git revision first, then an experiment on HEAD, then any other."""
    require_project()
    if name == WORKSPACE:
        return Run(name)
    revision = ("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    if succeeds(*revision):
        return Run(name, git(*revision))
    on_head = experiments(git("rev-parse", "HEAD")).get(name)
    found = [on_head] if on_head else [commit for _, known, commit in _experiment_refs() if known == name]
    if len(found) > 1:
        commits = ", ".join(commit[:10] for commit in found)
        raise SortgateError(f'Several experiments are named "{name}". Give one of their commits: {commits}.')
    if not found:
        raise SortgateError(
            f'"{name}" is neither an experiment nor a git revision. `dvc exp list --all-commits` lists the '
            "experiments. An arm that failed leaves none: see `dvc queue status`."
        )
    return Run(name, found[0])


def find_experiment(name: str) -> Run | None:
    """Find an experiment by name, on any commit."""
    return next((Run(name, commit) for _, known, commit in _experiment_refs() if known == name), None)


def experiments(baseline: str) -> dict[str, str]:
    """Return, by name, the commit of each finished experiment that started from the baseline."""
    return {name: commit for start, name, commit in _experiment_refs() if start == baseline}


def _experiment_refs() -> Iterator[tuple[str, str, str]]:
    """Yield each experiment's baseline, name and commit, from refs/exps/BASE/LINE/NAME."""
    for line in git("for-each-ref", "--format=%(objectname) %(refname)", "refs/exps/??/*/*").splitlines():
        commit, ref = line.split()
        first, rest, name = ref.split("/")[2:]
        yield first + rest, name, commit


def require_project() -> None:
    if not Path("dvc.yaml").is_file() or not Path("params.yaml").is_file():
        raise SortgateError(
            f"{Path.cwd()} has no dvc.yaml and params.yaml. Go to the folder that holds them."
        )


def flatten(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in section.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def in_production(task: str) -> Run | None:
    """Return the run that was last assigned to prod."""
    assignments = _tags(task, r"#prod(#\d+)?")
    if not assignments:
        return None
    commit = assignments[-1].commit
    return next((version for version in versions(task) if version.commit == commit), assignments[-1])


def versions(task: str) -> list[Run]:
    return _tags(task, r"@v\d+\.\d+\.\d+")


def plan_tags(task: str, run: Run, least_major: int = 1) -> dict[str, str]:
    """Return the tags that put the run's model in prod, with their commits. A model keeps its version."""
    bundle, earlier = Paths(task).bundle, versions(task)
    counters = [int(tag.name.rpartition("#")[2]) for tag in _tags(task, r"[@#].*#\d+")]
    assignment = f"{artifact(task)}#prod#{max(counters, default=0) + 1}"
    for version in earlier:
        if version.digest(bundle) == run.digest(bundle):
            return {assignment: str(version.commit)}
    major = max((int(version.name.rpartition("@v")[2].partition(".")[0]) for version in earlier), default=0)
    name = f"{artifact(task)}@v{max(major + 1, least_major)}.0.0"
    return dict.fromkeys((name, assignment), str(run.commit))


def create_tag(name: str, commit: str, message: str) -> None:
    time.sleep(1 - time.time() % 1)  # GTO orders tags by their time, in whole seconds.
    git(*identity(), "tag", "--annotate", "--message", message, name, commit)


def artifact(task: str) -> str:
    """Return the task's name in the registry. Below the repository's root, it includes the folder."""
    folder = _taggable(_folder())
    return f"{folder}={task}" if folder else task


def fetching_advice(task: str, tag: str) -> list[str]:
    """Return a warning if DVC cannot tell the project's folder from the artifact's name."""
    folder = _folder()
    if _taggable(folder) == folder:
        return []
    bundle = shlex.quote(f"{folder}/{Paths(task).bundle.as_posix()}")
    return [
        f'A tag cannot hold the folder name "{folder}", so `dvc artifacts get` will not find {task}. '
        f"Fetch it with: dvc get REPOSITORY_URL {bundle} --rev {shlex.quote(tag)}"
    ]


def _tags(task: str, suffix: str) -> list[Run]:
    """Return the task's tags with that suffix, oldest first. Like GTO, it ignores those not annotated."""
    listing = git("tag", "--list", "--sort=taggerdate", "--format=%(refname:strip=2) %(*objectname)")
    names = artifact(task), f"{_folder()}={task}"  # Version 0.1.0 left every folder's name as it was.
    pattern = re.compile(f"({'|'.join(map(re.escape, names))}){suffix}")
    tags = (line.split() for line in listing.splitlines())
    return [Run(*tag) for tag in tags if len(tag) == 2 and pattern.fullmatch(tag[0])]


def _folder() -> str:
    return git("rev-parse", "--show-prefix").rstrip("/")


def _taggable(folder: str) -> str:
    """Return the folder if git and GTO allow it in a tag, or else plain letters and a hash of it."""
    if not _UNTAGGABLE.search(folder):
        return folder
    composed = unicodedata.normalize("NFC", folder)  # macOS may spell an accent either way.
    plain = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode()
    return "-".join([*re.findall(r"\w+", plain), hashlib.sha256(composed.encode()).hexdigest()[:8]])
