"""The two ways in which reading fails: the input is bad, or a library is not installed."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from sortgate.errors import SortgateError
from sortgate.extras import needs
from sortgate.inputs.records import Problem, Reason


class InputError(SortgateError):
    """A row, document or table cannot be read. A batch turns this into a record and goes on."""

    def __init__(self, detail: str, reason: Reason = "unreadable") -> None:
        super().__init__(detail)
        self.problem = Problem(reason, detail)


class MissingColumnError(InputError):
    """The remedy depends on where the column was named, so the caller adds it."""


def require(module: str, purpose: str) -> ModuleType:
    """Import an optional library. Its absence is no fault of one input, so it stops a batch."""
    with needs("files", f"Reading {purpose}"):
        return importlib.import_module(module)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Blame the file for whatever its parser raises: on damaged files, parsers raise almost anything."""
    try:
        yield
    except SortgateError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is not {error.encoding.upper()} text. "
            'Save it as UTF-8 (in a spreadsheet, choose "CSV UTF-8").'
        ) from error
    except Exception as error:
        raise InputError(
            f"{name} cannot be read ({type(error).__name__}: {error}). "
            "Check that it opens, and that its suffix matches its format."
        ) from error
