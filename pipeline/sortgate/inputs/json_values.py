"""The values in a JSON array or in JSON Lines, one at a time, so that the file is never held whole."""

import json
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, TextIO

from sortgate.inputs import limits
from sortgate.inputs.lines import open_text, read_lines, undecoded
from sortgate.inputs.records import InputError, Problem, check_limit

_READ_CHARS = 1 << 16
_SPACE = re.compile(r"[\s\ufeff]*")
_LONGEST_CUT_TOKEN = 16
"""An error this near the end of what has been read may only be a word or an escape that is cut short."""


class JsonValue(NamedTuple):
    place: str
    value: object
    chars: int
    problem: Problem | None = None


def line_values(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[JsonValue]:
    for number, line in enumerate(read_lines(stream, name, encoding), start=1):
        if line.isspace():
            continue
        value, problem = None, undecoded(line, number, encoding)
        try:
            _check_values(line, "The line")
            value = json.loads(line.removeprefix("\ufeff"))  # Joined files keep their byte-order marks.
        except InputError as error:
            problem = error.problem
        except (ValueError, RecursionError) as error:
            fault = f"The line is not JSON ({getattr(error, 'msg', error)})."
            # Two objects on one line, as where files were joined, are two rows with one decision.
            problem = problem or Problem("unreadable", fault, fails_run="Extra data" in fault)
        yield JsonValue(f"line {number}", value, len(line), problem)


def array_values(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[JsonValue]:
    """The items of an array. Arrays may follow each other, and so may objects that stand in none."""
    with open_text(stream, name, encoding) as text:
        cursor, number = _Cursor(text, name), 0
        while cursor.peek():
            inside = cursor.skip("[")
            while not (inside and cursor.skip("]")):
                number, line = number + 1, cursor.line
                value, source = cursor.value()
                problem = undecoded(source, line, encoding)
                yield JsonValue(f"item {number} (line {line})", value, len(source), problem)
                if not inside:
                    break
                if not cursor.skip(",") and cursor.peek() != "]":
                    raise cursor.fault("Expecting ',' or ']'", 0)


def is_cut_short(error: json.JSONDecodeError) -> bool:
    """Whether more text could mend it."""
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - _LONGEST_CUT_TOKEN


def _check_values(text: str, subject: str) -> None:
    if len(text) > limits.MAX_ROW_VALUES:
        check_limit(sum(map(text.count, ",[{")), limits.MAX_ROW_VALUES, "commas and brackets", subject)


class _Cursor:
    """A place in a text that is read only as far as it is needed."""

    def __init__(self, text: TextIO, name: str) -> None:
        self._text, self._name = text, name
        self._buffer, self._at, self.line = "", 0, 1
        self._decode = json.JSONDecoder().raw_decode

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read():
                return self._buffer[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        if found := self.peek() == character:
            self._at += 1
            self.peek()
        return found

    def value(self) -> tuple[object, str]:
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                below = error.doc.count("\n", self._at, error.pos)
                if not is_cut_short(error) or not self._read():
                    raise self.fault(error.msg, below) from error
            else:
                if end < len(self._buffer) or not self._read():
                    source = self._buffer[self._at : end]
                    self._advance(end)
                    return value, source

    def fault(self, cause: str, lines_below: int) -> InputError:
        return InputError(f"{self._name} line {self.line + lines_below} is not JSON ({cause}). Correct it.")

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read(self) -> bool:
        held, subject = len(self._buffer) - self._at, f"{self._name} line {self.line} starts a value that"
        check_limit(held, limits.MAX_LINE_CHARS, "characters", subject)
        if more := self._text.read(max(min(held // 2, limits.MAX_LINE_CHARS + 1 - held), _READ_CHARS)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
            _check_values(self._buffer, subject)
        return bool(more)
