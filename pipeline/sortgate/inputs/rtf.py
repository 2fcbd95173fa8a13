"""The text of an RTF document, unless it is a scan."""

import re
from collections.abc import Iterator
from itertools import islice

from sortgate.inputs import limits
from sortgate.inputs.content import Content, check_not_scanned
from sortgate.inputs.records import InputError, check_limit, require

_MOST_PICTURES, _PICTURE_CHARS = 5000, 3000


def rtf_content(data: bytes, encoding: str | None) -> Content:
    striprtf = require("striprtf.striprtf", "RTF")
    check_limit(len(data), limits.MAX_RTF_BYTES, "bytes")
    check_limit(data.count(b"{"), limits.MAX_RTF_GROUPS, "groups")
    if not data.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{\\rtf"):
        raise InputError("The file is not RTF. Give it the suffix of its format.")
    page = re.search(rb"\\ansicpg(\d+)", data[:1000])
    markup = data.decode(f"cp{int(page[1]) or 1252}" if page else "cp1252", "replace")
    # striprtf would add each link's hidden address to the text, by a search that takes cubic time.
    text = striprtf.rtf_to_text(markup.replace("\\fldinst{", "\\fldinst {"))
    check_not_scanned(len(text.strip()), [_square_inches(picture) for picture in _pictures(markup)])
    # RTF spells an emoji as the two halves of a surrogate pair.
    return Content(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip())


def _pictures(markup: str) -> Iterator[str]:
    """The start of each. Word stores a picture twice, the second time for older readers."""
    starts = re.finditer(r"(?<!\\nonshppict\{)\\pict\b", markup)
    return (markup[found.end() : found.end() + _PICTURE_CHARS] for found in islice(starts, _MOST_PICTURES))


def _square_inches(picture: str) -> float:
    def value(word: str, default: int) -> int:
        return int(found[1]) if (found := re.search(rf"\\{word}(\d{{1,9}})", picture)) else default

    twips = value("picwgoal", 0) * value("pichgoal", 0)
    return twips / 1440**2 * value("picscalex", 100) * value("picscaley", 100) / 100**2
