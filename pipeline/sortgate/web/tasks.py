"""The tasks that the page shows, kept in step with their files, which people edit while it is open."""

import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sortgate.errors import SortgateError
from sortgate.live.spot_check import Sampler
from sortgate.live.task import CLASSES, LIVE, PROMPT, SETTINGS, LiveTask, live_tasks, log_alone, open_task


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
            watched = Watched(log_alone(self._workspace, name, error), None, str(error))
        if before:
            before.task.close()
        return watched


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns, path.stat().st_size
    return None
