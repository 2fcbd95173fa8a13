"""The names of formats that are not read, so that a refusal can say what a file is and what to do."""

import re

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
    """What the first bytes show a file to be, where its name says that it is text."""
    name = next((name for pattern, name in _BINARY.items() if re.match(pattern, head)), None)
    return name and f"is not text but {name}. Give it the suffix of its format."
