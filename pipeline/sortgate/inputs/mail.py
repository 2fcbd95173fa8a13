"""A mail's subject and body. Its attachments are named in a note, and never in its text."""

import email.feedparser
import email.header
import email.policy
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.message import Message
from itertools import chain, count, pairwise
from typing import Any, BinaryIO

from sortgate.errors import SortgateError
from sortgate.inputs import limits
from sortgate.inputs.documents import Content, TextBuffer, decode, plain_content
from sortgate.inputs.files import CHUNK_BYTES, binary_format
from sortgate.inputs.hypertext import html_content, visible_text
from sortgate.inputs.records import ENCODING_REMEDY, InputError, check_limit, codec, some

MBOX_START = re.compile(rb"From \S+ .*\d:\d\d.*\d{4}")
_UNDATED_START = re.compile(rb"From (-|\S+@.*|MAILER-DAEMON.*)?\s*")
_HEADER = re.compile(rb"[\w-]{1,100}:")
_ASCII = ("us-ascii", "ascii", "ansi_x3.4-1968")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_ENCODED_WORDS = re.compile(r"(=\?[^?\s]+\?[bq]\?[^?]*\?=(\s+(?==\?))?)+", re.IGNORECASE)
_SAME_WORDS = 0.7
_STUB_WORDS = 60


class _RawHeaders(email.policy.Compat32):
    """Leaves headers undecoded. The default policy is slow, and does not name charsets as the web does."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        if name.lower().startswith(("subject", "content-")):
            check_limit(len(value), limits.MAX_MAIL_HEADER_CHARS, "characters", "A header of the mail")
        return name, value

    def header_fetch_parse(self, name: str, value: str) -> str:
        unfolded = re.sub(r"[\r\n]", "", value)
        return unfolded.encode("utf-8", "surrogateescape").decode(errors="replace")


def mail_content(data: bytes, encoding: str | None = None) -> Content:
    """Return a mail's subject and body. `encoding` is for a part that declares no charset."""
    mail = _Mail(encoding)
    text = TextBuffer()
    for number, piece in enumerate(mail.texts(_parse(data))):
        if number:
            text.write("\n")
        text.write(piece.replace("\r\n", "\n"))
    names = f"Attachments were not read: {some(mail.attachments, most=50)}." if mail.attachments else ""
    return Content(text.take(), f"{names} {mail.remark}".strip())


def split_mbox(stream: BinaryIO) -> Iterator[bytes]:
    """Yield each mail, cut short if it is over the limit. `mailbox.mbox` would hold a mail of any size."""
    mail, starts_line, started = bytearray(), True, False
    for line, below in pairwise(chain(iter(lambda: stream.readline(CHUNK_BYTES), b""), [b""])):
        if starts_line and _starts_mail(line[:300].removeprefix(b"\xef\xbb\xbf"), below):
            if started or mail.strip():
                yield bytes(mail)
            mail, started = bytearray(), True
        elif len(mail) <= limits.MAX_MAIL_BYTES:
            mail += line[1:] if starts_line and re.match(rb">+From ", line) else line
        starts_line = line.endswith(b"\n")
    if started or mail.strip():
        yield bytes(mail)


def _starts_mail(line: bytes, below: bytes) -> bool:
    """Tell a mail's first line, which may lack its date, from a line of a body that starts with "From"."""
    return bool(MBOX_START.match(line) or (_UNDATED_START.fullmatch(line) and _HEADER.match(below)))


def _parse(data: bytes) -> Message:
    check_limit(len(data), limits.MAX_MAIL_BYTES, "bytes", "The mail")
    lines = data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
    check_limit(lines, limits.MAX_MAIL_LINES, "lines", "The mail")
    if fault := binary_format(data[:16]):
        raise InputError(f"The file {fault}")
    if b"\0" in data[:100]:
        raise InputError("The mail is binary data, or was saved as UTF-16. Save it again as .eml.")
    parts = count(1)

    def part(policy: Any = None) -> Message:
        check_limit(next(parts) - 1, limits.MAX_MAIL_PARTS, "parts", "The mail")
        return Message(policy)

    parser = email.feedparser.BytesFeedParser(part, policy=_RawHeaders())
    data = data.removeprefix(b"\xef\xbb\xbf")
    for start in range(0, len(data), CHUNK_BYTES):
        parser.feed(data[start : start + CHUNK_BYTES])
    return parser.close()


class _Mail:
    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self.attachments: list[str] = []
        self.remark = ""

    def texts(self, part: Any) -> Iterator[str]:
        kind = part.get_content_type()
        if kind in _ENCRYPTED:
            raise InputError("The message is encrypted, or wrapped in an S/MIME envelope.", "encrypted")
        if part["subject"]:
            yield _header_text(part["subject"])
        if kind.startswith("multipart/") and not part.is_multipart():
            raise InputError("The mail's parts cannot be found: it lacks the boundary that it declares.")
        if kind == "multipart/alternative":
            yield self._alternative(part.get_payload())
        elif part.is_multipart():
            for child in part.get_payload():
                if child.get_content_disposition() == "attachment":
                    self.attachments.append(_name(child))
                else:
                    yield from self.texts(child)
        elif kind in ("text/plain", "text/html"):
            yield self._body(part.get_payload(decode=True), part.get_content_charset(), kind == "text/html")
        else:
            self.attachments.append(_name(part))

    def _body(self, data: bytes, charset: str | None, is_html: bool) -> str:
        """Decode a part. ASCII is every mail's default, so declaring it counts as declaring nothing."""
        if charset and charset not in _ASCII:
            text = decode(data, charset, "The mail")
            return visible_text(text) if is_html else text
        try:
            return (html_content if is_html else plain_content)(data, self._encoding).text
        except InputError as error:
            if ENCODING_REMEDY not in str(error):
                raise
            raise InputError(
                f"The mail declares {f'the charset {charset}' if charset else 'no charset'}, and its text is "
                f"not {self._encoding or 'UTF-8'}. {ENCODING_REMEDY}"
            ) from error

    def _alternative(self, options: list[Message]) -> str:
        """Return the first form, which is the plain one, unless a later one says more."""
        chosen = ""
        for option in options:
            try:
                text = "\n".join(self.texts(option))
            except SortgateError as error:
                if not (chosen.strip() and isinstance(error.__cause__, ImportError)):
                    raise
                self.remark = f"Only the plain text was read. {error}"
                continue
            plain, rich = _words(chosen), _words(text)
            if not chosen.strip() or len(rich & plain) < _SAME_WORDS * len(rich):
                # The later form may be the stub, as where it is one picture and a footer.
                chosen = f"{chosen}\n{text}" if len(plain) > max(_STUB_WORDS, 3 * len(rich)) else text
        return chosen


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"https?://\S+", "", text[: limits.HEAD_CHARS]).casefold()))


def _name(part: Any) -> str:
    name = part.get_filename()
    if not name and part.get_content_type() == "message/rfc822" and part.is_multipart():
        name = part.get_payload(0)["subject"]
    return _header_text(name)[:200] if name else f"one of type {part.get_content_type()[:100]}"


def _header_text(value: str) -> str:
    def decoded(words: re.Match[str]) -> str:
        # A mail client shows words that it cannot decode as they are.
        with suppress(LookupError, ValueError, HeaderParseError):
            return "".join(
                data.decode(codec((charset or "utf-8").partition("*")[0]), "replace")
                for data, charset in email.header.decode_header(words[0])
            )
        return words[0]

    return _ENCODED_WORDS.sub(decoded, value).strip()
