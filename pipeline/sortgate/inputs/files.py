"""From a file to its bytes and lines: formats that are refused by name, archives, and decoding."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TextIO, TypeVar

from sortgate.inputs import limits
from sortgate.inputs.records import (
    BAD_BYTE,
    ENCODING_REMEDY,
    MARK_BAD_BYTES,
    InputError,
    Problem,
    check_limit,
    codec,
    some,
)

COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
"""The container of Office's older formats, in which it also wraps a file that has a password."""
ZIP = b"PK\x03\x04"

_UNPACK = "Unpack it, and give the folder."


def _by_suffix(formats: dict[str, tuple[str, str]]) -> dict[str, str]:
    return {
        f".{suffix}": f"is {name}, which sortgate does not read. {remedy}"
        for suffixes, (name, remedy) in formats.items()
        for suffix in suffixes.split()
    }


UNREAD_DOCUMENTS = _by_suffix(
    {
        "msg oft": ("an Outlook message (.msg)", "Save it as .eml."),
        "emlx": ("an Apple Mail message (.emlx)", "Save it as .eml."),
        "fodt": ("a flat OpenDocument text (.fodt)", "Save it as .odt."),
        "doc dot": ("a Word 97-2003 document (.doc)", "Save it as .docx."),
        "ppt pps": ("a PowerPoint 97-2003 presentation (.ppt)", "Save it as .pptx."),
        "pages key": ("an Apple Pages or Keynote document", "Export it as PDF."),
        "epub": ("an EPUB book", "Convert it to PDF or text."),
        "xps oxps": ("an XPS document", "Print it to PDF."),
        "wpd": ("a WordPerfect document", "Save it as .docx."),
        "one": ("a OneNote section", "Export it as PDF."),
        "png jpg jpeg gif bmp tif tiff webp heic": ("a picture", "Run OCR on it."),
    }
)
UNREAD_TABLES = _by_suffix(
    {
        "ods": ("an OpenDocument spreadsheet (.ods)", "Save it as .xlsx."),
        "xlsb": ("a binary Excel workbook (.xlsb)", "Save it as .xlsx."),
        "numbers": ("an Apple Numbers spreadsheet", "Export it as .xlsx."),
        "arrow feather": ("an Arrow (Feather) table", "Save it as .parquet."),
        "avro orc": ("an Avro or ORC table", "Save it as .parquet."),
        "pkl pickle": ("a Python pickle", "Save it as .parquet or .jsonl."),
        "sqlite sqlite3 mdb accdb": ("a database", "Export its table as CSV."),
        "spacy": ("a spaCy DocBin", "Export it as JSON Lines, with text and spans."),
        "pst ost olm": ("an Outlook mailbox", "Export it as .mbox, or as .eml files."),
        "zst zstd": ("compressed with Zstandard", "Decompress it, or use gzip."),
        "lz4 br snappy": ("compressed with LZ4, Brotli or Snappy", "Decompress it, or use gzip."),
        "tar tgz": ("a tar archive", _UNPACK),
        "7z": ("a 7-Zip archive", _UNPACK),
        "rar": ("a RAR archive", _UNPACK),
    }
)
_BINARY = {
    rb"PK\x03\x04": "a zip archive, or an Office file such as .docx or .xlsx",
    re.escape(COMPOUND_FILE): "an older Office file (.doc, .xls, .ppt or Outlook .msg)",
    rb"%PDF-": "a PDF",
    rb"PAR1\x15": "a Parquet file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\x1f\x8b": "a gzip file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": "a picture",
}


def binary_format(head: bytes) -> str | None:
    """Describe a file that should be text, if its first bytes show that it is not."""
    name = next((name for pattern, name in _BINARY.items() if re.match(pattern, head)), None)
    return name and f"is not text but {name}. Give it the suffix of its format."


CHUNK_BYTES = 1 << 20
_DECOMPRESSORS: dict[str, tuple[bytes, Callable[[BinaryIO], Any]]] = {
    ".gz": (b"\x1f\x8b", gzip.open),
    ".gzip": (b"\x1f\x8b", gzip.open),
    ".bz2": (b"BZh", bz2.open),
    ".xz": (b"\xfd7zXZ", lzma.open),
}
PACKED_SUFFIXES = (*_DECOMPRESSORS, ".zip")
_DIRECTORY_ENTRY = b"PK\x01\x02"


