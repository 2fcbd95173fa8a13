"""Word, PowerPoint and OpenDocument text. Their XML is streamed: as a tree, it takes 30 times its size.

Elements are known by their local names, which the strict and the transitional forms of OOXML share.
"""

import io
import math
import posixpath
import re
from array import array
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from sortgate.inputs import limits
from sortgate.inputs.documents import Content, TextBuffer, check_not_scanned
from sortgate.inputs.files import chunks, open_zip
from sortgate.inputs.records import InputError, check_limit, require

Embedded = Callable[[str, bytes], str]
"""Takes the name and the bytes of a document inside another, and returns its text."""

_MARGINS = ("header", "footer", "footnotes", "endnotes")
_PER_INCH = {"": 914_400, "in": 1, "cm": 2.54, "mm": 25.4, "pt": 72, "pc": 6, "px": 96}
_LENGTH = re.compile(rf"\s*(\d+\.?\d*)({'|'.join(_PER_INCH)})\s*")
_MOST_LINKS = 200_000
_OFF = ("0", "false", "off")


class _Package:
    def __init__(self, data: bytes) -> None:
        self._etree = require("lxml.etree", "Office files")
        self._zip = open_zip(io.BytesIO(data), "The file")
        self._names = {name.lower(): name for name in self._zip.namelist()}
        self._unpacked = 0

    def has(self, part: str) -> bool:
        return part.lower() in self._names

    def _open(self, part: str) -> Any:
        if not self.has(part):
            raise InputError(
                f"The file lacks its part {part[:100]}. Check that its suffix matches its format."
            )
        member = self._zip.getinfo(self._names[part.lower()])
        self._unpacked += member.file_size
        check_limit(self._unpacked, limits.MAX_DOCX_UNPACKED_BYTES, "bytes of markup")
        return self._zip.open(member)

    def read(self, part: str) -> bytes:
        with self._open(part) as stream:
            return stream.read()

    def parse(self, part: str, target: "_Target") -> None:
        parser = self._etree.XMLParser(target=target, resolve_entities=False)
        with self._open(part) as stream:
            for chunk in chunks(stream):
                parser.feed(chunk)
        parser.close()

    def links(self, part: str) -> dict[str, tuple[str, str]]:
        """Return the kind of each link and the part that it leads to, by id."""
        folder, name = posixpath.split(part)
        found = _Elements("Relationship")
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        if self.has(listing):
            self.parse(listing, found)
        return {
            link.get("Id", ""): (
                posixpath.basename(link.get("Type", "")),
                posixpath.normpath(posixpath.join("/", folder, unquote(link.get("Target", "")))).lstrip("/"),
            )
            for link in found.attributes
            if link.get("TargetMode") != "External"
        }

    def main_part(self, root: str) -> str:
        main = next((part for kind, part in self.links("").values() if kind == "officeDocument"), "")
        if not main or main.startswith(tuple({"word/", "ppt/", "xl/"} - {root})):
            raise InputError("The file is another kind of archive or Office file than its suffix says.")
        return main


def _attribute(attributes: Mapping[str, str], name: str) -> str:
    """Return an attribute by its local name, whatever its namespace."""
    return next((value for key, value in attributes.items() if key.endswith(f"}}{name}")), "")


def _square_inches(*sides: str) -> float:
    """Multiply lengths, which have no unit in OOXML and have one in OpenDocument and older drawings."""
    lengths = (_LENGTH.fullmatch(side[:50]) for side in sides)
    return math.prod(float(found[1]) / _PER_INCH[found[2]] if found else 0 for found in lengths)


class _Target:
    """Takes a parser's events, less those within an element for which `opened` returned False."""

    def __init__(self) -> None:
        self._depth = self._skipped_at = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if not self._skipped_at and not self.opened(tag.rpartition("}")[2], attributes):
            self._skipped_at = self._depth

    def end(self, tag: str) -> None:
        if not self._skipped_at:
            self.closed(tag.rpartition("}")[2])
        elif self._skipped_at == self._depth:
            self._skipped_at = 0
        self._depth -= 1

    def data(self, text: str) -> None:
        if not self._skipped_at:
            self.characters(text)

    def doctype(self, *declaration: object) -> None:
        raise InputError("The file's XML has a DTD, which no office program writes.")

    def close(self) -> None: ...

    def opened(self, name: str, attributes: Mapping[str, str]) -> bool:
        return True

    def closed(self, name: str) -> None: ...

    def characters(self, text: str) -> None: ...


class _Elements(_Target):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self.attributes: list[dict[str, str]] = []

    def opened(self, name: str, attributes: Mapping[str, str]) -> bool:
        if name == self._name:
            self.attributes.append(dict(attributes))
            check_limit(len(self.attributes), _MOST_LINKS, "links")
        return True


