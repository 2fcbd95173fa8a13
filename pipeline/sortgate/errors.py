"""The one error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class SortgateError(Exception):
    """Says what is wrong, where, and what to do. Commands print it without a traceback."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(text: str) -> str:
    """One line, on which a file name or a cell cannot send the terminal a control sequence."""
    return "".join(character if character.isprintable() else " " for character in text)


@contextmanager
def needs(extra: str, purpose: str) -> Iterator[None]:
    """Put it around the imports that the base install lacks."""
    try:
        yield
    except ImportError as error:
        raise SortgateError(
            f'{purpose} needs the "{extra}" extra ({error}). Install sortgate again, as "sortgate[{extra}]".'
        ) from error
