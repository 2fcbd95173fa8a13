"""Keep a process's logs and routers usable in the children that it forks, as gunicorn and Celery do.

A child inherits no thread, and must neither use nor close a connection of its parent's. SQLite also remembers
which file locks it holds, which a child does not inherit. So a fork waits until no connection is in use, and
closes them all first.
"""

import ctypes
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakMethod

_WAIT_SECONDS = 70


class _Forks:
    def __init__(self) -> None:
        self.before: set[WeakMethod] = set()
        self.in_child: set[WeakMethod] = set()
        self.was_clean = True
        self._start()

    def _start(self) -> None:
        self.changed, self.users, self.waiting = threading.Condition(), Counter[int](), 0

    def prepare(self) -> None:
        self.changed.acquire()
        self.waiting += 1
        self.changed.wait_for(lambda: set(+self.users) <= {threading.get_ident()}, _WAIT_SECONDS)
        _call(self.before)

    def resume_parent(self) -> None:
        self.waiting -= 1
        self.changed.notify_all()
        self.changed.release()

    def resume_child(self) -> None:
        self.was_clean = self.was_clean and not self.users.total()
        self._start()
        _call(self.in_child)


_forks = _Forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_forks.prepare, after_in_parent=_forks.resume_parent, after_in_child=_forks.resume_child
    )


def call_before(method: Callable[[], None]) -> None:
    """Call a method before each fork, for as long as its object lives."""
    _forks.before.add(WeakMethod(method, _forks.before.discard))


def call_in_child(method: Callable[[], None]) -> None:
    """Call a method first thing in each child, for as long as its object lives."""
    _forks.in_child.add(WeakMethod(method, _forks.in_child.discard))


@contextmanager
def postponed() -> Iterator[None]:
    """Make a fork in another thread wait for the body."""
    thread = threading.get_ident()
    with _forks.changed:
        _forks.changed.wait_for(lambda: not _forks.waiting or _forks.users[thread])
        _forks.users[thread] += 1
    try:
        yield
    finally:
        with _forks.changed:
            _forks.users -= Counter([thread])
            _forks.changed.notify_all()


def was_clean() -> bool:
    """Say whether this process inherited no open connection."""
    return _forks.was_clean


def abandon(inherited: object) -> None:
    """Keep an object for ever. Freeing it would close its parent's sockets, or wait for absent threads."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _call(methods: set[WeakMethod]) -> None:
    for reference in methods.copy():
        if method := reference():
            method()
