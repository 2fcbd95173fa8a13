"""A path or standard input in, records out.

A folder holds tables, documents laid out as type/subclass/file, or both. A document that cannot be read
becomes a record with a `problem`, and never raises.
"""

import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

from sortgate.inputs import limits
from sortgate.inputs.exports import as_exported
from sortgate.inputs.files import read_lines, undecoded
from sortgate.inputs.formats import extract, is_document_suffix, is_table, looks_tabular, open_table
from sortgate.inputs.grids import open_csv
from sortgate.inputs.mail import MBOX_START, split_mbox
from sortgate.inputs.objects import open_jsonl
from sortgate.inputs.records import (
    Columns,
    InputError,
    Record,
    Tell,
    check_limit,
    reading,
    some,
    tell_stderr,
)
from sortgate.inputs.table import Table, TableRow, records

STDIN = "standard input"
COLUMN_REMEDY = "Rename the column, or name yours with an option such as --text-column."
StdinFormat = Literal["lines", "text", "jsonl", "csv"]


def read(path: Path, columns: Columns, tell: Tell = tell_stderr) -> Iterator[Record]:
    """Yield a record for each row, document or input below a folder, and `tell` of what is skipped.

    A missing path raises at once. A fault in a table raises when the iteration reaches it.
    """
    _check_exists(path)
    if path.is_dir():
        return _read_folder(path, columns, tell)
    # Alone, such a file is meant as rows if it looks like them: a missing column is then an error.
    suffix, names_text = path.suffix.lower(), columns.text != "text" and "text" not in columns.guessed
    if is_table(path, columns, any_header=suffix == ".xml" or (suffix == ".json" and names_text)):
        return _read_table(path, columns, tell)
    return _read_documents(path, str(path), columns.encoding)


def read_stdin(
    stream: BinaryIO, columns: Columns, format: StdinFormat, tell: Tell = tell_stderr
) -> Iterator[Record]:
    """Yield records. `lines` gives one for each non-blank line, with its number as id; `text` gives one."""
    with reading(STDIN):
        if format == "text":
            record = Record(id="1", where=STDIN, is_document=True)
            yield _with_text(record, stream.read(limits.MAX_DOCUMENT_BYTES + 1), "", columns.encoding)
        elif format == "lines":
            rows = (
                TableRow(f"line {n}", {"id": n, "text": s.rstrip("\r\n")}, undecoded(s, n, columns.encoding))
                for n, s in enumerate(read_lines(stream, STDIN, columns.encoding), start=1)
                if s.strip()
            )
            yield from records(Table(STDIN, ["id", "text"], rows), Columns(), tell)
        elif format == "jsonl":  # The writer may be waiting for the answer to its first line.
            table = open_jsonl(stream, STDIN, columns, min_header_rows=1)
            yield from records(as_exported(table, columns), columns, tell)
        else:
            yield from records(as_exported(open_csv(stream, STDIN, columns), columns), columns, tell)


def first_table(path: Path, columns: Columns, rows: int = 0) -> Table | None:
    """Return the first `rows` of a table, or of the first one in a folder of mostly tables; else None."""
    _check_exists(path)
    files = list(input_files(path)) if path.is_dir() else [path]
    tables = [file for file in files if is_table(file, columns, any_header=file == path)]
    if not tables or len(tables) < len(files) / 2:
        return None
    with open_table(tables[0], columns) as table:
        return replace(table, rows=list(islice(table.rows, rows)))


def _read_table(path: Path, columns: Columns, tell: Tell) -> Iterator[Record]:
    with open_table(path, columns) as table:
        yield from records(table, columns, tell)


def _check_exists(path: Path) -> None:
    with reading(str(path)):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")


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


def _read_folder(root: Path, columns: Columns, tell: Tell) -> Iterator[Record]:
    for sentence in skipped_files(root):
        tell(sentence)
    for path in input_files(root):
        relative = path.relative_to(root)
        if is_table(path, columns) and path.is_file():
            yield from _table_records(path, relative, columns, tell)
            continue
        label, sublabel, *_ = (*relative.parent.parts, "", "")
        for record in _read_documents(path, relative.as_posix(), columns.encoding):
            yield replace(
                record,
                label=label if columns.label else "",
                sublabel=sublabel if columns.label and columns.sublabel else "",
            )


