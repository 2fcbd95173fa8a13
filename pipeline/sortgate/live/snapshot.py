"""The log's answers as a Parquet source for the pipeline: one row for each text, with its latest answer.

A person's correction wins over the teacher's answer. The latest audits are marked, since they are a random
sample of today's traffic, and so the only rows fit to validate on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import Connection, func, select

from sortgate.data.rows import AUDITED, TRAIN_ONLY
from sortgate.data.settings import ColumnSettings
from sortgate.live.due import FIX, answered
from sortgate.live.home import Home
from sortgate.live.labelling import Labelling
from sortgate.live.log import versions
from sortgate.live.log.requests import Request, find
from sortgate.live.log.schema import Call, labels, requests
from sortgate.live.log.versions import SERVED, Service

_VALIDATING_ROWS = 1500
_WITHHELD_SHARE, _WITHHELD_ROWS = 0.3, 500


@dataclass(frozen=True)
class Snapshot:
    rows: list[Request]
    """Oldest first."""
    validating: set[int]
    unanswerable: list[Request]
    """Audits among those that validate, to which the teacher gave no valid answer."""
    withheld: list[Request]
    """Audits that do not train, so that they can plan the trial."""
    since: int
    """The last request before the traffic changed, or 0."""
    last_request: int
    last_label: int

    @property
    def recent_rows(self) -> int:
        return sum(row.id > self.since for row in self.rows)


def take(connection: Connection, home: Home, service: Service, *, withhold: bool) -> Snapshot:
    """`withhold` is for a task that validates on people's labels, which say little of the teacher."""
    last, since = versions.last_request(connection), service.changed_at
    last_label = connection.scalar(select(func.max(labels.c.id))) or 0
    known = *answered(service.question), requests.c.id.between(1 if _keeps_old(service) else since + 1, last)
    found = list(find(connection, *known, order=requests.c.id.desc(), limit=home.settings.learn.max_rows))
    by_text: dict[str | None, Request] = {}
    for row in (*_corrected(connection, home, last_label), *found):
        by_text.setdefault(row.digest, row)

    audits = [row for row in found if row.audited and row.id > since][:_VALIDATING_ROWS]
    if withhold:
        audits = audits[: min(int(_WITHHELD_SHARE * len(audits)), _WITHHELD_ROWS)]
    drawn = {row.digest for row in audits}
    rows = sorted(
        (row for row in by_text.values() if not withhold or row.digest not in drawn), key=lambda r: r.id
    )
    lost = requests.c.call.in_([Call.INVALID, Call.REFUSED]), requests.c.question == service.question
    among = requests.c.audited, requests.c.id.between(audits[-1].id if audits else last + 1, last)
    return Snapshot(
        rows=rows,
        validating={row.id for row in rows if row.digest in drawn},
        unanswerable=list(find(connection, *lost, *among, limit=_VALIDATING_ROWS)),
        withheld=audits if withhold else [],
        since=since,
        last_request=last,
        last_label=last_label,
    )


def write(snapshot: Snapshot, path: Path, columns: ColumnSettings, kind: str) -> None:
    """Under the task's own names for its columns. After an alarm, the rows since the change count twice."""
    fields = ["id", "text", "split", *(["spans"] if kind == "tag" else ["label", "sublabel", "title"])]
    records = [
        {field: record[field] for field in fields}
        for row in snapshot.rows
        for record in _records(
            row, row.id in snapshot.validating, copies=2 if 0 < snapshot.since < row.id else 1
        )
    ]
    span = pa.struct({"start": pa.int64(), "end": pa.int64(), "label": pa.string()})
    schema = pa.schema({field: pa.list_(span) if field == "spans" else pa.string() for field in fields})
    names = [getattr(columns, field) or field for field in fields]
    partial = path.with_name(f".{path.name}")
    pq.write_table(pa.Table.from_pylist(records, schema).rename_columns(names), partial, compression="zstd")
    partial.replace(path)


def _keeps_old(service: Service) -> bool:
    """Answers from before an alarm help if the inputs changed, and mislead if the teacher did.

    So versions take turns with them and without, until one passes. Later ones do as that one did.
    """
    failures = takewhile(lambda version: version.state not in SERVED, service.trained_since_alarm)
    return len(list(failures)) % 2 == 0


def _records(row: Request, validates: bool, copies: int) -> Iterator[dict[str, object]]:
    labelling = row.labelling or Labelling()
    for copy in range(copies):
        yield {
            "id": f"{row.id}{'-again' * copy}",
            "text": row.text,
            "title": row.title,
            "split": AUDITED if validates else TRAIN_ONLY,
            "label": labelling.label,
            "sublabel": labelling.sublabel,
            "spans": [place._asdict() for place in labelling.spans or ()],
        }


def _corrected(connection: Connection, home: Home, last_label: int) -> Iterator[Request]:
    """The latest first, each with the person's label in place of the teacher's."""
    query = select(requests, labels.c.answer.label("label")).join(labels, labels.c.request == requests.c.id)
    standing = (
        labels.c.queue == FIX,
        ~labels.c.withdrawn,
        labels.c.answer.is_not(None),
        labels.c.id <= last_label,
    )
    known = {choice.label for choice in home.classes.choices}
    for found in connection.execute(query.where(*standing).order_by(labels.c.id.desc())).mappings():
        row = Request(**{name: found[name] for name in requests.columns.keys()})  # noqa: SIM118
        row.answer = found["label"]
        if row.text is not None and row.labelling and row.labelling.types <= known:
            yield row
