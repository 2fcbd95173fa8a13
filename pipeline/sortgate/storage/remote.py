"""Reach a location through fsspec, and say why if that fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sortgate.errors import SortgateError
from sortgate.extras import needs


@contextmanager
def reach(location: str, failure: str) -> Iterator[tuple[Any, str]]:
    """The file system, and the location's path in it."""
    with needs("storage", "A published location"):
        import fsspec

    try:
        filesystem, root = fsspec.url_to_fs(location, skip_instance_cache=True)
        yield filesystem, root.rstrip("/")
    except SortgateError:
        raise
    except Exception as error:  # Each file system lets its own client's errors through.
        raise SortgateError(without_login(f"{location} {failure}: {error!r}")) from error


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s@]+@", "", text)
