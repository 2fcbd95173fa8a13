"""Who is at work on a task now: each router, a training, and each run of `route` over files.

A lease is a row that its holder renews. It lapses after a minute without that, or at once if its process ran
on this machine and has ended.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from sortgate.live.log import Log, LogError
from sortgate.live.tables import leases

TRAINING, ROUTER, FILES = "training", "router", "files"
"""The first word of a lease's name."""
RENEW_SECONDS, _LEASE_SECONDS, _POLL_SECONDS = 10, 60, 0.2


@dataclass(frozen=True)
class Lease:
    name: str
    holder: str
    machine: str
    pid: int
    until: float
    facts: dict[str, Any]

    @property
    def kind(self) -> str:
        return self.name.partition(" ")[0]

    @property
    def process(self) -> str:
        return f"process {self.pid} on {self.machine.partition(' ')[0]}"

    @property
    def is_held(self) -> bool:
        return time.time() < self.until and (self.machine != _machine() or _is_running(self.pid))


def read(connection: Connection) -> list[Lease]:
    return [Lease(*row) for row in connection.execute(select(leases).order_by(leases.c.name))]


class Holder:
    """This process's claim to one name."""

    def __init__(self, log: Log, name: str) -> None:
        self._log, self._name, self._id = log, name, uuid.uuid4().hex
        self._own = leases.c.name == name, leases.c.holder == self._id

    def take(self, **facts: Any) -> Lease | None:
        """Take or renew the lease. If another holds it, return that one's."""
        with self._log.write(routine=True) as connection:
            found = read(connection)
            for lease in found:
                if lease.name == self._name and lease.holder != self._id and lease.is_held:
                    return lease
            lapsed = [lease.name for lease in found if lease.kind != TRAINING and not lease.is_held]
            connection.execute(leases.delete().where(leases.c.name.in_([self._name, *lapsed])))
            own = Lease(self._name, self._id, _machine(), os.getpid(), time.time() + _LEASE_SECONDS, facts)
            connection.execute(leases.insert(), vars(own))
        return None

    def release(self, failed: bool = False) -> None:
        """Give the lease up. One that has `failed` stays behind, lapsed, as it would after a kill."""
        with suppress(LogError), self._log.write(routine=True) as connection:
            change = leases.update().values(until=0) if failed else leases.delete()
            connection.execute(change.where(*self._own))


@contextmanager
def held(
    log: Log, name: str, on_wait: Callable[[Lease], None] = lambda _: None, **facts: Any
) -> Iterator[None]:
    """Hold a lease during the body. If another has it, call `on_wait` once, and wait."""
    holder, done = Holder(log, name), threading.Event()
    if other := holder.take(**facts):
        on_wait(other)
        while holder.take(**facts):
            time.sleep(_POLL_SECONDS)

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(LogError):
                holder.take(**facts)

    renewing, failed = threading.Thread(target=renew, name="sortgate-lease", daemon=True), False
    renewing.start()
    try:
        yield
    except Exception:
        failed = True
        raise
    finally:
        done.set()
        renewing.join()
        holder.release(failed)


def _machine() -> str:
    """Name what shares process ids. Containers may share a host's name, and not its processes."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _is_running(pid: int) -> bool:
    if os.name != "posix":  # Where any signal would end it.
        return True
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
