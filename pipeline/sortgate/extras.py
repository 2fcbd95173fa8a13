"""Name the extra that a command lacks."""

from collections.abc import Iterator
from contextlib import contextmanager

from sortgate.errors import SortgateError


@contextmanager
def needs(extra: str, purpose: str) -> Iterator[None]:
    """Put it around the imports that the base install lacks."""
    try:
        yield
    except ImportError as error:
        raise SortgateError(
            f'{purpose} needs the "{extra}" extra ({error}). Install sortgate again, as "sortgate[{extra}]".'
        ) from error
