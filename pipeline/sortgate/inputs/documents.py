"""One file, one record. Bad content is a `problem`, never an exception."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from sortgate.inputs import extract, limits
from sortgate.inputs.records import InputError, Record, reading

Extractor = Callable[[bytes], str]
EXTRACTORS: dict[str, Extractor] = {
    ".docx": extract.docx_text,
    ".eml": extract.email_text,
    ".htm": extract.html_text,
    ".html": extract.html_text,
    ".pdf": extract.pdf_text,
}


def read_document(path: Path, id: str) -> Record:
    try:
        with reading("The file"):
            if not path.is_file():  # Opening a named pipe would wait for ever.
                raise InputError("This is a broken link, a folder that cannot be listed, or a special file.")
            _check_size(path.stat().st_size)
            text = _text(path.read_bytes(), EXTRACTORS.get(path.suffix.lower(), extract.plain_text))
    except InputError as error:
        return Record(id=id, where=str(path), filename=path.name, problem=error.problem)
    return Record(id=id, where=str(path), filename=path.name, text=text)


def read_text_stream(stream: BinaryIO, name: str) -> Record:
    try:
        with reading("The input"):
            data = stream.read(limits.MAX_DOCUMENT_BYTES + 1)
            _check_size(len(data))
            return Record(id="1", where=name, text=_text(data, extract.plain_text))
    except InputError as error:
        return Record(id="1", where=name, problem=error.problem)


def _check_size(size_bytes: int) -> None:
    if size_bytes > limits.MAX_DOCUMENT_BYTES:
        raise InputError(f"The document has more than {limits.MAX_DOCUMENT_BYTES:,} bytes.", "oversized")


def _text(data: bytes, extractor: Extractor) -> str:
    text = extractor(data)
    if len(text) > limits.MAX_TEXT_CHARS:
        raise InputError(f"The document has more than {limits.MAX_TEXT_CHARS:,} characters.", "oversized")
    return text
