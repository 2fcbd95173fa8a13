"""A folder of documents laid out as type/subclass/file, of tables, or of both."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sortgate.inputs.documents import read_document
from sortgate.inputs.formats import is_table, open_table
from sortgate.inputs.records import Columns, InputError, Record
from sortgate.inputs.table import records

DATASET_CARDS = ("README.md", "dataset_infos.json")
SPLIT_OF_WORD = (  # The words that the Hugging Face Hub looks for.
    dict.fromkeys(["train", "training"], "train")
    | dict.fromkeys(["validation", "valid", "val", "dev"], "validation")
    | dict.fromkeys(["test", "testing", "eval", "evaluation"], "test")
)


def read_folder(root: Path, columns: Columns) -> Iterator[Record]:
    for path in input_files(root):
        relative = path.relative_to(root)
        if is_table(path) and path.is_file():
            yield from _table_records(path, relative, columns)
        else:
            label, sublabel, *_ = (*relative.parent.parts, "", "")
            yield replace(
                read_document(path, relative.as_posix()),
                label=label if columns.label else "",
                sublabel=sublabel if columns.label and columns.sublabel else "",
            )


def input_files(folder: Path) -> Iterator[Path]:
    """Every file that is an input, in sorted order."""
    for path in _walk(folder):
        if path.name not in DATASET_CARDS or not any(map(is_table, _walk(path.parent))):
            yield path


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Links are followed, since a Hub snapshot is made of them, but not round a loop."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted((path, path.is_dir()) for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        if not above:
            raise InputError(f"{folder} cannot be listed ({error.strerror}).") from error
        yield folder  # It becomes an unreadable record.
        return
    for path, is_folder in entries:
        yield from _walk(path, above | {real}) if is_folder else [path]


def _table_records(path: Path, relative: Path, columns: Columns) -> Iterator[Record]:
    try:
        with open_table(path, columns) as table:
            split = ""
            if columns.split and not table.has(columns.split):
                columns, split = replace(columns, split=None), _split_of(relative)
            for record in records(table, columns):
                yield replace(record, id=f"{relative.as_posix()}:{record.id}", split=split or record.split)
    except InputError as error:
        yield Record(id=relative.as_posix(), where=str(path), filename=path.name, problem=error.problem)


def _split_of(relative: Path) -> str:
    """The split named nearest to the file. As on the Hub, a file that names none is training data."""
    words = (word for part in reversed(relative.parts) for word in re.split(r"[-._ 0-9]", part.lower()))
    return next((SPLIT_OF_WORD[word] for word in words if word in SPLIT_OF_WORD), "train")
