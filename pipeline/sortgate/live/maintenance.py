"""What a router does between requests: upkeep, renewing its lease, deleting, and starting `learn`."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from filelock import Timeout

from sortgate.errors import SortgateError
from sortgate.live import copies, forks, leases, lifecycle, retention, schedule
from sortgate.live.scrub import empty_write_ahead_file
from sortgate.live.task import LiveTask

_ROUND_SECONDS = 2.0
_PRUNE_SECONDS = 3600
_AFTER_FAILURE_SECONDS = 600
_STOP_SECONDS = 3
_NICENESS = 10

_logger = logging.getLogger("sortgate")


class Maintenance:
    """It starts with the first request, so that a router which is only opened changes nothing."""

    def __init__(self, task: LiveTask, keep_up: Callable[[], None]) -> None:
        self._task, self._keep_up, self._learns = task, keep_up, False
        self.learning_failed = False
        self._reset()
        forks.call_in_child(self._leave_parent)

    def _reset(self) -> None:
        self.bundle: tuple[int, bool] | None = None
        """The version that the router last tried to open, and whether it opened."""
        self._learning: subprocess.Popen[bytes] | None = None
        self._learn_after = self._prune_after = self._publish_after = self._renew_after = 0.0
        self._holder: leases.Holder | None = None
        self._announced: object = None
        self._swept: object = (0, set())
        self._starting, self._closed = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def _leave_parent(self) -> None:
        if self._learning and self._learning.stdin:
            self._learning.stdin.close()
            forks.abandon(self._learning)
        self._reset()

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
            if self._learning:
                self._learning.terminate()
                self._learning.communicate()
            if self._holder:
                self._holder.release()

    def _run(self) -> None:
        said = None
        while not self._closed.wait(_ROUND_SECONDS):
            try:
                self._announce()
                self._round()
                said = None
            except SortgateError as error:
                if str(error) != said:
                    _logger.error("%s", error)
                said = str(error)
            except Exception:
                _logger.exception("The router's upkeep failed, and will be tried again.")

    def _announce(self) -> None:
        """Tell `status` and the other replicas that this router runs, and with what."""
        self._task.log.check()
        facts = {"settings": self._task.settings_digest, "learns": self._learns, "bundle": self.bundle}
        if facts != self._announced or time.monotonic() >= self._renew_after:
            self._holder = self._holder or leases.Holder(
                self._task.log, f"{leases.ROUTER} {uuid.uuid4().hex}"
            )
            self._holder.take(**facts)
            self._announced, self._renew_after = facts, time.monotonic() + leases.RENEW_SECONDS

    def _round(self) -> None:
        self._keep_up()
        self._publish()
        self._prune()
        self._sweep()
        self._learn()

    def _publish(self) -> None:
        if time.monotonic() >= self._publish_after:
            try:
                lifecycle.publish_serving(self._task)
            except SortgateError as error:
                self._publish_after = time.monotonic() + _AFTER_FAILURE_SECONDS
                _logger.error("%s", error)

    def _prune(self) -> None:
        """It runs often, so unlike `log prune` it rewrites neither the database nor the pipeline's files."""
        if (days := self._task.settings.keep_days) and time.monotonic() >= self._prune_after:
            self._prune_after = time.monotonic() + _PRUNE_SECONDS
            if retention.delete_old_rows(self._task, days) and self._task.log.is_sqlite:
                empty_write_ahead_file(self._task.log)

    def _sweep(self) -> None:
        with self._task.log.read() as connection:
            deployment = lifecycle.read_deployment(connection)
        if (due := (deployment.erasures, deployment.to_delete)) != self._swept:
            with suppress(Timeout, OSError), schedule.lock(self._task).acquire(timeout=0):
                copies.sweep(self._task)
                self._swept = due

    def _learn(self) -> None:
        """Train in a process of its own, since training here would hold up answers."""
        if not self._learns or self.learning:
            return
        self._await_learning()
        if time.monotonic() < self._learn_after or not schedule.is_due(self._task):
            return
        self._task.learning_log.touch(0o600)
        self._task.learning_log.chmod(0o600)
        with self._task.learning_log.open("ab") as output:
            self._learning = subprocess.Popen(
                [sys.executable, "-P", "-m", "sortgate", "learn", "--task", self._task.name, "--supervised"],
                cwd=self._task.workspace,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )
        with suppress(AttributeError, OSError):  # Windows has no such priority.
            os.setpriority(os.PRIO_PROCESS, self._learning.pid, _NICENESS)

    def _await_learning(self) -> None:
        if not self._learning:
            return
        self.learning_failed = bool(self._learning.wait())
        self._learning.communicate()
        self._learning = None
        if self.learning_failed:
            self._learn_after = time.monotonic() + _AFTER_FAILURE_SECONDS
            _logger.error("Learning failed; see %s.", self._task.learning_log)
            holder = leases.Holder(self._task.log, leases.TRAINING)  # It may have ended before it took this.
            if not holder.take():
                holder.release(failed=True)


def end_with_router() -> None:
    """End this process when its standard input closes, as that does however its router ends."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_STOP_SECONDS)  # Python handles no signal during a long call into a library.
        os._exit(1)

    threading.Thread(target=watch, name="sortgate-router", daemon=True).start()
