"""The text of an HTML page that a reader sees, with one line for each block."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sortgate.inputs import limits
from sortgate.inputs.content import Content, TextBuffer, decode
from sortgate.inputs.records import check_limit, require
from sortgate.inputs.styles import Look, StyleSheet, is_for_screen

_BLOCK = re.compile(
    "address|article|aside|blockquote|br|button|caption|dd|div|dt|figcaption|footer|h[1-6]|header|hr|legend"
    "|li|main|nav|option|p|pre|section|summary|td|th"
)
_NEVER_SHOWN = re.compile(
    "script|style|template|title|desc|datalist|iframe|noembed|noframes|rp|xml|ix:header|ix:hidden"
)
_EMPTY = ("embed", "source", "track", "wbr")
"""They hold nothing, but libxml2 would put what follows inside them."""
_PIECE = re.compile(r".{1,65536}\s*", re.DOTALL)
_LINE_BREAK = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_FEED_CHARS = 1 << 20


def html_content(data: bytes, encoding: str | None) -> Content:
    check_limit(len(data), limits.MAX_HTML_BYTES, "bytes")
    detector = require("bs4.dammit", "HTML").EncodingDetector
    if declared := detector.find_declared_encoding(data[: limits.HEAD_CHARS], is_html=True):
        # A declaration that could be read as ASCII is not in UTF-16, so HTML takes it for UTF-8.
        charset = "utf-8" if declared.startswith(("utf-16", "unicode")) else declared
        return Content(visible_text(decode(data, charset, "The page")))
    return Content(visible_text(decode(data, encoding or "UTF-8")))


def visible_text(html: str) -> str:
    check_limit(len(html), limits.MAX_HTML_BYTES, "characters of HTML")
    check_limit(html.count("<"), limits.MAX_HTML_TAGS, "tags")
    css = _parse(html, _Styles()) if re.search("(?i)<style", html) else ""
    text = _parse(html, _VisibleText(StyleSheet(css)))
    # A piece at a time, since a list of all the words would take many times their memory.
    return "".join(re.sub(r"\s{2,}|[^\S ]", _one_space, piece[0]) for piece in _PIECE.finditer(text)).strip()


def _one_space(spaces: re.Match[str]) -> str:
    return "\n" if _LINE_BREAK.search(spaces[0]) else " "


def _parse(html: str, target: Any) -> str:
    # A parser target builds no tree, so thousands of unclosed tags cost nothing and cut nothing off.
    parser = require("lxml.etree", "HTML").HTMLParser(target=target, huge_tree=True)
    for start in range(0, len(html) + 1, _FEED_CHARS):
        parser.feed(html[start : start + _FEED_CHARS])
    return parser.close()


class _Styles:
    """Collects the style sheets for the screen, which also govern the elements above them."""

    def __init__(self) -> None:
        self._css, self._inside = TextBuffer(), False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._inside = tag == "style" and is_for_screen(attributes.get("media", ""))

    def end(self, tag: str) -> None:
        self._inside = False

    def data(self, text: str) -> None:
        if self._inside:
            self._css.write(text)

    def close(self) -> str:
        return self._css.take()


class _VisibleText:
    def __init__(self, sheet: StyleSheet) -> None:
        self._sheet, self._text = sheet, TextBuffer()
        self._open: list[tuple[Look, list[str]]] = [(Look(), [])]
        self._ancestors: Counter[str] = Counter()

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        check_limit(len(self._open), limits.MAX_HTML_DEPTH, "unclosed tags")
        look, keys = self._open[-1][0], [tag]
        if not look.gone and tag not in _EMPTY:
            keys += [f".{name}" for name in attributes.get("class", "")[:1000].split()]
            keys += [f"#{attributes['id'][:1000]}"] if "id" in attributes else []
            style = self._sheet.style(keys, self._ancestors, attributes.get("style", ""))
            if "hidden" in attributes or (tag == "dialog" and "open" not in attributes):
                style.setdefault("display", "none")
            # A page that hides its whole body does so only until its script has run.
            look = look.inside(style) if style and tag not in ("html", "body") else look
            look = Look(gone=True) if _NEVER_SHOWN.fullmatch(tag) else look
        self._open.append((look, keys))
        for key in keys:
            self._ancestors[key] += 1
        self._break(tag, look)

    def end(self, tag: str) -> None:
        if len(self._open) > 1:
            look, keys = self._open.pop()
            for key in keys:
                self._ancestors[key] -= 1
                if not self._ancestors[key]:
                    del self._ancestors[key]
            self._break(tag, look)

    def _break(self, tag: str, look: Look) -> None:
        if not look.gone and _BLOCK.fullmatch(tag):
            self._text.write("\n")

    def data(self, text: str) -> None:
        if not any(self._open[-1][0]):
            self._text.write(text)

    def close(self) -> str:
        return self._text.take()
