"""Which function reads a file: the one for its suffix, checked against its first bytes.

To add a format of table, write an `Opener` and put its suffix in `OPENERS`. To add a format of document,
write an `Extractor` and put its suffix in `EXTRACTORS`. If files.py refuses that suffix, remove it there.

A document's text leaves out its metadata, such as an HTML <title> and the names of attachments: that often
repeats the file's name, and a file's name often gives away its label.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from xml.etree import ElementTree

from sortgate.inputs import limits
from sortgate.inputs.conll import is_conll, open_conll
from sortgate.inputs.documents import Content, pdf_content, plain_content, rtf_content
from sortgate.inputs.exports import as_exported
from sortgate.inputs.files import (
    COMPOUND_FILE,
    PACKED_SUFFIXES,
    UNREAD_DOCUMENTS,
    UNREAD_TABLES,
    ZIP,
    unpacked,
)
from sortgate.inputs.grids import open_csv, open_tsv, open_xls, open_xlsx, tabular_header
from sortgate.inputs.hypertext import html_content
from sortgate.inputs.mail import mail_content
from sortgate.inputs.objects import is_cut_short, open_json, open_jsonl, open_parquet
from sortgate.inputs.office import docx_content, odt_content, pptx_content
from sortgate.inputs.records import Columns, InputError, check_limit, codec, reading
from sortgate.inputs.table import Table, column_key, text_keys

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


Extractor = Callable[[bytes, str | None], Content]
"""Takes a file's bytes, and the encoding that the user gave."""
EXTRACTORS: dict[str, Extractor] = {
    **dict.fromkeys([".docx", ".docm", ".dotx"], _docx_content),
    **dict.fromkeys([".eml", ".mht", ".mhtml"], mail_content),
    **dict.fromkeys([".htm", ".html", ".xhtml"], html_content),
    **dict.fromkeys([".odt", ".odp"], odt_content),
    **dict.fromkeys([".pptx", ".pptm", ".ppsx"], pptx_content),
    ".pdf": pdf_content,
    ".rtf": rtf_content,
}


def is_document_suffix(suffix: str) -> bool:
    return suffix in EXTRACTORS or suffix in UNREAD_DOCUMENTS or suffix == ".mbox"


def extract(data: bytes, suffix: str, encoding: str | None) -> Content:
    """Return a document's text. RTF and PDF are known by their start, as mail gateways rename them."""
    if data.startswith(b"{\\rtf"):
        suffix = ".rtf"
    elif data.startswith(b"%PDF-"):
        suffix = ".pdf"
    if suffix in UNREAD_DOCUMENTS:
        raise InputError(f"The file {UNREAD_DOCUMENTS[suffix]}")
    content = EXTRACTORS.get(suffix, plain_content)(data, encoding)
    check_limit(len(content.text), limits.MAX_TEXT_CHARS, "characters")
    return content


Opener = Callable[[BinaryIO, str, Columns], Table]
"""Takes a stream, the file's name for messages, and the columns that will be read."""
OPENERS: dict[str, Opener] = {
    **dict.fromkeys([".bio", ".conll", ".conllu", ".iob", ".iob2"], open_conll),
    ".csv": open_csv,
    ".jsonl": open_jsonl,
    ".ndjson": open_jsonl,
    ".parquet": open_parquet,
    ".tsv": open_tsv,
    ".xls": open_xls,
    ".xlsm": open_xlsx,
    ".xlsx": open_xlsx,
}
_HEAD_BYTES = 1 << 15
_HEAD_LINES = 200
_JSON_ROWS = re.compile(r"""\s*\[\s*(\{\s*["'}]|\[\s*["']|"([^"\\\n]|\\.)*"\s*,\s*")""")
_RULE = re.compile(r"[ :|]*--[ :|+-]*\r?\n?")
_JSON_OBJECT = re.compile(r'\s*\{\s*"')
_FENCES_AND_COMMENTS = re.compile(r"(\s*(```|//|#).*\n)*")


def is_table(path: Path, columns: Columns | None = None, *, any_header: bool = False) -> bool:
    """Say whether a file is read as rows.

    Under an unknown suffix, its header must have the text column or "label", unless `any_header` is set.
    """
    suffix = path.suffix.lower()
    if suffix in OPENERS or suffix in PACKED_SUFFIXES or suffix in UNREAD_TABLES:
        return True
    if is_document_suffix(suffix):
        return False
    with suppress(OSError):  # As a document, it will be a record that says so.
        if path.is_file():
            with path.open("rb") as stream:
                head, columns = stream.read(_HEAD_BYTES), columns or Columns()
            return _is_json_rows(suffix, head, columns) or _by_content(head, columns, any_header) is not None
    return False


def looks_tabular(text: str) -> bool:
    """Say whether a text that was read as one document may be a table."""
    bare = _FENCES_AND_COMMENTS.sub("", text[:_HEAD_BYTES], count=1)
    heads = (each.encode(errors="replace") for each in {text[:_HEAD_BYTES], bare})
    return any(_by_content(head, Columns(), any_header=True) for head in heads)


@contextmanager
def open_table(path: Path, columns: Columns) -> Iterator[Table]:
    """Open a table of any format. `columns` helps to find the header, and is not checked against it."""
    name = str(path)
    with reading(name), unpacked(path) as (stream, suffix):
        if stream.seekable():
            head = stream.read(_HEAD_BYTES)
            stream.seek(0)
            opener = _opener(suffix, head, columns)
        else:  # A named pipe.
            opener = OPENERS.get(suffix)
        if opener is None:
            raise InputError(f"{name} holds no table. If it is a compressed document, unpack it.")
        yield as_exported(opener(stream, name, columns), columns)


