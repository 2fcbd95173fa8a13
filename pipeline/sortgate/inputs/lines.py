"""Bytes to lines of text."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.failures import InputError


def read_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """Lines with their endings as written. The stream stays open."""
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
    try:
        while line := text.readline(limits.MAX_LINE_CHARS + 1):
            if len(line) > limits.MAX_LINE_CHARS:
                raise InputError(
                    f"{name} has a line of more than {limits.MAX_LINE_CHARS:,} characters. "
                    "Write one row per line.",
                    "oversized",
                )
            yield line
    finally:
        if not stream.closed:
            text.detach()
