"""A table of past answers, as the traffic of a replay."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sortgate.data.labels import lookalikes, refuse_joined
from sortgate.errors import SortgateError
from sortgate.inputs import Columns, Record, read
from sortgate.inputs.reader import COLUMN_REMEDY, first_table
from sortgate.inputs.records import MissingColumnError, Tell, some
from sortgate.inputs.table import column_key, holds_spans
from sortgate.live.classes import Choice, Classes, spelling
from sortgate.live.labelling import InvalidReplyError, Labelling, check_reply
from sortgate.text import Document, normalise

MAX_ROWS, MAX_CLASSES = 1_000_000, 2000
_ROWS_TO_PEEK = 1000


@dataclass(frozen=True)
class PastAnswer:
    document: Document
    answer: Any
    truth: Labelling | None
    """None if the row has no label. Empty if its label is none of the teacher's classes."""


@dataclass(frozen=True)
class Stream:
    classes: Classes
    rows: list[PastAnswer]
    left_out: int


def read_stream(
    path: Path, columns: Columns, answer_column: str, label_column: str | None, tell: Tell
) -> Stream:
    field = "spans" if _holds_spans(path, columns, answer_column) else "label"
    records = _records(path, replace(columns, **{field: answer_column}), tell)  # type: ignore[arg-type]
    truths = records
    if label_column:
        truths = _records(path, replace(columns, **{field: label_column}), lambda _: None)  # type: ignore[arg-type]

    kept, remarks = [], defaultdict(list)
    for record, truth in zip(records, truths, strict=True):
        place = record.where.removeprefix(f"{path} ")
        if fault := _fault(record):
            remarks["Left out", fault].append(place)
            continue
        kept.append((record, truth if label_column else None))
        if truth.problem and (fault := _fault(truth)):
            remarks["Did not score", fault].append(place)
    for (done, fault), places in remarks.items():
        tell(f"{done} {len(places):,} of the rows ({fault}): {some(places)}.")
    classes = _classes([record for record, _ in kept], field, answer_column)
    for sentence in lookalikes(choice.label for choice in classes.choices):
        tell(sentence)
    rows = [
        PastAnswer(Document(record.text, record.title, record.id), _given(record), _truth(truth, classes))
        for record, truth in kept
    ]
    return Stream(classes, rows, len(records) - len(rows))


def _holds_spans(path: Path, columns: Columns, name: str) -> bool:
    table = first_table(path, replace(columns, label=name), _ROWS_TO_PEEK)
    return any(holds_spans(row.cells.get(column_key(name))) for row in (table.rows if table else ()))


def _records(path: Path, columns: Columns, tell: Tell) -> list[Record]:
    records = []
    try:
        for record in read(path, columns, tell):
            if record.is_document and not path.is_dir():
                raise SortgateError(
                    f"{path} is no table. Give one with a column of texts and one of answers."
                )
            if record.problem and record.problem.fails_run:
                raise SortgateError(record.fault)
            records.append(record)
            if len(records) > MAX_ROWS:
                raise SortgateError(f"{path} has more than {MAX_ROWS:,} rows. Replay a part of it.")
    except MissingColumnError as error:
        raise SortgateError(f"{error} {COLUMN_REMEDY}") from error
    return records


def _fault(record: Record) -> str | None:
    if record.problem:
        return record.problem.detail.rstrip(".")
    if record.left_out:
        return record.left_out
    if not record.text.strip():
        return "no text"
    return None if spelling(record.label) or record.spans is not None else "no answer"


def _given(record: Record) -> Any:
    return record.label if record.spans is None else list(record.spans)


def _classes(records: list[Record], field: str, column: str) -> Classes:
    """Names that differ only in case or spacing are one, under its commonest spelling."""
    names = Counter(
        name
        for r in records
        for name in ([s.label for s in r.spans or ()] if field == "spans" else [r.label])
    )
    spelt = {spelling(name): " ".join(normalise(name).split()) for name, _ in reversed(names.most_common())}
    if len(spelt) > MAX_CLASSES:
        raise SortgateError(
            f'The column "{column}" holds {len(spelt):,} different answers, and a task has at most '
            f"{MAX_CLASSES:,} classes. Name the column that holds only the class."
        )
    if len(spelt) < (1 if field == "spans" else 2):
        raise SortgateError(f'The column "{column}" holds fewer than two different answers. Name another.')
    refuse_joined(((record.id, record.label) for record in records), spelt.values())
    return Classes("tag" if field == "spans" else "classify", tuple(map(Choice, sorted(spelt.values()))))


def _truth(record: Record | None, classes: Classes) -> Labelling | None:
    if not record or _fault(record):
        return None
    try:
        return check_reply(_given(record), classes, record.text)
    except InvalidReplyError:
        return Labelling()
