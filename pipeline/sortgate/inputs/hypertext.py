"""The text of an HTML page that a reader sees, with one line for each block.

CSS is followed as far as it decides whether an element shows. Selectors are matched by tags, classes and ids,
with any ancestor standing for a parent. Other selectors, and @media rules beyond a screen, are ignored.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from sortgate.inputs import limits
from sortgate.inputs.documents import Content, TextBuffer, decode
from sortgate.inputs.records import check_limit, require

Declarations = dict[str, tuple[bool, str]]
"""By property: whether it is !important, and its value."""

_EXTENTS = ("max-height", "height", "max-width", "width")
_OFFSETS = ("left", "top", "margin-left", "text-indent")
_INK = ("font-size", "color", "background-clip", "-webkit-background-clip")
_PROPERTIES = ("display", "visibility", "opacity", "overflow", "clip", *_INK, *_EXTENTS, *_OFFSETS)
_RELEVANT = re.compile("|".join(_PROPERTIES), re.IGNORECASE)
_ZERO = re.compile(r"(0+\.?|\.0)0*([a-z]+|%)?")
_FAR_OFF = re.compile(r"-(999|[1-9]\d{3,})(px|pt|r?em)")
_NO_AREA = re.compile(r"rect\(\s*([01](px)?[\s,]*){4}\)")
_RELATIVE_SIZE = re.compile(r"inherit|smaller|larger|[\d.]+(em|%)")
_SIMPLE_SELECTOR = re.compile(r"[\w.#>\s-]+")
_KEY = re.compile(r"[.#]?[\w-]+")
_DATA_URL = re.compile(r"base64,[\w+/=]+")


class Look(NamedTuple):
    """Nothing inside an element that is `gone` shows. A child can undo the others."""

    gone: bool = False
    invisible: bool = False
    sizeless: bool = False
    transparent: bool = False

    def inside(self, style: Mapping[str, str]) -> "Look":
        def is_zero(name: str) -> bool:
            return bool(_ZERO.fullmatch(style.get(name, "")))

        clipped = style.get("overflow") == "hidden" and any(map(is_zero, _EXTENTS))
        clipped |= bool(_NO_AREA.fullmatch(style.get("clip", "")))
        clipped |= any(_FAR_OFF.fullmatch(style.get(name, "")) for name in _OFFSETS)
        color = "background" if "text" in style.values() else style.get("color", "inherit")  # A gradient.
        visibility = style.get("visibility", "inherit")
        return Look(
            self.gone or style.get("display") == "none" or is_zero("opacity") or clipped,
            self.invisible if visibility == "inherit" else visibility in ("hidden", "collapse"),
            is_zero("font-size")
            or (self.sizeless and bool(_RELATIVE_SIZE.fullmatch(style.get("font-size", "inherit")))),
            self.transparent if color == "inherit" else color == "transparent",
        )


class _Rule(NamedTuple):
    rank: tuple[int, ...]
    own: frozenset[str]
    above: frozenset[str]
    declarations: Declarations


class StyleSheet:
    def __init__(self, css: str) -> None:
        self._rules: dict[str, list[_Rule]] = defaultdict(list)
        css = _DATA_URL.sub("", css)
        check_limit(len(css), limits.MAX_STYLE_CHARS, "characters of CSS")
        tinycss2 = require("tinycss2", "HTML")
        for order, rule in enumerate(_screen_rules(css)):
            if rule.type == "qualified-rule" and (declarations := _declarations(rule.content)):
                for selector in tinycss2.serialize(rule.prelude).split(","):
                    self._add(re.sub(r"\*(?=[.#])", "", selector.strip()), order, declarations)

    def _add(self, selector: str, order: int, declarations: Declarations) -> None:
        if _SIMPLE_SELECTOR.fullmatch(selector):
            last = re.split(r"[>\s]+", selector)[-1]
            keys = [key if key[0] in ".#" else key.lower() for key in _KEY.findall(selector)]
            start = len(keys) - len(_KEY.findall(last))
            rank = (selector.count("#"), selector.count("."), len(keys), order)
            if own := keys[start:]:
                self._rules[own[-1]].append(
                    _Rule(rank, frozenset(own), frozenset(keys[:start]), declarations)
                )

    def style(self, keys: Iterable[str], ancestors: Counter[str], inline: str) -> dict[str, str]:
        """Return the style of an element whose tag, ".class" and "#id" are the keys."""
        own = set(keys)
        rules = (rule for key in own for rule in self._rules.get(key, ()))
        matching = [rule for rule in rules if rule.own <= own and all(map(ancestors.get, rule.above))]
        layers = [rule.declarations for rule in sorted(matching, key=lambda rule: rule.rank)]
        if _RELEVANT.search(inline):
            layers.append(_inline(_DATA_URL.sub("", inline)[:10_000]))
        declared = sorted((item for layer in layers for item in layer.items()), key=lambda item: item[1][0])
        return {name: value for name, (_, value) in declared}


def _screen_rules(css: Any) -> Iterator[Any]:
    tinycss2 = require("tinycss2", "HTML")
    for rule in tinycss2.parse_stylesheet(css, skip_comments=True, skip_whitespace=True):
        if rule.type != "at-rule":
            yield rule
        elif rule.lower_at_keyword == "media" and is_for_screen(tinycss2.serialize(rule.prelude)):
            yield from _screen_rules(rule.content or "")


def is_for_screen(media: str) -> bool:
    return any(query.strip().lower() in ("", "all", "screen", "only screen") for query in media.split(","))


@lru_cache(maxsize=1024)
def _inline(style: str) -> Declarations:
    return _declarations(style)


def _declarations(content: Any) -> Declarations:
    tinycss2 = require("tinycss2", "HTML")
    return {
        each.lower_name: (each.important, tinycss2.serialize(each.value).strip().lower())
        for each in tinycss2.parse_blocks_contents(content, skip_comments=True, skip_whitespace=True)
        if each.type == "declaration" and each.lower_name in _PROPERTIES
    }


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
            if "id" in attributes:
                keys.append(f"#{attributes['id'][:1000]}")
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
