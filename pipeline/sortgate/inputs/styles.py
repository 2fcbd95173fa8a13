"""As much of CSS as decides whether an element shows.

Selectors are matched by tags, classes and ids, with any ancestor standing for a parent. A rule with any other
kind of selector, or under an @media that asks for more than a screen, is passed over.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from sortgate.inputs import limits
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
        """Of an element whose tag, ".class" and "#id" are the keys."""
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
