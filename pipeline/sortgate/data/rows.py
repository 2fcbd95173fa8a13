"""A labelled row, and its Parquet form. Both kinds of task share the schema."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sortgate.runtime.records import Document, Span

HELD_OUT = ("validation", "certification", "test")
SPLITS = ("train", *HELD_OUT)
FOLDS = 5
TRAIN_ONLY = "train_only"
"""In place of a split, on a row from a source that may only train."""
AUDITED = "audited"
"""The same, on one that was drawn at random. Where nothing certifies, these rows may validate too."""
SYNTHETIC, UNLABELLED = "synthetic", "unlabelled"
"""Files beside the splits, if the reader makes them."""


@dataclass(frozen=True, kw_only=True)
class Row:
    id: str
    text: str
    title: str = ""
    filename: str = ""
    label: str | None = None
    sublabel: str | None = None
    spans: tuple[Span, ...] | None = None
    group: str = ""
    """The user's key on the way in; the id of the whole group once the rows are split."""
    split: str = ""
    sampled: bool = True
    """Trained on, or scored: a held-out split scores one row of each group, and training caps them."""
    fold: int = -1
    """Where there is no validation split: the fold in which a training row is held out. -1: in none."""

    @property
    def document(self) -> Document:
        """All that a model may see of the row."""
        return Document(self.text, self.title, self.id)


_SPAN = pa.struct({"label": pa.string(), "start": pa.int32(), "end": pa.int32(), "text": pa.string()})
_SCHEMA = pa.schema(
    dict.fromkeys(("id", "text", "title", "filename", "label", "sublabel"), pa.string())
    | {"spans": pa.list_(_SPAN), "group": pa.string(), "sampled": pa.bool_(), "fold": pa.int8()}
)


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist([asdict(row) for row in rows], _SCHEMA), path, compression="zstd")


def read_split(dataset: Path, split: str, *, all_rows: bool = False) -> list[Row]:
    """The sampled rows of a split, or all of them."""
    rows = []
    for fields in pq.read_table(dataset / f"{split}.parquet").to_pylist():
        if fields["spans"] is not None:
            fields["spans"] = tuple(Span(**span) for span in fields["spans"])
        rows.append(Row(**fields, split=split))
    return [row for row in rows if all_rows or row.sampled]


def read_validation(dataset: Path) -> list[Row]:
    """The validation split or, if that is empty, one training row of each group that a fold holds out."""
    if rows := read_split(dataset, "validation"):
        return rows
    return list({row.group: row for row in read_split(dataset, "train") if row.fold >= 0}.values())


def folds(train: Sequence[Row], validation: Sequence[Row]) -> Iterator[tuple[list[int], list[int]]]:
    """The positions of the rows to fit on, and of those to score. A validation split is the only fold."""
    for fold in sorted({row.fold for row in validation}):
        fitted = [i for i, row in enumerate(train) if fold < 0 or row.fold != fold]
        yield fitted, [i for i, row in enumerate(validation) if row.fold == fold]


def read_training_rows(dataset: Path) -> list[Row]:
    """All that fine-tuning may see."""
    names = (name for name in ("train", SYNTHETIC) if (dataset / f"{name}.parquet").exists())
    return [row for name in names for row in read_split(dataset, name)]
