"""What to read, and what comes back."""

from dataclasses import dataclass
from typing import Literal

from sortgate.runtime.records import Span

Reason = Literal["unreadable", "encrypted", "scanned", "oversized"]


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


@dataclass(frozen=True)
class Problem:
    """Why one input could not be read. `detail` is for people, and quotes none of the input's text."""

    reason: Reason
    detail: str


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
    problem: Problem | None = None
