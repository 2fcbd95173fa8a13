"""What all documents share (decoding, a bounded text, the test for a scan), and the text of PDF and RTF."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sortgate.inputs import limits
from sortgate.inputs.files import binary_format
from sortgate.inputs.records import ENCODING_REMEDY, InputError, check_limit, codec, require, some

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
    """Decode a document. `declarer` is what gave the charset, such as "The mail", if the user did not."""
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
    """Say whether pictures fill much of a page, with no more text on them than a stamp has."""
    return pictured_pages >= _SCAN_SHARE and body_chars < _STAMP_CHARS * pictured_pages


def check_not_scanned(body_chars: int, picture_square_inches: Sequence[float]) -> None:
    """Refuse a scan in a format that has no fixed pages. Logos and signatures are too small to count."""
    pages = sum(area / _PAGE_SQUARE_INCHES for area in picture_square_inches if area > _LOGO_SQUARE_INCHES)
    if (picture_square_inches and not body_chars) or is_scan(body_chars, pages):
        raise scanned("The document holds pictures, with no text or only a stamp or a footer.")


def scanned(what: str) -> InputError:
    return InputError(f"{what} Run OCR on it.", "scanned")


_MARGIN = 0.1
"""The share of a page's height, at its top and at its foot, where headers and footers stand."""
_INVISIBLE = 3
_IDENTITY = (1.0, 0.0, 0.0, 1.0, 0.0, 0.0)
_MOST_FONT_BYTES = 30_000_000


def pdf_content(data: bytes, encoding: str | None = None) -> Content:
    pypdf = require("pypdf", "PDF")
    filters = ("zlib", "lzw", "run_length", "array_based_stream")
    try:
        with pypdf.apply_configuration(**{f"{f}_maximum_output_length": _MOST_FONT_BYTES for f in filters}):
            return _pdf_text(pypdf.PdfReader(io.BytesIO(data)))
    except pypdf.errors.LimitReachedError as error:
        raise InputError(f"The PDF is too large to read ({error}). Split it.", "oversized") from error


def _pdf_text(pdf: Any) -> Content:
    if pdf.is_encrypted and not pdf.decrypt(""):  # One that only restricts printing opens with no password.
        raise InputError("The PDF needs a password. Save a copy without one.", "encrypted")
    _check_pdf_size(pdf)
    text, scans, any_text = TextBuffer(), [], False
    for number, page in enumerate(pdf.pages, start=1):
        meter = _PageMeter(page)
        words = page.extract_text(
            visitor_operand_before=meter.before, visitor_operand_after=meter.after, visitor_text=meter.text
        ).strip()
        if (meter.pictures and not words) or is_scan(meter.body_chars, min(meter.pictured_share, 1)):
            scans.append(str(number))
        any_text |= bool(words)
        if number > 1:
            text.write("\n")
        # A broken font map can yield half of a surrogate pair, which no tokenizer accepts.
        text.write(words.encode(errors="replace").decode())
    if not any_text or len(scans) > len(pdf.pages) / 2:
        raise scanned("Most of the PDF's pages are pictures, with no text or only a stamp or a footer.")
    return Content(text.take(), f"Scanned pages were not read: {some(scans)}." if scans else "")


def _check_pdf_size(pdf: Any) -> None:
    """Check the sizes of a PDF's streams before parsing them, which takes a hundred times their memory."""
    objects = sum(map(len, pdf.xref.values())) + len(pdf.xref_objStm)
    check_limit(objects, limits.MAX_PDF_OBJECTS, "objects", "The PDF")
    total = 0

    def count(streams: list[Any]) -> None:
        nonlocal total
        size = 0
        for stream in streams:
            size += len(stream.get_data()) if hasattr(stream, "get_data") else 0
            check_limit(size, limits.MAX_PDF_STREAM_BYTES, "bytes of drawing", "A page of the PDF")
        total += size
        check_limit(total, limits.MAX_PDF_UNPACKED_BYTES, "bytes of drawing", "The PDF")

    for number in {number for number, _ in pdf.xref_objStm.values()}:
        count([pdf.get_object(number)])
    check_limit(len(pdf.pages), limits.MAX_PDF_PAGES, "pages", "The PDF")
    seen: set[int] = set()
    for page in pdf.pages:
        contents = _get(page, "/Contents")
        parts = [part.get_object() for part in contents] if isinstance(contents, list) else [contents]
        count([*parts, *_forms(page, seen)])


def _get(holder: Any, *path: str) -> Any:
    """Follow keys through nested dictionaries, and return None if one is missing."""
    for key in path:
        holder = holder[key] if isinstance(holder, dict) and key in holder else None
    return holder


