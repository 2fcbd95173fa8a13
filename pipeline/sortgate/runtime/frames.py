"""Read texts from a list, a column or a DataFrame, and give the results back in the same form.

A table gives a table. A column gives a list, as it did when it was only iterated over, with `to_pandas()`.
Neither pandas nor pyarrow is imported unless the caller has passed, or asks for, one of their objects.
"""

import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from sortgate.errors import needs
from sortgate.runtime.columns import NO_COLUMN, ColumnFinder, ResultFields, Writable, flat_cells, flat_columns
from sortgate.text import Document

_PANDAS_TYPES = {"version": "Int64", "guess_sublabel_confidence": "float64"}
_FIELD_TYPES = {"yes_no": "boolean", "score": "Int64"}
_TITLES_CHECKED = 1000


class Frame(Protocol):
    """A table of pandas or pyarrow, or any other that exports an Arrow stream."""

    @property
    def columns(self) -> Any: ...


class Results(list[Any]):
    """The decisions or answers for a column, in its order."""

    def __init__(self, items: Iterable[Writable], fields: ResultFields, index: Any = None) -> None:
        super().__init__(items)
        self._columns, self._index = {name: fields.get(name) for name in flat_columns(fields)}, index

    def to_pandas(self) -> Any:
        """Return a DataFrame with the columns of the CSV output, on the index of the input."""
        import pandas as pd

        rows = [[cells.get(name) for name in self._columns] for cells in map(flat_cells, self)]
        frame = pd.DataFrame(rows, index=self._index, columns=list(self._columns))
        types = {name: _PANDAS_TYPES.get(name) for name in self._columns}
        types |= {name: _FIELD_TYPES.get(field.type) for name, field in self._columns.items() if field}
        return frame.astype({name: type for name, type in types.items() if type})

    def to_arrow(self) -> Any:
        """Return a pyarrow Table with the columns of the CSV output."""
        with needs("files", "An Arrow table"):
            import pyarrow as pa

            from sortgate.runtime.arrow import table_schema, to_table

        schema = table_schema(self._columns)
        schema = schema.set(schema.get_field_index("reasons"), pa.field("reasons", pa.string()))
        return to_table([*map(flat_cells, self)], schema, self._columns)


@dataclass(frozen=True)
class Texts:
    documents: Iterable[Document]
    form: Literal["list", "column", "pandas", "arrow"] = "list"
    index: Any = None

    def results(self, items: list[Any], fields: ResultFields) -> Any:
        """Put one decision or answer for each text into the form that the texts came in."""
        if self.form == "list":
            return items
        results = Results(items, fields, self.index)
        if self.form == "column":
            return results
        return results.to_pandas() if self.form == "pandas" else results.to_arrow()


@dataclass(frozen=True)
class TextReader:
    """Reads the argument of one method. A column or a table is checked whole, before any text is used."""

    method: str
    trained: Mapping[str, str] = field(default_factory=dict)
    """The column that held each field in training."""
    wants_title: bool = False

    def read(self, data: Any, text_column: str | None = None, title_column: str | None = None) -> Texts:
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(data, pandas.DataFrame):
            columns = [data.iloc[:, number] for number in range(data.shape[1])]
            documents = self._rows([*map(str, data.columns)], columns, text_column, title_column)
            return Texts(documents, "pandas", data.index)
        exports_arrow = hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")
        has_columns = hasattr(type(data), "columns") or hasattr(type(data), "schema")
        if exports_arrow and has_columns:
            with needs("files", "Reading an Arrow table"):
                import pyarrow as pa

            table = pa.table(data)
            return Texts(self._rows(table.column_names, table.columns, text_column, title_column), "arrow")

        if has_columns or isinstance(data, Mapping):  # To iterate over it would give the columns' names.
            raise TypeError(
                f"{self.method} takes a list of texts, or a pandas or Arrow table or column, and not a "
                f"{type(data).__name__}. Pass its column of texts."
            )
        if text_column or title_column:
            raise TypeError(f"text_column and title_column are for a table, not a {type(data).__name__}.")
        is_series = pandas and isinstance(data, pandas.Series)
        if is_series or exports_arrow:
            documents = [*self._documents(_cells(data))]
            return Texts(documents, "column", data.index if is_series else None)
        return Texts(self._documents(data))

    def _rows(
        self, header: list[str], columns: Sequence[Any], text_column: str | None, title_column: str | None
    ) -> list[Document]:
        def cells(name: str | None) -> list[Any]:
            return _cells(columns[header.index(name)]) if name else [""] * len(columns[0])

        finder = ColumnFinder("The table", header, self.trained, "{}_column=")
        text = finder.text(text_column)
        title = finder.title(title_column, text, self.wants_title, lambda name: cells(name)[:_TITLES_CHECKED])
        if "title" in self.trained and not title and title_column != NO_COLUMN:
            warnings.warn(
                f'The model was trained with titles (column "{self.trained["title"]}"), and the table has '
                "none. The certificate may not cover such inputs. Name the column with title_column=.",
                RuntimeWarning,
                stacklevel=4,
            )
        ids = cells(next((name for name in header if name.strip().casefold() == "id"), None))
        rows = zip(cells(text), cells(title), ids, strict=True)
        return [*self._documents(Document(text, title, str(id) or None) for text, title, id in rows)]

    def _documents(self, texts: Iterable[str | Document]) -> Iterator[Document]:
        if isinstance(texts, str | bytes | Document):
            raise TypeError(f"{self.method} takes a list of texts; for one, call {self.method}([text]).")
        return (_document(text, position) for position, text in enumerate(texts))


def _document(text: str | Document, position: int) -> Document:
    document = text if isinstance(text, Document) else Document(text, "", str(position))
    for part in (document.text, document.title):
        if not isinstance(part, str):
            raise TypeError(f"Input {position} holds {type(part).__name__}, not str.")
    return document if document.id is not None else replace(document, id=str(position))


def _cells(column: Any) -> list[Any]:
    """Return a column's values, with "" for each that is missing."""
    if hasattr(column, "isna"):
        return ["" if missing else value for value, missing in zip(column, column.isna(), strict=True)]
    values = column.to_pylist() if hasattr(column, "to_pylist") else column
    return ["" if value is None or value != value else value for value in values]  # NaN differs from itself.