class _OfficeText(_Target):
    """Collects the text of WordprocessingML or DrawingML, with tracked changes accepted."""

    # Word stores a text box twice, the second time as a fallback, and moved text at both of its places.
    _UNREAD = frozenset(("Fallback", "moveFrom", "del", "pPr", "lstStyle", "rPrChange", "rt"))
    _MARKS = {"p": "\n", "tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}

    def __init__(self, chunk_text: Callable[[str], str] = lambda id: "") -> None:
        super().__init__()
        self.text, self._chunk_text = TextBuffer(), chunk_text
        self._in_text = self._hidden = False
        self.written, self.pictures, self._frame = 0, array("d"), 0.0

    def opened(self, name: str, attributes: Mapping[str, str]) -> bool:
        self._in_text = name == "t"
        if name in self._MARKS:
            self.text.write(self._MARKS[name])
        elif name == "vanish":
            self._hidden = _attribute(attributes, "val") not in _OFF
        elif name == "altChunk":
            self._write(f"\n{self._chunk_text(_attribute(attributes, 'id'))}")
        elif name == "extent":
            self._frame = _square_inches(attributes.get("cx", ""), attributes.get("cy", ""))
        elif name == "shape":
            style = dict(re.findall(r"(?<![\w-])(width|height):([^;]*)", attributes.get("style", "")[:1000]))
            self._frame = _square_inches(style.get("width", ""), style.get("height", ""))
        elif name in ("blip", "imagedata"):
            self.pictures.append(self._frame)
            self._frame = 0.0
        return name not in self._UNREAD and not (name == "sld" and attributes.get("show") in _OFF)

    def closed(self, name: str) -> None:
        self._in_text = False
        if name == "r":
            self._hidden = False

    def characters(self, text: str) -> None:
        if self._in_text and not self._hidden:
            self._write(text)

    def _write(self, text: str) -> None:
        self.text.write(text)
        self.written += len(text.strip())


class _OpenDocumentText(_Target):
    _UNREAD = frozenset(("tracked-changes", "annotation", "title", "desc", "binary-data", "note-citation"))
    _MARKS = {"p": "\n", "h": "\n", "tab": "\t", "line-break": "\n", "s": " "}

    def __init__(self) -> None:
        super().__init__()
        self.text, self._paragraphs, self.pictures, self._frame = TextBuffer(), 0, array("d"), 0.0

    def opened(self, name: str, attributes: Mapping[str, str]) -> bool:
        if name in self._UNREAD or (name == "section" and _attribute(attributes, "display") == "none"):
            return False
        self.text.write(self._MARKS.get(name, ""))
        if name in ("p", "h"):
            self._paragraphs += 1
        elif name == "frame":
            self._frame = _square_inches(_attribute(attributes, "width"), _attribute(attributes, "height"))
        elif name == "image":
            self.pictures.append(self._frame)
            self._frame = 0.0
        return True

    def closed(self, name: str) -> None:
        if name in ("p", "h"):
            self._paragraphs -= 1

    def characters(self, text: str) -> None:
        if self._paragraphs:
            self.text.write(text)


def docx_content(data: bytes, embedded: Embedded) -> Content:
    """Return the body, then headers, footers and notes."""
    package = _Package(data)
    main = package.main_part("word/")
    links = package.links(main)
    reader = _OfficeText(lambda id: embedded(links[id][1], package.read(links[id][1])))
    package.parse(main, reader)
    check_not_scanned(reader.written, reader.pictures)
    for kind, part in links.values():
        if kind in _MARGINS:
            package.parse(part, reader)
    return Content(reader.text.take().strip())


def pptx_content(data: bytes, encoding: str | None = None) -> Content:
    """Return the slides that are shown, in their order."""
    package, slides, reader = _Package(data), _Elements("sldId"), _OfficeText()
    main = package.main_part("ppt/")
    links = package.links(main)
    package.parse(main, slides)
    for slide in slides.attributes:
        if link := links.get(_attribute(slide, "id")):  # Sections list the slides again, with no link.
            package.parse(link[1], reader)
    check_not_scanned(reader.written, reader.pictures)
    return Content(reader.text.take().strip())


def odt_content(data: bytes, encoding: str | None = None) -> Content:
    """Return the body with its notes, then headers and footers."""
    package, body, margins = _Package(data), _OpenDocumentText(), _OpenDocumentText()
    if package.has("META-INF/manifest.xml") and b"encryption-data" in package.read("META-INF/manifest.xml"):
        raise InputError("The file has a password. Save it again with none.", "encrypted")
    package.parse("content.xml", body)
    text = body.text.take().strip()
    check_not_scanned(len(text), body.pictures)
    if package.has("styles.xml"):
        package.parse("styles.xml", margins)
    return Content((text + margins.text.take()).strip())