def _opener(suffix: str, head: bytes, columns: Columns) -> Opener | None:
    if suffix in UNREAD_TABLES:
        return partial(_refuse, UNREAD_TABLES[suffix])
    if is_document_suffix(suffix):
        return None
    declared = OPENERS.get(suffix)
    if declared not in (None, open_csv, open_tsv, open_jsonl, open_xls):  # Only these are often misnamed.
        return declared
    if declared is open_xls and head.startswith((COMPOUND_FILE, b"\x09")):
        return declared
    if declared is open_xls and head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return partial(
            _refuse, "is HTML or XML under the suffix .xls. Open it in Excel, and save it as .xlsx."
        )
    if declared is open_xls:  # Many programs export text under this suffix, since Excel opens it.
        return open_xlsx if head.startswith(ZIP) else open_tsv
    found = _by_content(head, columns, any_header=True)
    if found is None and _is_json_rows(suffix, head, columns):
        return open_json
    if declared is open_jsonl:
        return open_json if found is open_json and head.lstrip(b"\xef\xbb\xbf \r\n")[:1] != b"{" else declared
    if found in (None, open_csv):
        return declared or found
    return found


def _decoded(head: bytes, columns: Columns) -> str:
    return head.decode(codec(columns.encoding or "utf-8", head), "replace")


def _is_json_rows(suffix: str, head: bytes, columns: Columns) -> bool:
    """Say whether a .json file must be rows. Only one that starts with an object can be a document."""
    return suffix == ".json" and _decoded(head, columns).lstrip()[:1] not in ("{", "")


def _by_content(head: bytes, columns: Columns, any_header: bool) -> Opener | None:
    text = _decoded(head, columns)
    if head.startswith(b"PAR1\x15") or ("\0" in text[:100] and not text.startswith(("[", "{"))):
        return open_parquet if head.startswith(b"PAR1") else None
    lines = io.StringIO(text, newline="").readlines()
    cut = len(head) == _HEAD_BYTES
    if cut:
        lines.pop()
    lines = lines[:_HEAD_LINES]
    if _is_json_array(text, cut):
        return open_json
    if _JSON_OBJECT.match(text):
        first, _, rest = text.lstrip().partition("\n")
        if _is_json(first) and rest.strip():
            return open_jsonl
        keys = {column_key(key) for key in re.findall(r'"([^"\n]{1,100})"\s*[:,\]]', text)}
        several = re.search(r"^\}?\s*\{|\}\s*\{", rest, re.MULTILINE) or re.search(r'\[\s*[{\["]', text)
        has_text = any(key in keys or keys.issuperset(key.split(".")) for key in text_keys(columns))
        return open_json if has_text or (any_header and several) else None
    fields = _xml_fields(text)
    if fields and (any_header or fields.intersection(text_keys(columns))):
        return partial(_refuse, "is a table in XML, which is not read. Export it as CSV or JSON.")
    if text.startswith("__label__"):
        return partial(_refuse, "is in fastText's format, which is not read. Export it as JSON Lines or CSV.")
    header = tabular_header(lines, replace(columns, label=columns.label or "label")) or []
    underlined = (line.rstrip("\r\n") for line, below in pairwise(lines) if _RULE.fullmatch(below))
    if len(header) > 1 and "|".join(header) in underlined:
        return partial(_refuse, "is a table drawn as in Markdown. Save it as CSV.") if any_header else None
    named = {"label", *text_keys(columns)}.intersection(map(column_key, header))
    if named.isdisjoint(text_keys(columns)) and is_conll(lines):
        return open_conll
    return open_csv if named or (header and any_header) else None


def _is_json_array(text: str, cut: bool) -> bool:
    """Tell an array from prose that starts with a bracket, as "[1] See the note" does."""
    if not text.lstrip().startswith("["):
        return False
    if _JSON_ROWS.match(text):
        return True
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return cut and is_cut_short(error)
    except (ValueError, RecursionError):
        return False
    return True


def _xml_fields(text: str) -> set[str]:
    """Return the names of the fields, if most of an XML text is a list of records of one kind."""
    parser: Any = ElementTree.XMLPullParser(["start"])
    elements = []
    with suppress(ElementTree.ParseError, ValueError):
        parser.feed(text.lstrip())
        elements = [element for _, element in parser.read_events()]
    for parent in elements:
        if len(parent) < 2:
            continue
        [(tag, _)] = Counter(child.tag for child in parent).most_common(1)
        rows = [child for child in parent if child.tag == tag]
        names = [[*row.attrib, *(cell.tag for cell in row)] for row in rows]
        # The sections of a document repeat a tag, such as that of a paragraph. A record's fields do not.
        are_records = len(rows) > 1 and all(len(set(row)) == len(row) for row in names)
        if are_records and sum(len(list(row.iter())) for row in rows) > len(elements) / 2:
            return {column_key(name.rpartition("}")[2]) for row in names for name in row}
    return set()


def _is_json(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return json.loads(line) is not None
    return False


def _refuse(fault: str, stream: BinaryIO, name: str, columns: Columns) -> Table:
    raise InputError(f"{name} {fault}")
