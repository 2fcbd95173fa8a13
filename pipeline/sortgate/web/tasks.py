"""The tasks that the page shows, kept in step with their files, which people edit while it is open."""

import re
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from sortgate.errors import SortgateError
from sortgate.live.settings import NO_TEACHER, LiveSettings, TeacherSettings
from sortgate.live.spot_check import Sampler
from sortgate.live.task import CLASSES, LIVE, PROMPT, SETTINGS, LiveTask, live_tasks, open_task
from sortgate.schema import Schema


@dataclass(frozen=True)
class Watched:
    task: LiveTask
    """As its files last opened. If they never did, it knows only where its log is."""
    sampler: Sampler | None
    """None if they never did."""
    fault: str | None = None
    """Why they do not open now."""


class WatchedTasks:
    def __init__(self, workspace: Path, only: str | None = None) -> None:
        self._workspace, self._only, self._lock = workspace.absolute(), only, threading.Lock()
        self._opened: dict[str, tuple[object, Watched]] = {}
        if not live_tasks(workspace) or only not in (None, *live_tasks(workspace)):
            open_task(workspace, only)  # It raises the error that lists the tasks, or says how to make one.

    def names(self) -> list[str]:
        return [self._only] if self._only else live_tasks(self._workspace)

    def get(self, name: str | None) -> Watched:
        """Return a task, opened again after an edit or a failure. The name may be left out if it is alone."""
        names = self.names()
        if name is None and len(names) == 1:
            [name] = names
        if name not in names:
            raise SortgateError(f"There is no such task. The page shows: {', '.join(names)}.")
        stamp = [_stamp(self._workspace / LIVE / name / file) for file in (SETTINGS, CLASSES, PROMPT)]
        with self._lock:
            opened_at, before = self._opened.get(name, (None, None))
            if not before or before.fault or opened_at != stamp:
                self._opened[name] = stamp, self._open(name, before)
            return self._opened[name][1]

    def close(self) -> None:
        for _, watched in self._opened.values():
            watched.task.close()

    def _open(self, name: str, before: Watched | None) -> Watched:
        try:
            task = open_task(self._workspace, name)
            watched = Watched(task, Sampler(task.fingerprint))
            task.log  # noqa: B018 (A mistake in its address shows only when it is opened.)
        except SortgateError as error:
            if before and before.sampler:
                return replace(before, fault=str(error))
            watched = Watched(_log_alone(self._workspace, name, error), None, str(error))
        if before:
            before.task.close()
        return watched


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns, path.stat().st_size
    return None


def _log_alone(workspace: Path, name: str, fault: SortgateError) -> LiveTask:
    """Find the log of a task whose files have a mistake, so that its gate can still be stopped."""
    folder = workspace / LIVE / name
    try:
        line = re.search(r"^log:.*", (folder / SETTINGS).read_text("utf-8-sig", "replace"), re.MULTILINE)
        url = YAML(typ="safe").load(line[0])["log"] if line else None
        settings = LiveSettings(teacher=TeacherSettings(model=NO_TEACHER), log=url)
    except (OSError, YAMLError, TypeError, ValueError):
        raise fault from None
    if not url and not (folder / "log.sqlite").is_file():
        raise fault
    return LiveTask(workspace, name, settings, Schema(()))
