"""The text layer of a PDF, unless its pages are scans."""

import io
from collections.abc import Iterator
from typing import Any

from sortgate.inputs import limits
from sortgate.inputs.content import Content, TextBuffer, is_scan, scanned
from sortgate.inputs.records import InputError, check_limit, require, some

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
            return _read(pypdf.PdfReader(io.BytesIO(data)))
    except pypdf.errors.LimitReachedError as error:
        raise InputError(f"The PDF is too large to read ({error}). Split it.", "oversized") from error


def _read(pdf: Any) -> Content:
    if pdf.is_encrypted and not pdf.decrypt(""):  # One that only restricts printing opens with no password.
        raise InputError("The PDF needs a password. Save a copy without one.", "encrypted")
    _check_size(pdf)
    text, scans, any_text = TextBuffer(), [], False
    for number, page in enumerate(pdf.pages, start=1):
        marks = _Marks(page)
        words = page.extract_text(
            visitor_operand_before=marks.before, visitor_operand_after=marks.after, visitor_text=marks.text
        ).strip()
        if (marks.pictures and not words) or is_scan(marks.body_chars, min(marks.pictured_share, 1)):
            scans.append(str(number))
        any_text |= bool(words)
        # A broken font map can yield half of a surrogate pair, which no tokenizer accepts.
        text.write("\n" * (number > 1) + words.encode(errors="replace").decode())
    if not any_text or len(scans) > len(pdf.pages) / 2:
        raise scanned("Most of the PDF's pages are pictures, with no text or only a stamp or a footer.")
    return Content(text.take(), f"Scanned pages were not read: {some(scans)}." if scans else "")


def _check_size(pdf: Any) -> None:
    """Unpacking is quick, and parsing is slow and takes a hundred times the memory."""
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
    """None where a dictionary lacks the key, or is no dictionary."""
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


class _Marks:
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
        """OCR lays invisible text over the picture, and that text is then the page's."""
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
            self.body_chars += len(text) * (self._body[0] < place < self._body[1])
