"""The text of each kind of document.

Metadata is left out, an HTML <title> and the names of attachments included: it often repeats the file's name,
and a file's name often gives away its label.
"""

import email
import email.policy
import io
import re
from collections.abc import Iterator
from typing import Any

from sortgate.inputs import limits
from sortgate.inputs.office import check_package
from sortgate.inputs.records import InputError, require

HTML_BLOCK = re.compile(
    "address|article|aside|blockquote|br|button|caption|dd|div|dt|figcaption|footer|h[1-6]|header|hr|legend"
    "|li|main|nav|option|p|pre|section|summary|td|th"
)
HTML_HIDDEN = ("script", "style", "template", "title")
DOCX_MARGINS = ("/header", "/footer", "/footnotes", "/endnotes")
ENCRYPTED_EMAIL = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")


def plain_text(data: bytes, encoding: str = "utf-8-sig") -> str:
    text = data.decode(encoding)
    if "\0" in text:
        raise InputError("This is binary data, or text that is not UTF-8.")
    return text


def html_text(data: bytes) -> str:
    declared = require("bs4.dammit", "HTML").EncodingDetector.find_declared_encoding(data, is_html=True)
    return _visible_text(plain_text(data, declared or "utf-8").removeprefix("\ufeff"))


def _visible_text(html: str) -> str:
    # A parser target builds no tree, so thousands of unclosed tags cost nothing and cut nothing off.
    parser = require("lxml.etree", "HTML").HTMLParser(target=_VisibleText(), huge_tree=True)
    parser.feed(html)
    return parser.close()


class _VisibleText:
    """Collects an lxml parser's events into one line per block."""

    def __init__(self) -> None:
        self.text = io.StringIO()
        self.hidden_depth = 0

    def start(self, tag: str, attributes: object) -> None:
        self.hidden_depth += tag in HTML_HIDDEN
        self.text.write("\n" if HTML_BLOCK.fullmatch(tag) else "")

    def end(self, tag: str) -> None:
        self.hidden_depth -= tag in HTML_HIDDEN
        self.text.write("\n" if HTML_BLOCK.fullmatch(tag) else "")

    def data(self, text: str) -> None:
        self.text.write("" if self.hidden_depth else text)

    def close(self) -> str:
        lines = (" ".join(line.split()) for line in self.text.getvalue().splitlines())
        return "\n".join(filter(None, lines))


def email_text(data: bytes) -> str:
    """The subject, then the body. Attachments are not read."""
    message = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default)
    return "\n".join(_email_parts(message)).replace("\r\n", "\n")


def _email_parts(part: Any) -> Iterator[str]:
    kind = part.get_content_type()
    if kind in ENCRYPTED_EMAIL:
        raise InputError("The message is encrypted, or wrapped in an S/MIME envelope.", "encrypted")
    if part["subject"]:
        yield str(part["subject"])
    if kind == "multipart/alternative":  # The same content twice: take the plain one unless it is blank.
        texts = ("\n".join(_email_parts(option)) for option in part.iter_parts())
        yield next(filter(str.strip, texts), "")
    elif part.is_multipart():
        for child in part.get_payload():
            if not child.is_attachment():
                yield from _email_parts(child)
    elif kind in ("text/plain", "text/html"):
        text = plain_text(part.get_payload(decode=True), part.get_content_charset("utf-8"))
        yield _visible_text(text) if kind == "text/html" else text


def docx_text(data: bytes) -> str:
    """The body, then headers, footers and notes, with tracked changes accepted."""
    docx, stream = require("docx", "docx"), io.BytesIO(data)
    check_package(stream, "The file", limits.MAX_DOCX_UNPACKED_BYTES)
    document = docx.Document(stream)
    links = document.part.rels.values()
    margins = [docx.oxml.parse_xml(k.target_part.blob) for k in links if k.reltype.endswith(DOCX_MARGINS)]
    text = "".join(piece for root in (document.element, *margins) for piece in _docx_pieces(root)).strip()
    if not text and any(link.reltype.endswith("/image") for link in links):
        raise InputError("The document holds pictures and no text. Run OCR on it.", "scanned")
    return text


def _docx_pieces(root: Any) -> Iterator[str]:
    # `Document.paragraphs` misses tables, text boxes, content controls and tracked insertions.
    for element in root.iter("{*}p", "{*}r"):
        # Word stores a text box twice, the second time as a fallback, and moved text at both of its places.
        if next(element.iterancestors("{*}Fallback", "{*}moveFrom", "{*}del"), None) is None:
            yield "\n" if element.tag.endswith("}p") else element.text or ""


def pdf_text(data: bytes) -> str:
    pdf = require("pypdf", "PDF").PdfReader(io.BytesIO(data))
    if pdf.is_encrypted and not pdf.decrypt(""):  # One that only restricts printing opens with no password.
        raise InputError("The PDF needs a password. Save a copy without one.", "encrypted")
    if len(pdf.pages) > limits.MAX_PDF_PAGES:
        raise InputError(f"The PDF has more than {limits.MAX_PDF_PAGES:,} pages.", "oversized")
    texts = [page.extract_text().strip() for page in pdf.pages]
    scans = sum(not text and len(page.images) > 0 for text, page in zip(texts, pdf.pages, strict=True))
    if not any(texts) or scans > len(texts) / 2:
        raise InputError("Most of the PDF's pages have no text layer. Run OCR on it.", "scanned")
    # A broken font map can yield half of a surrogate pair, which no tokenizer accepts.
    return "\n".join(texts).encode(errors="replace").decode()
