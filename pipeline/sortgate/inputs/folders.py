"""A folder of documents laid out as type/subclass/file, of tables, or of both."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from sortgate.inputs.documents import read_documents
from sortgate.inputs.formats import is_table, open_table
from sortgate.inputs.records import Columns, InputError, Record, Tell, some
from sortgate.inputs.table import records

DATASET_CARDS = ("README.md", "dataset_infos.json")
HIDDEN = "its name starts with a dot"
_SYSTEM_FILE = re.compile(r"(?i)thumbs\.db|desktop\.ini|__MACOSX|~\$.+\.(doc|xls|ppt)\w?")
_Skip = Callable[[Path, str], None]
_MOST_NAMED = 100
SPLIT_OF_WORD = (  # The words that the Hugging Face Hub looks for.
    dict.fromkeys(["train", "training"], "train")
    | dict.fromkeys(["validation", "valid", "val", "dev"], "validation")
    | dict.fromkeys(["test", "testing", "eval", "evaluation"], "test")
)


def read_folder(root: Path, columns: Columns, tell: Tell) -> Iterator[Record]:
    for sentence in skipped_files(root):
        tell(sentence)
    for path in input_files(root):
        relative = path.relative_to(root)
        if is_table(path, columns) and path.is_file():
            yield from _table_records(path, relative, columns, tell)
            continue
        label, sublabel, *_ = (*relative.parent.parts, "", "")
        for record in read_documents(path, relative.as_posix(), columns.encoding):
            yield replace(
                record,
                label=label if columns.label else "",
                sublabel=sublabel if columns.label and columns.sublabel else "",
            )


def input_files(folder: Path, skip: _Skip = lambda path, reason: None) -> Iterator[Path]:
    """Every file that is an input, in sorted order."""
    for path in _walk(folder, skip):
        if path.name in DATASET_CARDS and any(map(is_table, _walk(path.parent, lambda *_: None))):
            skip(path, "it describes the tables beside it")
        else:
            yield path


def skipped_files(folder: Path) -> list[str]:
    """A sentence for each reason, naming the files."""
    skipped = defaultdict(list)
    for _ in input_files(folder, lambda path, why: skipped[why].append(path.relative_to(folder).as_posix())):
        pass
    return [f"Skipped ({reason}): {some(names, most=_MOST_NAMED)}." for reason, names in skipped.items()]


def _walk(folder: Path, skip: _Skip, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Links are followed, since a Hub snapshot is made of them, but not round a loop."""
    if (real := folder.resolve()) in above:
        skip(folder, "it links to a folder above it")
        return
    try:
        entries = sorted((path, not path.name.startswith(".") and path.is_dir()) for path in folder.iterdir())
    except OSError as error:
        if not above:
            raise InputError(f"{folder} cannot be listed ({error.strerror}).") from error
        yield folder  # It becomes an unreadable record.
        return
    for path, is_folder in entries:
        if path.name.startswith("."):
            if not path.name.endswith(f".{os.getpid()}"):  # That is this run's own unfinished output.
                skip(path, HIDDEN)
        elif _SYSTEM_FILE.fullmatch(path.name):
            skip(path, "Windows, macOS or Office keeps it for itself")
        else:
            yield from _walk(path, skip, above | {real}) if is_folder else [path]


def _table_records(path: Path, relative: Path, columns: Columns, tell: Tell) -> Iterator[Record]:
    try:
        with open_table(path, columns) as table:
            split = ""
            if columns.split and not table.has(columns.split):
                columns, split = replace(columns, split=None), _split_of(relative)
            for record in records(table, columns, tell):
                yield replace(record, id=f"{relative.as_posix()}:{record.id}", split=split or record.split)
    except InputError as error:
        problem = replace(error.problem, fails_run=True)
        yield Record(id=relative.as_posix(), where=str(path), filename=path.name, problem=problem)


def _split_of(relative: Path) -> str:
    """The split named nearest to the file. As on the Hub, a file that names none is training data."""
    words = (word for part in reversed(relative.parts) for word in re.split(r"[-._ 0-9]", part.lower()))
    return next((SPLIT_OF_WORD[word] for word in words if word in SPLIT_OF_WORD), "train")