def _forms(holder: Any, seen: set[int]) -> Iterator[Any]:
    objects = _get(holder, "/Resources", "/XObject")
    for form in (objects[name] for name in objects) if isinstance(objects, dict) else ():
        if _get(form, "/Subtype") == "/Form" and id(form) not in seen:
            seen.add(id(form))
            yield form
            yield from _forms(form, seen)


def _compose(inner: Any, outer: Any) -> tuple[float, ...]:
    a, b, c, d, e, f = map(float, inner)
    g, h, i, j, k, m = outer
    return a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j, e * g + f * i + k, e * h + f * j + m


class _PageMeter:
    """Follows pypdf over a page, to measure its pictures and the text between its margins."""

    def __init__(self, page: Any) -> None:
        box = page.cropbox
        self._area = abs(float(box.width * box.height)) or 1.0
        self._axis = 4 if page.rotation % 180 else 5
        ends = sorted(map(float, (box.left, box.right) if self._axis == 4 else (box.bottom, box.top)))
        margin = _MARGIN * (ends[1] - ends[0])
        self._body = (ends[0] + margin, ends[1] - margin)
        self._drawing: list[tuple[Any, tuple[float, ...]]] = [(page, _IDENTITY)]
        self._recognised = False
        self.pictures, self._pictured, self.body_chars = 0, 0.0, 0

    @property
    def pictured_share(self) -> float:
        """Return the share of the page that pictures cover, or 0 if OCR has laid invisible text over them."""
        return 0.0 if self._recognised else self._pictured / self._area

    def before(self, operator: bytes, operands: Any, matrix: Any, text_matrix: Any) -> None:
        if operator == b"Tr":
            self._recognised |= list(operands) == [_INVISIBLE]
        elif operator in (b"Do", b"INLINE IMAGE"):
            holder, outer = self._drawing[-1]
            placed = _compose(matrix, outer)
            drawn = _get(holder, "/Resources", "/XObject", *operands[:1]) if operator == b"Do" else None
            if operator != b"Do" or _get(drawn, "/Subtype") == "/Image":
                self.pictures += 1
                self._pictured += abs(placed[0] * placed[3] - placed[1] * placed[2])
            if operator == b"Do":  # pypdf starts a form from the origin.
                self._drawing.append((drawn, _compose(_get(drawn, "/Matrix") or _IDENTITY, placed)))

    def after(self, operator: bytes, operands: Any, matrix: Any, text_matrix: Any) -> None:
        if operator == b"Do":
            self._drawing.pop()

    def text(self, text: str, matrix: Any, text_matrix: Any, font: Any, size: Any) -> None:
        if text := text.strip():
            place = _compose(text_matrix, _compose(matrix, self._drawing[-1][1]))[self._axis]
            if self._body[0] < place < self._body[1]:
                self.body_chars += len(text)


_MOST_PICTURES, _PICTURE_CHARS = 5000, 3000


def rtf_content(data: bytes, encoding: str | None) -> Content:
    striprtf = require("striprtf.striprtf", "RTF")
    check_limit(len(data), limits.MAX_RTF_BYTES, "bytes")
    check_limit(data.count(b"{"), limits.MAX_RTF_GROUPS, "groups")
    if not data.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{\\rtf"):
        raise InputError("The file is not RTF. Give it the suffix of its format.")
    page = re.search(rb"\\ansicpg(\d+)", data[:1000])
    markup = data.decode(f"cp{int(page[1]) or 1252}" if page else "cp1252", "replace")
    # striprtf would add each link's hidden address to the text, by a search that takes cubic time.
    text = striprtf.rtf_to_text(markup.replace("\\fldinst{", "\\fldinst {"))
    check_not_scanned(len(text.strip()), [_square_inches(picture) for picture in _pictures(markup)])
    # RTF spells an emoji as the two halves of a surrogate pair.
    return Content(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip())


def _pictures(markup: str) -> Iterator[str]:
    """Yield the start of each picture. Word stores a picture twice, the second time for older readers."""
    starts = re.finditer(r"(?<!\\nonshppict\{)\\pict\b", markup)
    return (markup[found.end() : found.end() + _PICTURE_CHARS] for found in islice(starts, _MOST_PICTURES))


def _square_inches(picture: str) -> float:
    def value(word: str, default: int) -> int:
        return int(found[1]) if (found := re.search(rf"\\{word}(\d{{1,9}})", picture)) else default

    twips = value("picwgoal", 0) * value("pichgoal", 0)
    return twips / 1440**2 * value("picscalex", 100) * value("picscaley", 100) / 100**2
