"""The columns to read, the records that come back, and the errors of reading."""

import codecs
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Literal

import webencodings

from sortgate.errors import SortgateError, needs, printable
from sortgate.schema import Schema
from sortgate.schema.named import input_columns
from sortgate.text import Span

BAD_BYTE = "\udcff"
"""Stands for bytes that the codec refuses, so that they spoil one row and not the rest of its table."""
MARK_BAD_BYTES = "sortgate.mark"
codecs.register_error(MARK_BAD_BYTES, lambda error: (BAD_BYTE, getattr(error, "end", 0)))

FIELD = "fields."
"""What comes before the name of an answer's field in `Columns.names`."""
ENCODING_REMEDY = "Give its encoding with --encoding, such as windows-1252, or save it as UTF-8."
# The standard decodes GBK with its superset. Python's "-sig" and "utf-16" codecs drop a byte-order mark.
_CODECS = {"gbk": "gb18030", "utf-8": "utf-8-sig"}


Reason = Literal["unreadable", "encrypted", "scanned", "oversized"]
Tell = Callable[[str], None]
"""Takes a sentence about files or rows that were skipped."""


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The column that holds each field, matched ignoring case and spacing. None: the field is not read.

    Without `id`, a column called "id" is used if there is one, and otherwise the number of the data row.
    """

    text: str = "text"
    id: str | None = None
    title: str | None = None
    filename: str | None = None
    label: str | None = None
    sublabel: str | None = None
    group: str | None = None
    split: str | None = None
    spans: str | None = None
    fields: tuple[str, ...] = ()
    """The names of an answer's several fields, each of which has a column."""
    guessed: frozenset[str] = frozenset()
    """Fields that, in a row without their column, are read from one with the field's own name."""
    optional: frozenset[str] = frozenset()
    """Fields whose column a table may lack."""
    encoding: str | None = None
    """The encoding of text files that declare none. None means UTF-8."""

    def __post_init__(self) -> None:
        try:
            codec(self.encoding or "utf-8")
        except (LookupError, ValueError) as error:
            raise SortgateError(
                f'There is no encoding "{self.encoding}". Give one such as windows-1252, utf-16 or shift_jis.'
            ) from error

    @property
    def labelled(self) -> bool:
        return bool(self.label or self.spans or self.fields)

    def with_fields(self, schema: Schema) -> "Columns":
        """Also read the column of each named field. A table may lack those that are never compared."""
        optional = {FIELD + field.name for field in schema.named if not field.compared}
        return replace(
            self, fields=tuple(field.name for field in schema.named), optional=self.optional | optional
        )

    def names(self) -> dict[str, tuple[str, ...]]:
        """Return the columns that may hold each field that is read, best first."""
        named = {field: name for field, name in vars(self).items() if isinstance(name, str)}
        named.pop("encoding", None)
        names = {
            field: (name, field) if field in self.guessed and name != field else (name,)
            for field, name in named.items()
        }
        return names | {FIELD + name: input_columns(name) for name in self.fields}


@dataclass(frozen=True)
class Problem:
    """Why one input could not be read. `detail` is for people, and quotes none of the input's text."""

    reason: Reason
    detail: str
    fails_run: bool = False
    """The fault may reach beyond this record: rows were not read, or the whole table is in doubt."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """One row or document. `where` places it for error messages: "claims.csv row 12", or a file's path."""

    id: str
    where: str
    text: str = ""
    title: str = ""
    filename: str = ""
    label: str = ""
    sublabel: str = ""
    group: str = ""
    split: str = ""
    spans: tuple[Span, ...] | None = None
    fields: Mapping[str, Any] | None = None
    """Each field's cell: text, or a list of labels. No schema has checked it."""
    problem: Problem | None = None
    is_document: bool = False
    """Whether it is a whole file or a mail, and not a row of a table."""
    note: str = ""
    """What the text leaves out, such as a mail's attachments."""
    doubt: str = ""
    """Why a file that was read as one document may hold several."""
    left_out: str = ""
    """Why its annotation must not be used. Such a record has no label and no spans."""

    @property
    def fault(self) -> str:
        """Return the problem's detail, preceded by the record's place."""
        detail = self.problem.detail if self.problem else ""
        return detail if detail.startswith(self.where) else f"{self.where}: {detail}"


class InputError(SortgateError):
    """A row, document or table cannot be read. A batch turns this into a record and goes on."""

    def __init__(self, detail: str, reason: Reason = "unreadable") -> None:
        super().__init__(detail)
        self.problem = Problem(reason, detail)


class MissingColumnError(InputError):
    """A table lacks a column. The caller adds the remedy, which depends on where the column was named."""


def codec(label: str, head: bytes = b"") -> str:
    """Return Python's codec for a label of the WHATWG Encoding standard. A byte-order mark overrides it.

    A label outside the standard, such as cp850, is taken as Python's. An unknown one raises `LookupError`.
    """
    encoding = webencodings.lookup(label)
    if encoding is None or encoding.name in ("replacement", "x-user-defined"):
        "".encode(label)  # Refuses what is no text encoding too, such as "hex".
        return label
    marked = webencodings.decode(head[:3], "x-user-defined")[1]
    if marked.name != "x-user-defined":
        return "utf-8-sig" if marked.name == "utf-8" else "utf-16"
    return _CODECS.get(encoding.name, encoding.codec_info.name)


def require(module: str, purpose: str) -> ModuleType:
    """Import an optional library. If it is missing, the whole batch stops."""
    with needs("files", f"Reading {purpose}"):
        return importlib.import_module(module)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn any exception into an `InputError`, since parsers raise almost anything on a damaged file."""
    try:
        yield
    except SortgateError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} cannot be read ({type(error).__name__}: {error}). "
            "Check that it opens, and that its suffix matches its format."
        ) from error


def check_limit(count: int, limit: int, unit: str, subject: str = "The document") -> None:
    if count > limit:
        raise InputError(f"{subject} has more than {limit:,} {unit}. Split it.", "oversized")


def some(items: Sequence[str], total: int | None = None, most: int = 8) -> str:
    """List the first few items, and say how many more there are of the `total`."""
    more = (total or len(items)) - len(items[:most])
    return ", ".join(items[:most]) + (f" and {more:,} more" if more else "")


def encodable(text: str) -> str:
    """Escape the surrogates of a file name that is not UTF-8, which no output format takes."""
    return text.encode(errors="backslashreplace").decode()


def tell_stderr(sentence: str) -> None:
    print(f"warning: {printable(sentence)}", file=sys.stderr, flush=True)
