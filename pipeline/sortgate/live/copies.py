"""The copies of the log's texts that are files: those of `learn`, and those of the pipeline after `log pin`.

Nothing here touches a pipeline's bundle, in the workspace or in DVC's cache.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML, YAMLError

from sortgate.errors import SortgateError
from sortgate.live import lifecycle
from sortgate.live.lifecycle import LOG_SOURCE
from sortgate.live.requests import find_among
from sortgate.live.store import BundleStore
from sortgate.live.task import LiveTask
from sortgate.runtime.files import read_json

_SCRATCH, _SWEPT = "scratch", "swept"
_SNAPSHOT = "snapshot.parquet"
_QUOTING = ("dataset", "calibrate", "report")
"""The outputs in data/TASK that may hold words of a row, besides the source itself."""

Stage = dict[str, Any]
"""One run of a stage, as dvc.lock records it."""


@contextmanager
def scratch_folder(task: LiveTask) -> Iterator[Path]:
    """Yield a folder for a training that holds the lock. A kill leaves it where it can be found."""
    sweep(task)
    shutil.rmtree(folder := task.folder / _SCRATCH, ignore_errors=True)
    folder.mkdir(0o700, exist_ok=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sweep(task: LiveTask) -> None:
    """Catch up with rows that were erased by another machine or by `keep_days`. The caller holds the lock."""
    with task.log.read() as connection:
        deployment = lifecycle.read_deployment(connection)
    BundleStore(task).delete(deployment.to_delete)
    note, swept = task.folder / _SWEPT, "0"
    with suppress(OSError):
        swept = note.read_text("utf-8", "replace")
    if swept != str(deployment.erasures) and not erase_working_files(task):
        with suppress(OSError):
            note.write_text(str(deployment.erasures), "utf-8")


def erase_working_files(task: LiveTask) -> list[str]:
    """Delete what `learn` keeps or has left behind, and return what could not be deleted."""
    drafts = [f".{task.embeddings_file.name}.*", f".{_SNAPSHOT}", "versions/.*"]
    paths = [task.embeddings_file, task.folder / _SCRATCH]
    paths += [path for pattern in drafts for path in task.folder.glob(pattern)]
    try:
        os.truncate(task.learning_log, 0)  # A `learn` that has just started has it open.
    except OSError:
        paths.append(task.learning_log)
    return _delete(paths)


def erase_pinned(task: LiveTask, tell: Callable[[str], None]) -> list[str]:
    """Delete each snapshot that has a text which the log no longer has, and what DVC made of it."""
    remaining, snapshot = [], task.folder / _SNAPSHOT
    if snapshot.exists() and _is_stale(task, snapshot):
        remaining += _delete([snapshot])
        _pin_again(task, tell)

    pipeline, paths = _Pipeline(task), []
    experiments = (task.workspace / ".dvc" / "tmp" / "exps").glob("**/dvc.yaml")
    for root in (task.workspace, *(file.parent for file in experiments)):
        data, locked = root / "data" / task.name, _outputs(_locked_stages(root))
        source = data / "sources" / LOG_SOURCE
        paths += [source] if source.exists() and _is_stale(task, source / _SNAPSHOT) else []
        if source in paths or pipeline.derived.keys() & locked.values():
            paths += [data / name for name in _QUOTING]
            paths += (root / ".resume").glob(f"{task.name}-finetune-*")
            paths += (root / ".resume").glob(f"{task.name}-pretrain-*")
    if found := [path for path in (*paths, *pipeline.cached_texts()) if path.exists()]:
        remaining += _delete(found)
        tell(
            f"Deleted what the pipeline made of those texts, in data/{task.name} and in DVC's cache, and "
            "kept its models. `dvc repro` builds the rest again. What `dvc push` has sent is still there."
        )
    return remaining


def pipeline_model(task: LiveTask) -> list[str]:
    """Name the pipeline's bundle if it was trained on a snapshot that has since been erased."""
    bundle = _outputs(_locked_stages(task.workspace)).get(f"data/{task.name}/bundle")
    if bundle not in _Pipeline(task).derived:
        return []
    return [
        f"{task.pipeline_bundle}, which holds no text but may have learnt from it. It is kept, since it may "
        "be in production. Run `dvc repro`, commit, and run `sortgate promote HEAD` to replace it."
    ]


def _is_stale(task: LiveTask, snapshot: Path) -> bool:
    """Say whether a snapshot is unreadable, or has a text that the log lacks. Ids and texts come first."""
    try:
        with pq.ParquetFile(snapshot) as file, task.log.read() as connection:
            for batch in file.iter_batches(500, columns=file.schema_arrow.names[:2]):
                texts = dict(zip(map(int, batch[0].to_pylist()), batch[1].to_pylist(), strict=True))
                if texts != {row.id: row.text for row in find_among(connection, "id", [*texts])}:
                    return True
    except (OSError, ValueError, TypeError, IndexError, pa.ArrowException):
        return True
    return False


