"""What a router does between requests: retry audits, end trials, delete old rows, and start `learn`."""

import logging
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from importlib.util import find_spec
from typing import Self

from sortgate.errors import SortgateError
from sortgate.live import due
from sortgate.live.dispatch import Dispatcher
from sortgate.live.log import requests, upkeep
from sortgate.live.trials import conclude

_ROUND_SECONDS = 2
_PRUNE_SECONDS = 3600
_AFTER_FAILURE_SECONDS = 600
_NICENESS = 10

_logger = logging.getLogger("sortgate")


class Tender:
    """`with` starts it and closes it, and its dispatcher too."""

    def __init__(self, dispatcher: Dispatcher, learn: bool = False) -> None:
        self._dispatcher, self._home, self._learns = dispatcher, dispatcher.home, learn
        if learn and not find_spec("torch"):
            dispatcher.close()
            raise SortgateError(
                '--learn needs the "train" extra. Install sortgate again, as "sortgate[train]".'
            )
        self._retries: list[Future] = []
        self._learning: subprocess.Popen[bytes] | None = None
        self._learn_after = self._prune_after = 0.0
        self.learning_log, self.learning_failed = self._home.folder / "learn.log", False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sortgate-tending", daemon=True)

    @property
    def learning(self) -> bool:
        return bool(self._learning and self._learning.poll() is None)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        self.close(finish=not failure)

    def will_learn(self) -> bool:
        return self.learning or due.has_work(self._home, self._dispatcher.log)

    def start(self) -> None:
        self._thread.start()

    def tend(self) -> None:
        log, caller, settings = self._dispatcher.log, self._dispatcher.caller, self._home.settings
        self._retries = [retry for retry in self._retries if not retry.done()]
        if caller and not self._retries:
            owed = requests.claim_retries(log, self._home.question, 4 * settings.teacher.concurrency)
            self._retries = [*map(caller.ask, owed)]
        conclude(self._home, log)
        self._dispatcher.gate_of(self._dispatcher.service().gate)  # Before a request has to wait for it.
        if settings.keep_days and time.monotonic() >= self._prune_after:
            self._prune_after = time.monotonic() + _PRUNE_SECONDS
            upkeep.prune(log, settings.keep_days)
        if self._learns:
            self._learn()

    def close(self, finish: bool) -> None:
        """With `finish`, it first does what is ready, and waits for a training that is under way."""
        if self._closed.is_set():
            return
        self._closed.set()
        try:
            if self._thread.is_alive():
                self._thread.join()
            if finish:
                self._finish()
        finally:
            if self._learning and self.learning:
                self._learning.terminate()
                self._learning.wait()
            self._dispatcher.close()

    def _finish(self) -> None:
        self.tend()
        wait(self._retries)
        conclude(self._home, self._dispatcher.log)
        for _ in range(2):  # What came in during one training may call for another.
            if self._learning:
                self._learning.wait()
            if self._learns:
                self._learn()
        if self._learning:
            self._learning.wait()
            self._reap()

    def _run(self) -> None:
        said = None
        while not self._closed.wait(_ROUND_SECONDS):
            try:
                self.tend()
                said = None
            except SortgateError as error:
                if said != (said := str(error)):
                    _logger.error("%s", error)
            except Exception:
                _logger.exception("The router's upkeep failed, and will be tried again.")

    def _learn(self) -> None:
        """In a process of its own, since training would hold up answers, and needs torch."""
        if self.learning:
            return
        self._reap()
        if time.monotonic() < self._learn_after or not due.has_work(self._home, self._dispatcher.log):
            return
        with self.learning_log.open("ab") as output:
            self._learning = subprocess.Popen(
                [sys.executable, "-P", "-m", "sortgate", "learn", "--task", self._home.task],
                cwd=self._home.workspace,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        with suppress(AttributeError, OSError):  # Windows has no such priority.
            os.setpriority(os.PRIO_PROCESS, self._learning.pid, _NICENESS)

    def _reap(self) -> None:
        if self._learning:
            self.learning_failed, self._learning = bool(self._learning.returncode), None
            if self.learning_failed:
                self._learn_after = time.monotonic() + _AFTER_FAILURE_SECONDS
                _logger.error("Learning failed; see %s.", self.learning_log)
