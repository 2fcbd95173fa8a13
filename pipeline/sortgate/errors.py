"""The one error that users are meant to read, the wording of messages, and how a command ends."""

import errno
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_CLEANUP_SECONDS = 10
# Libraries in Rust and C++, and SQLite, give no errno.
_DISK_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")


class SortgateError(Exception):
    """An error that says what is wrong, where, and what to do. It is printed without a traceback."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(text: str) -> str:
    """Return the text as one line, so that a file name or a cell cannot control the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def plural(count: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows", for a noun whose plural adds an s."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


@contextmanager
def needs(extra: str, purpose: str) -> Iterator[None]:
    """Turn an ImportError in the body into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise SortgateError(
            f'{purpose} needs the "{extra}" extra ({error}). Install sortgate again, as "sortgate[{extra}]".'
        ) from error


def run_command(command: Callable[[], object]) -> None:
    """Run a command or a stage, and exit with a message in place of a traceback if it is no bug of ours."""
    stops: list[tuple[int, float]] = []

    def stop(number: int, _: object) -> None:
        """Unwind as Ctrl-C does, ignoring a repeat: supervisors may signal both a process and its group."""
        if not stops or time.monotonic() - stops[-1][1] > _CLEANUP_SECONDS:
            stops.append((number, time.monotonic()))
            sys.exit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    handled = [number for number in _STOP_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, stop)
    try:
        _run_explaining_errors(command)
    except BaseException:
        if not stops:
            raise
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
    if stops:
        gc.collect()  # A generator that was left halfway cleans up now.
        with suppress(OSError):
            sys.stdout.flush()
        signal.raise_signal(stops[0][0])  # The exit status then names the signal.
        sys.exit(128 + stops[0][0])  # A container's first process survives that signal.


def _run_explaining_errors(command: Callable[[], object]) -> None:
    try:
        try:
            command()
        finally:
            _flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(1)
    except Exception as error:
        if full := _disk_full(error):
            what = error if isinstance(error, SortgateError) else f"{_file_of(full)} cannot be written."
            sys.exit(f"error: {what} The disk is full. Free some space, and run the command again.")
        if isinstance(error, SortgateError):
            sys.exit(f"error: {error}")
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.EFBIG):
            sys.exit(
                f"error: {_file_of(error)}: {error.strerror}. Check its folder's permissions and limits."
            )
        raise


def _flush() -> None:
    """Flush standard output now, so that a failure is reported once, and not again as Python exits."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _disk_full(error: BaseException | None) -> BaseException | None:
    """Return the error in the chain of causes that reports a full disk, if there is one."""
    while error and not any(sign in str(error) for sign in _DISK_FULL):
        error = error.__cause__ or error.__context__
    return error


def _file_of(error: BaseException) -> str:
    return getattr(error, "filename2", None) or getattr(error, "filename", None) or "A file"