def input_files(folder: Path, skip: _Skip = lambda path, reason: None) -> Iterator[Path]:
    """Yield every file that is an input, in sorted order."""
    for path in _walk(folder, skip):
        if path.name in DATASET_CARDS and any(map(is_table, _walk(path.parent, lambda *_: None))):
            skip(path, "it describes the tables beside it")
        else:
            yield path


def skipped_files(folder: Path) -> list[str]:
    """Return a sentence for each reason to skip a file, naming the files."""
    skipped = defaultdict(list)
    for _ in input_files(folder, lambda path, why: skipped[why].append(path.relative_to(folder).as_posix())):
        pass
    return [f"Skipped ({reason}): {some(names, most=_MOST_NAMED)}." for reason, names in skipped.items()]


def _walk(folder: Path, skip: _Skip, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files below a folder. Links are followed, since a Hub snapshot is made of them."""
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
        elif is_folder:
            yield from _walk(path, skip, above | {real})
        else:
            yield path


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
    """Return the split named nearest to the file. As on the Hub, one that names none is training data."""
    words = (word for part in reversed(relative.parts) for word in re.split(r"[-._ 0-9]", part.lower()))
    return next((SPLIT_OF_WORD[word] for word in words if word in SPLIT_OF_WORD), "train")


_TABULAR = "It looks like a table, and was read as one text. For one decision a row, name its text column."
_MAILS = "It holds several mails, and was read as one text. For one decision each, give it the suffix .mbox."


def _read_documents(path: Path, id: str, encoding: str | None) -> Iterator[Record]:
    record = Record(id=id, where=str(path), filename=path.name, is_document=True)
    try:
        with reading("The file"):
            if not path.is_file():  # Opening a named pipe would wait for ever.
                raise InputError("This is a broken link, a folder that cannot be listed, or a special file.")
            if is_mbox(path):
                yield from _mails(path, record, encoding)
                return
            check_limit(path.stat().st_size, limits.MAX_DOCUMENT_BYTES, "bytes")
            record = _with_text(record, path.read_bytes(), path.suffix.lower(), encoding)
    except InputError as error:
        record = replace(record, problem=replace(error.problem, fails_run=path.is_dir() or is_mbox(path)))
    yield record


def is_mbox(path: Path) -> bool:
    """Say whether a file is a mailbox. Thunderbird's and Apple Mail's have no suffix."""
    if path.suffix:
        return path.suffix.lower() == ".mbox"
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return bool(MBOX_START.match(stream.read(300)))
    return False


def _mails(path: Path, record: Record, encoding: str | None) -> Iterator[Record]:
    number = 0
    with path.open("rb") as stream:
        for number, data in enumerate(split_mbox(stream), start=1):
            mail = replace(record, id=f"{record.id}:{number}", where=f"{path} mail {number}")
            yield _with_text(mail, data, ".eml", encoding)
    if not number:
        yield record


def _with_text(record: Record, data: bytes, suffix: str, encoding: str | None) -> Record:
    try:
        with reading("The file"):
            check_limit(len(data), limits.MAX_DOCUMENT_BYTES, "bytes")
            content = extract(data, suffix, encoding)
    except InputError as error:
        return replace(record, problem=error.problem)
    return replace(record, text=content.text, note=content.note, doubt=_doubt(data, suffix, content.text))


def _doubt(data: bytes, suffix: str, text: str) -> str:
    if MBOX_START.match(data[:300]) and len(list(islice(split_mbox(io.BytesIO(data)), 2))) > 1:
        return _MAILS
    unmarked = not is_document_suffix(suffix) or data.startswith(text[:10].encode(errors="replace"))
    return _TABULAR if unmarked and looks_tabular(text) else ""
