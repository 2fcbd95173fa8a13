"""What a teacher is, and the one that is the user's function. `live.chat` has the one that is a server."""

import asyncio
import inspect
import pkgutil
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, Protocol

from sortgate.errors import SortgateError, needs
from sortgate.live.faults import Fault, classify, shown
from sortgate.live.requests import Reply
from sortgate.live.settings import FUNCTION, NO_TEACHER
from sortgate.live.tables import Call
from sortgate.live.task import SETTINGS, LiveTask
from sortgate.schema import Schema

_MOST_HANGING = 1000


@dataclass
class AttemptError(Exception):
    """An attempt ended with its input still open."""

    fault: Fault
    cause: str
    """It may be logged, so it holds no part of the input."""
    detail: str | None = None
    """For the caller, if that may be told more."""
    again: bool = False
    """Another attempt would differ: it has dropped a refused field, or may have a larger limit."""
    wait_seconds: float | None = None
    maybe_billed: bool = False
    paid: Reply | None = None
    """What it cost, if that is known."""

    def reply(self) -> Reply:
        return Reply(call=Call.FAILED, fault=self.fault, cause=self.cause, detail=self.detail or self.cause)


class Teacher(Protocol):
    """`growth` multiplies the limit on an answer's tokens."""

    def most_usd(self, title: str, text: str, growth: int = 1) -> float:
        """Return the most that one attempt at this input should cost."""

    async def ask(self, title: str, text: str, growth: int = 1) -> Reply:
        """Make one attempt. Raises `AttemptError` unless the reply is final."""

    async def close(self) -> None: ...


def open_teacher(task: LiveTask, function: Callable[[str], Any] | None = None) -> Teacher | None:
    model = task.settings.teacher.model
    if model == NO_TEACHER:
        return FunctionTeacher(task, function) if function else None
    if function:
        raise SortgateError(f"To pass a function as the teacher, set teacher.model to none in {SETTINGS}.")
    if model.startswith(FUNCTION):
        return FunctionTeacher(task, _imported(task, model.removeprefix(FUNCTION)))
    with needs("teacher", "Calling an LLM"):
        from sortgate.live.chat import ChatTeacher
    return ChatTeacher(task)


def message_of(title: str, text: str, schema: Schema) -> str:
    return f"{title}\n\n{text}" if title and not schema.indexes_text else text


class FunctionTeacher:
    """It is given the whole text.

    Python cannot stop a function that hangs, so none runs where it could hold up a deadline or the exit: a
    plain one has a daemon thread, and async ones share an event loop that runs nothing else.
    """

    def __init__(self, task: LiveTask, function: Callable[[str], Any]) -> None:
        self._function, self._schema = function, task.schema
        self._usd = task.settings.teacher.prices.of(0, 0)
        self._threads = _DaemonThreads(task.settings.teacher.concurrency + _MOST_HANGING)
        self._loop: asyncio.AbstractEventLoop | None = None

    def most_usd(self, title: str, text: str, growth: int = 1) -> float:
        return self._usd

    async def ask(self, title: str, text: str, growth: int = 1) -> Reply:
        message = message_of(title, text, self._schema)
        answer = await asyncio.wrap_future(self._threads.submit(self._call, message))
        if inspect.isawaitable(answer):
            awaited = asyncio.run_coroutine_threadsafe(_awaited(answer), self._running_loop())
            answer = await asyncio.wrap_future(awaited)
        if isinstance(answer, BaseException):
            return _refusal(answer)
        return replace(Reply.parsed(answer, self._schema, message), usd=self._usd)

    async def close(self) -> None:
        self._threads.shutdown()
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, message: str) -> Any:
        """Return what the function returns, or what it raises: even `sys.exit` fails only its own call."""
        try:
            return self._function(message)
        except BaseException as error:
            return error

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        def run(loop: asyncio.AbstractEventLoop) -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:  # It cancels what is left at the end.
                runner.get_loop().run_forever()

        if not self._loop:
            self._loop = asyncio.new_event_loop()
            self._loop.set_default_executor(_DaemonThreads(_MOST_HANGING))
            threading.Thread(target=run, args=[self._loop], name="sortgate-teacher", daemon=True).start()
        return self._loop


async def _awaited(answer: Awaitable[Any]) -> Any:
    try:
        return await answer
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return error


def _refusal(error: BaseException) -> Reply:
    """Return the refusal that a function's exception reports, or else raise it as an `AttemptError`.

    The providers' clients put the server's status into `status_code`.
    """
    cause, said = f"The function raised {type(error).__name__}.", shown(str(error))
    detail = f"The function raised {type(error).__name__}: {said}" if said else cause
    status = getattr(error, "status_code", None)
    fault = classify(status, str(error)) if isinstance(status, int) else Fault.OUTAGE
    if fault is Fault.REFUSED:
        return Reply(call=Call.REFUSED, fault=fault, cause=cause, detail=detail)
    raise AttemptError(fault, cause, detail, maybe_billed=fault is Fault.OUTAGE) from error


class _DaemonThreads(ThreadPoolExecutor):
    """A pool that never queues behind a busy thread, and that nothing waits for at the exit.

    It shares no code with its base class, which is the only one that asyncio takes as an executor.
    """

    def __init__(self, most: int) -> None:
        self._most, self._started = most, 0
        self._idle = threading.Semaphore(0)
        self._jobs: SimpleQueue[tuple[Future, Callable[[], Any]] | None] = SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future:
        if not self._idle.acquire(blocking=False):
            if self._started >= self._most:
                cause = f"{self._most:,} calls of the function have not returned. Give it a timeout."
                raise AttemptError(Fault.OUTAGE, cause)
            self._started += 1
            threading.Thread(target=self._work, name="sortgate-teacher", daemon=True).start()
        future: Future = Future()
        self._jobs.put((future, lambda: function(*arguments, **named)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(self._started):
            self._jobs.put(None)

    def _work(self) -> None:
        for future, call in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except Exception as error:
                    future.set_exception(error)
            self._idle.release()


def _imported(task: LiveTask, name: str) -> Callable[[str], Any]:
    if str(task.workspace) not in sys.path:
        sys.path.append(str(task.workspace))
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        function = error
    if not callable(function):
        raise SortgateError(
            f"The teacher {FUNCTION}{name} is no function ({function}). Write {FUNCTION}MODULE:FUNCTION, "
            "with a module that is installed or lies in the workspace."
        )
    return function