def chunks(stream: Any) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK_BYTES), b"")


def open_zip(stream: BinaryIO, name: str) -> zipfile.ZipFile:
    """Open a zip archive or an Office file. zipfile never unpacks more of a member than it declares."""
    if stream.read(len(COMPOUND_FILE)) == COMPOUND_FILE:
        raise InputError(
            f"{name} has a password, or is a renamed .doc or .xls file. Save it again with no password.",
            "encrypted",
        )
    members = sum(chunk.count(_DIRECTORY_ENTRY) for chunk in chunks(stream))  # zipfile would hold them all.
    check_limit(members, limits.MAX_ZIP_MEMBERS, "parts", name)
    archive = zipfile.ZipFile(stream)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{name} has a password. Save it again with none.", "encrypted")
    return archive


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[BinaryIO, str]]:
    """Open a file, or the one file that it packs, and yield the stream with its suffix."""
    suffix = path.suffix.lower()
    with path.open("rb") as stream:
        inner: Any = stream
        if suffix == ".zip":
            archive = open_zip(stream, str(path))
            names = [name for name in archive.namelist() if not _is_clutter(name)]
            if len(names) != 1:
                raise InputError(
                    f"{path} is a zip archive of {len(names):,} files ({some(names) or 'none'}), and not of "
                    "one table. Unpack it, and give the folder or one file."
                )
            inner, suffix = archive.open(names[0]), PurePosixPath(names[0]).suffix.lower()
        elif suffix in _DECOMPRESSORS:
            signature, decompress = _DECOMPRESSORS[suffix]
            suffix = Path(path.stem).suffix.lower()
            if stream.peek(len(signature)).startswith(signature):  # A browser may have unpacked it.
                inner = decompress(stream)
        with inner:
            yield inner, suffix


def _is_clutter(name: str) -> bool:
    return name.endswith(("/", ".DS_Store")) or name.startswith("__MACOSX/")


T = TypeVar("T")


@contextmanager
def open_text(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[TextIO]:
    """Decode a stream, keeping its line endings and marking its bad bytes. The stream stays open."""
    if hasattr(stream, "peek"):
        head = stream.peek(16)
    else:
        head = stream.read(16)
        stream.seek(-len(head), io.SEEK_CUR)
    if fault := binary_format(head):
        raise InputError(f"{name} {fault}")
    text = io.TextIOWrapper(stream, codec(encoding or "utf-8", head), MARK_BAD_BYTES, newline="")
    try:
        yield text
    finally:
        if not stream.closed:
            text.detach()


def read_lines(stream: BinaryIO, name: str, encoding: str | None, first_line: int = 1) -> Iterator[str]:
    with open_text(stream, name, encoding) as text:
        lines = iter(lambda: text.readline(limits.MAX_LINE_CHARS + 1), "")
        for number, line in enumerate(lines, start=first_line):
            if number == 1 and line.count("\0") > len(line) / 4:  # As in UTF-16 with no byte-order mark.
                raise InputError(f"{name} is not {encoding or 'UTF-8'} text. {ENCODING_REMEDY}")
            if len(line) > limits.MAX_LINE_CHARS:
                raise InputError(
                    f"{name} has a line of more than {limits.MAX_LINE_CHARS:,} characters (line {number}). "
                    "Write one row per line.",
                    "oversized",
                )
            yield line


def undecoded(text: str, line: int, encoding: str | None) -> Problem | None:
    """Return a problem if the text had a bad byte. It fails the run, as other rows may be misread too."""
    if BAD_BYTE not in text:
        return None
    line += text.count("\n", 0, text.index(BAD_BYTE))
    detail = f"The table is not {encoding or 'UTF-8'} text at line {line}. {ENCODING_REMEDY}"
    return Problem("unreadable", detail, fails_run=True)


def take(items: Iterable[T], most: int, chars: Callable[[T], int]) -> Iterator[T]:
    """Yield the first items, and fewer of them if they are long. No other item is consumed."""
    total = 0
    for count, item in enumerate(islice(items, most), start=1):
        yield item
        total += chars(item)
        if total > limits.HEAD_CHARS and count > 1:
            return
