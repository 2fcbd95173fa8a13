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
    guessed: frozenset[str] = frozenset()
    """Fields that, in a row without their column, are read from one with the field's own name."""
    optional: frozenset[str] = frozenset()
    """Fields whose column a table may lack."""

    def names(self) -> dict[str, tuple[str, ...]]:
        """For each field that is read, the columns that may hold it, best first."""
        named = {field: name for field, name in vars(self).items() if isinstance(name, str)}
        return {
            field: (name, field) if field in self.guessed and name != field else (name,)
            for field, name in named.items()
        }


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
