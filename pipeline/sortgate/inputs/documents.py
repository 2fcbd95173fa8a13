"""One record for each file, or each mail in an mbox. Bad content is a `problem`, never an exception."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.content import Content
from sortgate.inputs.extract import DOCUMENT_SUFFIXES, extract
from sortgate.inputs.formats import looks_tabular
from sortgate.inputs.mail import MBOX_START, split_mbox
from sortgate.inputs.records import InputError, Record, check_limit, reading

_TABULAR = "It looks like a table, and was read as one text. For one decision a row, name its text column."
_MAILS = "It holds several mails, and was read as one text. For one decision each, give it the suffix .mbox."

Extractor = Callable[[bytes], str]


def _text(suffix: str, data: bytes) -> str:
    return extract(data, suffix, None).text


_BUILT_IN = {suffix: partial(_text, suffix) for suffix in (".docx", ".eml", ".htm", ".html", ".pdf")}
EXTRACTORS: dict[str, Extractor] = dict(_BUILT_IN)
"""Add a suffix here, or replace one, to read it your own way."""


def read_documents(path: Path, id: str, encoding: str | None) -> Iterator[Record]:
    record = Record(id=id, where=str(path), filename=path.name, is_document=True)
    try:
        with reading("The file"):
            if not path.is_file():  # Opening a named pipe would wait for ever.
                raise InputError("This is a broken link, a folder that cannot be listed, or a special file.")
            if is_mbox(path):
                yield from _mails(path, record, encoding)
                return
            check_limit(path.stat().st_size, limits.MAX_DOCUMENT_BYTES, "bytes")
            record = _filled(record, path.read_bytes(), path.suffix.lower(), encoding)
    except InputError as error:
        record = replace(record, problem=replace(error.problem, fails_run=path.is_dir() or is_mbox(path)))
    yield record


def read_text_stream(stream: BinaryIO, name: str, encoding: str | None) -> Record:
    return _filled(
        Record(id="1", where=name, is_document=True), stream.read(limits.MAX_DOCUMENT_BYTES + 1), "", encoding
    )


def is_mbox(path: Path) -> bool:
    """Thunderbird's and Apple Mail's have no suffix."""
    if path.suffix:
        return path.suffix.lower() == ".mbox"
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return bool(MBOX_START.match(stream.read(300)))
    return False


def _mails(path: Path, record: Record, encoding: str | None) -> Iterator[Record]:
    number = 0
    with path.open("rb") as stream:
        for number, data in enumerate(split_mbox(stream), start=1):
            mail = replace(record, id=f"{record.id}:{number}", where=f"{path} mail {number}")
            yield _filled(mail, data, ".eml", encoding)
    if not number:
        yield record


def _filled(record: Record, data: bytes, suffix: str, encoding: str | None) -> Record:
    try:
        with reading("The file"):
            check_limit(len(data), limits.MAX_DOCUMENT_BYTES, "bytes")
            content = _content(data, suffix, encoding)
    except InputError as error:
        return replace(record, problem=error.problem)
    return replace(record, text=content.text, note=content.note, doubt=_doubt(data, suffix, content.text))


def _content(data: bytes, suffix: str, encoding: str | None) -> Content:
    if not (own := EXTRACTORS.get(suffix)) or own is _BUILT_IN.get(suffix):
        return extract(data, suffix, encoding)
    check_limit(len(text := own(data)), limits.MAX_TEXT_CHARS, "characters")
    return Content(text)


def _doubt(data: bytes, suffix: str, text: str) -> str:
    if MBOX_START.match(data[:300]) and len(list(islice(split_mbox(io.BytesIO(data)), 2))) > 1:
        return _MAILS
    unmarked = suffix not in DOCUMENT_SUFFIXES or data.startswith(text[:10].encode(errors="replace"))
    return _TABULAR if unmarked and looks_tabular(text) else ""
