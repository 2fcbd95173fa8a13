"""From a charset's label to Python's codec. Nothing is detected: a file is what it, or the user, declares."""

import codecs

import webencodings

BAD_BYTE = "\udcff"
"""Stands for bytes that the codec refuses, so that they spoil one row and not the rest of its table."""
MARK_BAD_BYTES = "sortgate.mark"
codecs.register_error(MARK_BAD_BYTES, lambda error: (BAD_BYTE, getattr(error, "end", 0)))

ENCODING_REMEDY = "Give its encoding with --encoding, such as windows-1252, or save it as UTF-8."
# The standard decodes GBK with its superset. Python's "-sig" and "utf-16" codecs drop a byte-order mark.
_CODECS = {"gbk": "gb18030", "utf-8": "utf-8-sig"}


def codec(label: str, head: bytes = b"") -> str:
    """As in the WHATWG Encoding standard: latin1 is windows-1252, and a byte-order mark has the last word.

    A label that the standard lacks or bars, such as cp850, is Python's. Raises `LookupError` if unknown.
    """
    encoding = webencodings.lookup(label)
    if encoding is None or encoding.name in ("replacement", "x-user-defined"):
        "".encode(label)  # Refuses what is no text encoding too, such as "hex".
        return label
    marked = webencodings.decode(head[:3], "x-user-defined")[1]
    if marked.name != "x-user-defined":
        return "utf-8-sig" if marked.name == "utf-8" else "utf-16"
    return _CODECS.get(encoding.name, encoding.codec_info.name)
