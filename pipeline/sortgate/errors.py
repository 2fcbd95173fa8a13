"""The one error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class SortgateError(Exception):
    """Says what is wrong, where, and what to do. Commands print it without a traceback."""


@contextmanager
def needs(extra: str, purpose: str) -> Iterator[None]:
    """Put it around the imports that the base install lacks."""
    try:
        yield
    except ImportError as error:
        raise SortgateError(
            f'{purpose} needs the "{extra}" extra ({error}). Install sortgate again, as "sortgate[{extra}]".'
        ) from error
