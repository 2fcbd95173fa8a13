"""Which files are tables, and how each is opened."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sortgate.inputs.conll import open_conll
from sortgate.inputs.delimited import open_csv, open_tsv
from sortgate.inputs.jsonl import open_jsonl
from sortgate.inputs.office import open_xlsx
from sortgate.inputs.parquet import open_parquet
from sortgate.inputs.records import Columns, reading
from sortgate.inputs.table import Table

OPENERS: dict[str, Callable[[BinaryIO, str, Columns], Table]] = {
    ".bio": open_conll,
    ".conll": open_conll,
    ".csv": open_csv,
    ".iob": open_conll,
    ".jsonl": open_jsonl,
    ".ndjson": open_jsonl,
    ".parquet": open_parquet,
    ".tsv": open_tsv,
    ".xlsx": open_xlsx,
}


def is_table(path: Path) -> bool:
    return path.suffix.lower() in OPENERS


@contextmanager
def open_table(path: Path, columns: Columns) -> Iterator[Table]:
    """`columns` helps to find the header. It is not checked here."""
    with reading(str(path)), path.open("rb") as stream:
        yield OPENERS[path.suffix.lower()](stream, str(path), columns)