def _pin_again(task: LiveTask, tell: Callable[[str], None]) -> None:
    from sortgate.live.recipe import pin_log, snapshot_path

    try:
        if snapshot_path(task) in (task.workspace / "params.yaml").read_text("utf-8"):
            tell(f"Pinned the {pin_log(task):,} answers that are left, which has changed params.yaml.")
    except (OSError, SortgateError) as error:
        tell(f"The snapshot is deleted, and its pin is out of date. Run `sortgate log pin`. {error}")


class _Pipeline:
    """Every run of a stage that this workspace knows of, and which of them read a stale snapshot."""

    def __init__(self, task: LiveTask) -> None:
        self._data, self._cache = f"data/{task.name}/", _dvc_cache(task.workspace)
        stages = [*_locked_stages(task.workspace), *_past_stages(task.workspace, self._cache)]
        self._outputs = {out["md5"]: out["path"] for stage in stages for out in stage.get("outs", ())}
        sources = [md5 for md5, path in self._outputs.items() if path == f"{self._data}sources"]
        snapshots = {md5: self._listing(md5).get(f"{LOG_SOURCE}/{_SNAPSHOT}") for md5 in sources}
        self._stale = {each for each in {*snapshots.values()} if each and _is_stale(task, self._file(each))}
        self.derived = {md5: self._outputs[md5] for md5 in sources if snapshots[md5] in self._stale}
        """The path of each output that was made from one, by its hash."""
        known = 0
        while known < len(self.derived):
            known = len(self.derived)
            for stage in stages:
                if any(dep.get("md5") in self.derived for dep in stage.get("deps", ())):
                    self.derived |= {md5: path for path, md5 in _outputs([stage]).items()}

    def cached_texts(self) -> list[Path]:
        """Return the cache's files that only stale sources and the outputs which quote them have."""
        quoting = {md5 for md5, path in self.derived.items() if path.removeprefix(self._data) in _QUOTING}
        doomed = {file for md5 in quoting for file in self._listing(md5).values()}
        needed = {file for md5 in self._outputs.keys() - quoting for file in self._listing(md5).values()}
        return [*map(self._file, (doomed - needed) | self._stale)]

    def _listing(self, md5: str) -> dict[str, str]:
        """Return the hash of each file in an output."""
        if not md5.endswith(".dir"):
            return {"": md5}
        with suppress(OSError, ValueError):
            return {entry["relpath"]: entry["md5"] for entry in read_json(self._file(md5))}
        return {}

    def _file(self, md5: str) -> Path:
        return self._cache / "files" / "md5" / md5[:2] / md5[2:]


def _dvc_cache(workspace: Path) -> Path:
    """Return the cache's folder. Where DVC is not installed, nothing can have moved it."""
    if (workspace / ".dvc").is_dir():
        with suppress(ImportError):
            from dvc.config import Config

            if folder := Config(str(workspace / ".dvc")).get("cache", {}).get("dir"):
                return Path(folder)
    return workspace / ".dvc" / "cache"


def _locked_stages(root: Path) -> list[Stage]:
    with suppress(OSError):
        return [*_parsed((root / "dvc.lock").read_bytes()).get("stages", {}).values()]
    return []


def _past_stages(workspace: Path, cache: Path) -> Iterator[Stage]:
    """Yield the runs in DVC's record of them, and those that any commit or experiment has locked."""
    from sortgate.project.tools import git

    if not cache.is_dir():
        return
    yield from (_parsed(file.read_bytes()) for file in cache.glob("runs/*/*/*") if file.is_file())
    with suppress(SortgateError):  # It may be no repository.
        commits = git("log", "--all", "--format=%H", "--diff-filter=AM", "--", "dvc.lock", folder=workspace)
        for commit in commits.split():
            yield from (
                _parsed(git("show", f"{commit}:./dvc.lock", folder=workspace)).get("stages", {}).values()
            )


def _parsed(content: str | bytes) -> dict[str, Any]:
    with suppress(YAMLError):
        if isinstance(found := YAML(typ="safe").load(content), dict):
            return found
    return {}


def _outputs(stages: Iterable[Stage]) -> dict[str, str]:
    return {out["path"]: out["md5"] for stage in stages for out in stage.get("outs", ())}


def _delete(paths: Iterable[Path]) -> list[str]:
    remaining = []
    for path in paths:
        try:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            remaining.append(f"{path}, which cannot be deleted ({error.strerror}). Check its permissions.")
    return remaining
