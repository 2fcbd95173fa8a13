"""The lines of a text table, with their bad bytes marked, and a look ahead that is bounded."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import BinaryIO, TextIO, TypeVar

from sortgate.inputs import limits
from sortgate.inputs.charsets import BAD_BYTE, ENCODING_REMEDY, MARK_BAD_BYTES, codec
from sortgate.inputs.records import InputError, Problem
from sortgate.inputs.signatures import binary_format

T = TypeVar("T")


@contextmanager
def open_text(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[TextIO]:
    """With line endings as written. The stream stays open."""
    if hasattr(stream, "peek"):
        head = stream.peek(16)
    else:
        stream.seek(-len(head := stream.read(16)), io.SEEK_CUR)
    if fault := binary_format(head):
        raise InputError(f"{name} {fault}")
    text = io.TextIOWrapper(stream, codec(encoding or "utf-8", head), MARK_BAD_BYTES, newline="")
    try:
        yield text
    finally:
        if not stream.closed:
            text.detach()


def read_lines(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[str]:
    with open_text(stream, name, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(limits.MAX_LINE_CHARS + 1), ""), start=1):
            if number == 1 and line.count("\0") > len(line) / 4:  # As in UTF-16 with no byte-order mark.
                raise InputError(f"{name} is not {_spelt(encoding)} text. {ENCODING_REMEDY}")
            if len(line) > limits.MAX_LINE_CHARS:
                raise InputError(
                    f"{name} has a line of more than {limits.MAX_LINE_CHARS:,} characters (line {number}). "
                    "Write one row per line.",
                    "oversized",
                )
            yield line


def undecoded(text: str, line: int, encoding: str | None) -> Problem | None:
    """The other rows may be in the wrong encoding too, and decode all the same. So this fails a run."""
    if BAD_BYTE not in text:
        return None
    line += text.count("\n", 0, text.index(BAD_BYTE))
    detail = f"The table is not {_spelt(encoding)} text at line {line}. {ENCODING_REMEDY}"
    return Problem("unreadable", detail, fails_run=True)


def take(items: Iterable[T], most: int, chars: Callable[[T], int]) -> Iterator[T]:
    """The first items, and fewer of them if they are long. It never takes one that it does not give."""
    total = 0
    for count, item in enumerate(islice(items, most), start=1):
        yield item
        total += chars(item)
        if total > limits.HEAD_CHARS and count > 1:
            return


def _spelt(encoding: str | None) -> str:
    return encoding or "UTF-8"
