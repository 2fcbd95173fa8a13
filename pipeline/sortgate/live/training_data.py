"""The log's answers as rows to train on: one for each text, with its latest answer.

A person's correction wins over the teacher's answer. Answers to an earlier teacher, prompt or list of classes
still train, but only the latest ones validate.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import Connection, func, select

from sortgate.certify.monitor import last_surprise
from sortgate.data.rows import AUDITED, TRAIN_ONLY
from sortgate.data.settings import ColumnSettings
from sortgate.live.lifecycle import Deployment
from sortgate.live.requests import STANDING_FIXES, Reply, Request, as_request, find
from sortgate.live.schedule import ANSWERED
from sortgate.live.tables import labels, requests
from sortgate.live.task import LiveTask
from sortgate.schema import Schema

_VALIDATING_ROWS, _LEAST_RECENT_ROWS = 1500, 50
_RENAME_ROWS, _RENAME_SHARE = 3, 0.7


@dataclass(frozen=True)
class Snapshot:
    rows: list[Request]
    """Oldest first, each with its answer under today's classes."""
    fixed: set[int]
    """The requests whose answer is a person's."""
    since: int
    """The last request before the traffic or the teacher changed, or 0."""
    dropped: int
    """Answers whose class is gone."""
    last_request: int
    last_label: int

    @property
    def recent(self) -> list[Request]:
        return [row for row in self.rows if row.id > self.since]

    @property
    def validating(self) -> set[int]:
        """The requests that may be held out. A fix always trains."""
        return {row.id for row in self.recent[-_VALIDATING_ROWS:]} - self.fixed

    def without_old_answers(self) -> "Snapshot":
        return replace(self, rows=[row for row in self.rows if row.id > self.since or row.id in self.fixed])


def take_snapshot(task: LiveTask, connection: Connection, deployment: Deployment) -> Snapshot:
    last_label = connection.scalar(select(func.max(labels.c.id))) or 0
    known = ANSWERED, requests.c.id <= deployment.last_request
    answered = list(find(connection, *known, order=requests.c.id.desc(), limit=task.settings.learn.max_rows))
    query = select(requests, labels.c.answer.label("fix")).join(labels, labels.c.request == requests.c.id)
    query = query.where(*STANDING_FIXES, labels.c.id <= last_label, requests.c.text.is_not(None))
    fixes = [
        replace(as_request(r), answer=r.fix) for r in connection.execute(query.order_by(labels.c.id.desc()))
    ]

    renamed, by_text = _renamed_answers(answered), dict[str | None, Request]()
    for row in (*fixes, *answered):
        answer = json.loads(renamed.get(str(row.answer), str(row.answer)))
        if row.digest not in by_text and (values := Reply.parsed(answer, task.schema, row.text or "").values):
            by_text[row.digest] = replace(row, answer=json.dumps(values))
    rows = sorted(by_text.values(), key=lambda row: row.id)
    since = max(deployment.last_change(task), _unannounced_change(task.schema, answered))
    return Snapshot(
        rows=rows,
        fixed={row.id for row in fixes},
        since=since if sum(row.id > since for row in rows) >= _LEAST_RECENT_ROWS else 0,
        dropped=len({row.digest for row in (*fixes, *answered)}) - len(rows),
        last_request=deployment.last_request,
        last_label=last_label,
    )


def write_snapshot(snapshot: Snapshot, schema: Schema, columns: ColumnSettings, path: Path) -> None:
    """Write it as a source, under the recipe's own names for its columns."""
    validating, records, schema = snapshot.validating, [], schema.compared
    for row in snapshot.rows:
        record = {"id": str(row.id), "text": row.text, "title": row.title}
        record["split"] = AUDITED if row.id in validating else TRAIN_ONLY
        cells = schema.to_cells(row.answered, row.text or "")
        if schema.named:  # A null is written out, since a blank would leave it open whether there is one.
            cells = {field.column: cells["fields"][field.name] for field in schema.named}
        records.append(record | {name: _as_text(cell) for name, cell in cells.items()})
    fields = ["id", "text", "split", *(["title"] if columns.title else []), *schema.columns]
    table = pa.Table.from_pylist(records, pa.schema(dict.fromkeys(fields, pa.string())))
    partial = path.with_name(f".{path.name}")
    partial.touch(0o600)
    names = [vars(columns).get(field) or field for field in fields]
    pq.write_table(table.rename_columns(names), partial, compression="zstd")
    partial.replace(path)


def _unannounced_change(schema: Schema, answered: list[Request]) -> int:
    """Return the last request before a change that the models' guesses show, or 0."""
    rows = [row for row in reversed(answered) if row.confidence is not None]
    differed = (not schema.agree(row.guessed, row.answered) for row in rows)
    place = last_surprise((row.confidence or 0.0 for row in rows), differed)
    return 0 if place is None else rows[place].id - 1


def _as_text(cell: object) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, default=vars)


def _renamed_answers(answered: list[Request]) -> dict[str, str]:
    """Map a class that is gone to what the teacher now says where the model still guesses that class."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for row in answered:
        if row.reasons == "class_changed":
            votes[str(row.guess)][str(row.answer)] += 1
    best = {old: counts.most_common(1)[0] for old, counts in votes.items()}
    return {
        old: new
        for old, (new, n) in best.items()
        if n >= max(_RENAME_ROWS, _RENAME_SHARE * votes[old].total())
    }
