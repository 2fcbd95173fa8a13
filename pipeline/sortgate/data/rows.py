"""A labelled row, and its Parquet form. Both kinds of task share the schema.

The text that a tokenizer and pre-training may see, as a stream over Parquet row groups.

Only a bounded pool of text is in memory at a time, however many shards there are.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sortgate.schema import Labelled
from sortgate.text import Document, Span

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
class Row(Labelled):
    id: str
    text: str
    title: str = ""
    filename: str = ""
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
    records = [vars(row) | {"spans": row.spans and list(map(vars, row.spans))} for row in rows]
    table = pa.Table.from_pylist(records, _SCHEMA)
    if any(record["fields"] for record in records):
        table = table.append_column("fields", [[json.dumps(record["fields"]) for record in records]])
    pq.write_table(table, path, compression="zstd")


def read_split(dataset: Path, split: str, *, all_rows: bool = False) -> list[Row]:
    """The sampled rows of a split, or all of them."""
    rows = []
    for fields in pq.read_table(dataset / f"{split}.parquet").to_pylist():
        if fields["spans"] is not None:
            fields["spans"] = tuple(Span(**span) for span in fields["spans"])
        fields["fields"] = json.loads(fields.get("fields", "null"))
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


_GROUP_CHARACTERS = 2**20
_SHARD_GROUPS = 64
_POOL_BYTES = 2**24
_TEXT_SCHEMA = pa.schema({"text": pa.string()})


def write_shards(dataset: Path, texts: Iterable[str]) -> None:
    """In row groups small enough that a pool mixes many of them."""
    groups = _row_groups(texts)
    for shard, first in zip(count(), groups):
        path = dataset / UNLABELLED / f"{shard:05}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        with pq.ParquetWriter(path, _TEXT_SCHEMA, compression="zstd") as writer:
            for group in chain([first], islice(groups, _SHARD_GROUPS - 1)):
                writer.write_table(pa.table({"text": group}, _TEXT_SCHEMA))


class TrainingText:
    """The sampled training rows, then the synthetic ones, then the unlabelled text."""

    def __init__(self, dataset: Path, names: Sequence[str] = ("train", SYNTHETIC, UNLABELLED)) -> None:
        tables = (dataset / f"{name}.parquet" for name in names)
        files = [*filter(Path.exists, tables), *sorted(dataset.glob(f"{UNLABELLED}/*.parquet"))]
        self._groups = [(file, i) for file in files for i in range(pq.read_metadata(file).num_row_groups)]
        self._rows = sum(map(_sampled_rows, files))

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[str]:
        return (text for group in self._groups for text in _read(*group).to_pylist())

    def shuffled(self, size: int, rng: np.random.Generator) -> Iterator[pa.Array]:
        """One pass, in parts of at most `size` texts. Row groups are shuffled, then the rows of a pool."""
        order = iter(rng.permutation(len(self._groups)))
        for first in order:
            pool = [_read(*self._groups[first])]
            while sum(part.nbytes for part in pool) < _POOL_BYTES and (more := next(order, None)) is not None:
                pool.append(_read(*self._groups[more]))
            if texts := pa.concat_arrays(pool):
                yield from map(
                    texts.take, np.array_split(rng.permutation(len(texts)), -(-len(texts) // size))
                )


def unlabelled_text(dataset: Path) -> Iterator[str]:
    """In a shuffled order, so that the first texts are a sample."""
    parts = TrainingText(dataset, [UNLABELLED]).shuffled(4096, np.random.default_rng(0))
    return (text for part in parts for text in part.to_pylist())


def _row_groups(texts: Iterable[str]) -> Iterator[list[str]]:
    group: list[str] = []
    characters = 0
    for text in texts:
        group.append(text)
        if (characters := characters + len(text)) >= _GROUP_CHARACTERS:
            yield group
            group, characters = [], 0
    if group:
        yield group


def _sampled_rows(path: Path) -> int:
    with pq.ParquetFile(path) as file:
        if "sampled" not in file.schema_arrow.names:
            return file.metadata.num_rows
        return file.read(["sampled"]).filter(pc.field("sampled")).num_rows


def _read(path: Path, group: int) -> pa.Array:
    with pq.ParquetFile(path) as file:
        table = file.read_row_group(group, ["text", "sampled"], use_threads=False)
    texts = table["text"].filter(table["sampled"]) if "sampled" in table.column_names else table["text"]
    return texts.cast(pa.large_string()).combine_chunks()
