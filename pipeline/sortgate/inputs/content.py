"""What a document yields, and what its formats share: decoding, a bounded text, and what makes a scan."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from sortgate.inputs import limits
from sortgate.inputs.charsets import ENCODING_REMEDY, codec
from sortgate.inputs.records import InputError, check_limit
from sortgate.inputs.signatures import binary_format

_MOST_BYTES_PER_CHAR = 4
_SCAN_SHARE = 0.25
_STAMP_CHARS = 300
_PAGE_SQUARE_INCHES, _LOGO_SQUARE_INCHES = 97, 10


@dataclass(frozen=True)
class Content:
    text: str
    note: str = ""
    """What was not read, for the decision's detail."""


class TextBuffer:
    """Stops a parser as soon as its text is over the limit."""

    def __init__(self) -> None:
        self._text = io.StringIO(newline="")

    def __len__(self) -> int:
        return self._text.tell()

    def write(self, text: str) -> None:
        check_limit(len(self) + len(text), limits.MAX_TEXT_CHARS, "characters")
        self._text.write(text)

    def take(self) -> str:
        with self._text:
            return self._text.getvalue()


def decode(data: bytes, charset: str, declarer: str = "") -> str:
    """`declarer` is what gave the charset, such as "The mail", if the user did not."""
    if len(data) > _MOST_BYTES_PER_CHAR * limits.MAX_TEXT_CHARS:
        check_limit(len(data), limits.MAX_TEXT_CHARS, "characters")
    if fault := binary_format(data[:16]):
        raise InputError(f"The file {fault}")
    try:
        text = data.decode(codec(charset, data[:3]))
    except LookupError as error:
        raise InputError(f'{declarer} declares the charset "{charset[:40]}", which is unknown.') from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{declarer} has a byte that is not in the charset that it declares, {charset}. Correct that."
            if declarer
            else f"The text is not {charset} at line {line}. {ENCODING_REMEDY}"
        ) from error
    if "\0" in text:
        raise InputError(f"This is binary data, or text that is not {charset}. {ENCODING_REMEDY}")
    return text


def plain_content(data: bytes, encoding: str | None) -> Content:
    return Content(decode(data, encoding or "UTF-8"))


def is_scan(body_chars: int, pictured_pages: float) -> bool:
    """Whether pictures fill much of a page, with no more text on them than a stamp has."""
    return pictured_pages >= _SCAN_SHARE and body_chars < _STAMP_CHARS * pictured_pages


def check_not_scanned(body_chars: int, picture_square_inches: Sequence[float]) -> None:
    """Of a document that has no fixed pages. Logos and signatures are too small to count."""
    pages = sum(area / _PAGE_SQUARE_INCHES for area in picture_square_inches if area > _LOGO_SQUARE_INCHES)
    if (picture_square_inches and not body_chars) or is_scan(body_chars, pages):
        raise scanned("The document holds pictures, with no text or only a stamp or a footer.")


def scanned(what: str) -> InputError:
    return InputError(f"{what} Run OCR on it.", "scanned")
