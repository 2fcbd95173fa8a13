"""What a router does between requests: its own upkeep, deleting old rows, and starting `learn`."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sortgate.errors import SortgateError
from sortgate.live import retention, schedule
from sortgate.live.task import LiveTask

_ROUND_SECONDS = 2
_PRUNE_SECONDS = 3600
_AFTER_FAILURE_SECONDS = 600
_NICENESS = 10

_logger = logging.getLogger("sortgate")


class Maintenance:
    """It starts with the first request, so that a router which is only opened changes nothing."""

    def __init__(self, task: LiveTask, keep_up: Callable[[], None]) -> None:
        self._task, self._keep_up, self._learns = task, keep_up, False
        self._learning: subprocess.Popen[bytes] | None = None
        self._learn_after = self._prune_after = 0.0
        self.learning_log, self.learning_failed = task.folder / "learn.log", False
        self._starting, self._closed = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def learning(self) -> bool:
        return bool(self._learning and self._learning.poll() is None)

    def learn_when_due(self) -> None:
        from sortgate.live.learn import check_installed

        check_installed(self._task)
        self._learns = True

    def start(self) -> None:
        with self._starting:
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="sortgate-maintenance", daemon=True)
                self._thread.start()

    def close(self, finish: bool) -> None:
        """With `finish`, first do what is due, and wait for a training that is under way."""
        if self._closed.is_set() or not self._thread:
            return
        self._closed.set()
        try:
            self._thread.join()
            if finish:
                self._round()
                self._await_learning()
                self._learn()  # What came in during one training may call for another.
                self._await_learning()
        finally:
            if self._learning and self.learning:
                self._learning.terminate()
                self._learning.wait()

    def _run(self) -> None:
        said = None
        while not self._closed.wait(_ROUND_SECONDS):
            try:
                self._round()
                said = None
            except SortgateError as error:
                if str(error) != said:
                    _logger.error("%s", error)
                said = str(error)
            except Exception:
                _logger.exception("The router's upkeep failed, and will be tried again.")

    def _round(self) -> None:
        self._keep_up()
        if (days := self._task.settings.keep_days) and time.monotonic() >= self._prune_after:
            self._prune_after = time.monotonic() + _PRUNE_SECONDS
            retention.prune(self._task, days)
        self._learn()

    def _learn(self) -> None:
        """Train in a process of its own, since training here would hold up answers."""
        if not self._learns or self.learning:
            return
        self._await_learning()
        if time.monotonic() < self._learn_after or not schedule.is_due(self._task):
            return
        with self.learning_log.open("ab") as output:
            self._learning = subprocess.Popen(
                [sys.executable, "-P", "-m", "sortgate", "learn", "--task", self._task.name],
                cwd=self._task.workspace,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        with suppress(AttributeError, OSError):  # Windows has no such priority.
            os.setpriority(os.PRIO_PROCESS, self._learning.pid, _NICENESS)

    def _await_learning(self) -> None:
        if self._learning:
            self.learning_failed, self._learning = bool(self._learning.wait()), None
            if self.learning_failed:
                self._learn_after = time.monotonic() + _AFTER_FAILURE_SECONDS
                _logger.error("Learning failed; see %s.", self.learning_log)
