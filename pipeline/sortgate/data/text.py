"""The text that a tokenizer and pre-training may see, as a stream over Parquet row groups.

Only a bounded pool of text is in memory at a time, however many shards there are.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sortgate.data.rows import SYNTHETIC, UNLABELLED

_GROUP_CHARACTERS = 2**20
_SHARD_GROUPS = 64
_POOL_BYTES = 2**24
_SCHEMA = pa.schema({"text": pa.string()})


def write_shards(dataset: Path, texts: Iterable[str]) -> None:
    """In row groups small enough that a pool mixes many of them."""
    groups = _row_groups(texts)
    for shard, first in zip(count(), groups):
        path = dataset / UNLABELLED / f"{shard:05}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        with pq.ParquetWriter(path, _SCHEMA, compression="zstd") as writer:
            for group in chain([first], islice(groups, _SHARD_GROUPS - 1)):
                writer.write_table(pa.table({"text": group}, _SCHEMA))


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
