"""The text of each kind of document.

Metadata is left out, an HTML <title> and the names of attachments included: it often repeats the file's name,
and a file's name often gives away its label.
"""

from collections.abc import Callable
from pathlib import PurePosixPath

from sortgate.inputs import limits
from sortgate.inputs.content import Content, plain_content
from sortgate.inputs.hypertext import html_content
from sortgate.inputs.mail import mail_content
from sortgate.inputs.office import docx_content, odt_content, pptx_content
from sortgate.inputs.pdf import pdf_content
from sortgate.inputs.records import InputError, check_limit
from sortgate.inputs.rtf import rtf_content
from sortgate.inputs.signatures import UNREAD_DOCUMENTS

_MOST_NESTED = 2


def _docx_content(data: bytes, encoding: str | None, depth: int = 0) -> Content:
    def embedded(name: str, part: bytes) -> str:
        if part.startswith(b"PK") and depth < _MOST_NESTED:
            return _docx_content(part, encoding, depth + 1).text
        suffix = PurePosixPath(name).suffix.lower()
        if part.startswith(b"PK") or suffix not in (".txt", ".htm", ".html", ".xhtml", ".mht", ".rtf"):
            raise InputError("The document embeds another that cannot be read. Open it in Word, and save it.")
        return extract(part, suffix, encoding).text

    return docx_content(data, embedded)


_EXTRACTORS: dict[str, Callable[[bytes, str | None], Content]] = {
    **dict.fromkeys([".docx", ".docm", ".dotx"], _docx_content),
    **dict.fromkeys([".eml", ".mht", ".mhtml"], mail_content),
    **dict.fromkeys([".htm", ".html", ".xhtml"], html_content),
    **dict.fromkeys([".odt", ".odp"], odt_content),
    **dict.fromkeys([".pptx", ".pptm", ".ppsx"], pptx_content),
    ".pdf": pdf_content,
    ".rtf": rtf_content,
}
DOCUMENT_SUFFIXES = frozenset((*_EXTRACTORS, *UNREAD_DOCUMENTS, ".mbox"))


def extract(data: bytes, suffix: str, encoding: str | None) -> Content:
    """By its suffix, unless it starts as RTF or PDF does: mail gateways and old programs rename those."""
    suffix = ".rtf" if data.startswith(b"{\\rtf") else ".pdf" if data.startswith(b"%PDF-") else suffix
    if suffix in UNREAD_DOCUMENTS:
        raise InputError(f"The file {UNREAD_DOCUMENTS[suffix]}")
    content = _EXTRACTORS.get(suffix, plain_content)(data, encoding)
    check_limit(len(content.text), limits.MAX_TEXT_CHARS, "characters")
    return content
