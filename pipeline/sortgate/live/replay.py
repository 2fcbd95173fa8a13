"""What a gate would have saved: a table of past answers, fed in its order to the real router and `learn`.

No rows pass while a model is trained.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from sortgate.certify.intervals import Estimate, proportion
from sortgate.data.fields import Cells, read_cells, with_choices
from sortgate.data.labels import lookalikes, refuse_joined
from sortgate.errors import SortgateError
from sortgate.inputs import Columns, Record, read
from sortgate.inputs.reader import COLUMN_REMEDY, first_table
from sortgate.inputs.records import MissingColumnError, Tell, some
from sortgate.inputs.table import column_key, holds_spans, labels_in
from sortgate.live import lifecycle, requests, schedule
from sortgate.live.accounting import Input
from sortgate.live.answer import Answer, hand_back
from sortgate.live.learn import check_installed, learn
from sortgate.live.lifecycle import State
from sortgate.live.requests import Reply, Request
from sortgate.live.router import Router
from sortgate.live.settings import NO_TEACHER
from sortgate.live.start import task_files
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask, open_task
from sortgate.live.whole_table import LabelledTable, TableCertificate, label_table, why_not
from sortgate.progress import progress
from sortgate.project import workspace
from sortgate.project.fields import FieldOptions
from sortgate.runtime.bundle import open_bundle
from sortgate.runtime.encoder import Embeddings
from sortgate.schema import CLASSES, SPANS, Choice, InvalidAnswerError, Schema, Values
from sortgate.schema.field import spelling
from sortgate.schema.file import show_classes
from sortgate.text import Document, normalise

MAX_ROWS, MAX_CLASSES = 1_000_000, 2000
FINAL_ROWS = 1000
_ROWS_TO_PEEK, _BATCH_ROWS = 1000, 25


@dataclass(frozen=True)
class PastAnswer:
    document: Document
    answer: Any
    truth: Any = None
    """What people said, as `answer` is what the LLM did. None if the row has no label."""


@dataclass(frozen=True)
class Stream:
    schema: Schema
    rows: list[PastAnswer]
    left_out: int = 0


@dataclass(frozen=True)
class Step:
    """What became of one row."""

    called: bool
    accepted: bool
    """By the gate, even if it was audited."""
    differed: bool | None
    """None unless the gate answered."""
    labels: set[str]
    missed: set[str]
    """The teacher's labels, and those of them that the gate's answer lacks."""
    right: bool | None
    teacher_right: bool | None
    """None without a label."""


@dataclass(frozen=True)
class Change:
    row: int
    version: int
    state: str
    note: str


@dataclass(frozen=True)
class Replay:
    risk_budget: float
    steps: list[Step]
    history: list[Change]
    left_out: int
    certificate: TableCertificate | None = None
    """Only a table has one."""

    def figures(self) -> dict[str, Any]:
        states, steps = [change.state for change in self.history], self.steps
        figures = {
            "rows": len(steps),
            "left_out": self.left_out,
            "risk_budget": self.risk_budget,
            "saved": _mean([not step.called for step in steps]),
            "saved_by_gate": _mean([step.differed is not None for step in steps]),
            "disagreement": _mean([step.differed for step in steps]),
            "disagreement_of_all": _mean([bool(step.differed) for step in steps]),
            "missed": {label: found.value for label, found in self.missed().items()},
            "final_coverage": _mean([step.accepted for step in steps[-FINAL_ROWS:]]),
            "versions": states.count(State.SERVING),
            "alarms": states.count(State.ALARM),
        }
        if (accuracy := _mean([step.right for step in steps])) is None:
            return figures
        return figures | {"accuracy": accuracy, "teacher_accuracy": _mean([s.teacher_right for s in steps])}

    def missed(self) -> dict[str, Estimate]:
        """Return the share of each class's rows that the gate answered as another, the highest first."""
        misses = defaultdict(list)
        for step in self.steps:
            for label in step.labels:
                misses[label].append(label in step.missed)
        found = {label: share for label, own in sorted(misses.items()) if (share := proportion(own))}
        return dict(sorted(found.items(), key=lambda item: -item[1].value))


def replay(
    stream: Stream,
    risk_budget: float,
    preset: str | None = None,
    seed: int = 0,
    tell: Tell = print,
    embeddings: Embeddings | None = None,
    as_table: bool = False,
) -> Replay:
    """Replay the rows as traffic, in their order, or as one table that `route --learn` labels."""
    embeddings = Embeddings() if embeddings is None else embeddings
    with temporary_task(stream, risk_budget, preset) as task:
        if as_table:
            labelled = _label(task, stream.rows, seed, tell, embeddings)
            return replace(summarise(task, stream, labelled.answers), certificate=labelled.certificate)
        return summarise(task, stream, feed(task, stream.rows, seed, tell, embeddings))


@contextmanager
def temporary_task(stream: Stream, risk_budget: float, preset: str | None = None) -> Iterator[LiveTask]:
    with tempfile.TemporaryDirectory(prefix="sortgate-replay-") as folder:
        with workspace.written(
            Path(folder), task_files("replay", stream.schema, NO_TEACHER, preset, risk_budget)
        ):
            task = open_task(folder)
        check_installed(task, [row.document for row in stream.rows])
        with task:
            yield task


def feed(
    task: LiveTask, rows: list[PastAnswer], seed: int, tell: Tell, embeddings: Embeddings
) -> list[Answer]:
    """Route the rows, and train whenever that is due. The router sees only the answers that it asks for."""
    routed = []
    with Router(task) as router, progress(None, "replaying", " rows", len(rows)) as bar:
        router.coin.seed(seed)
        router.open_bundle = partial(open_bundle, embeddings=embeddings)
        for start in range(0, len(rows), _BATCH_ROWS):
            batch = rows[start : start + _BATCH_ROWS]
            past = iter(batch)
            for answers in router.begin((Input(row.document) for row in batch), hands_back=True):
                routed += answers
                pairs = zip(answers, past, strict=False)
                hand_back(task, [(new.request_id, old.answer) for new, old in pairs if new.ask_teacher])
            bar.update(len(batch))
            if len(routed) < len(rows) and schedule.is_due(task):
                tell(f"Row {len(routed):,}: {learn(task, embeddings=embeddings)}")
    return routed


def _label(
    task: LiveTask, rows: list[PastAnswer], seed: int, tell: Tell, embeddings: Embeddings
) -> LabelledTable:
    """The teacher gives each text the first answer that the table has for it."""
    inputs = [Input(row.document) for row in rows]
    said = {item.text: row.answer for item, row in zip(inputs[::-1], rows[::-1], strict=True)}
    with Router(task, teacher=said.get) as router:
        router.coin.seed(seed)
        if reason := why_not(router, inputs):
            tell(f"{reason}, so it goes to the teacher.")
            return LabelledTable(router.route(row.document for row in rows), None)
        return label_table(router, inputs, tell, embeddings)


def summarise(task: LiveTask, stream: Stream, answers: list[Answer]) -> Replay:
    with task.log.read() as connection:
        logged = {row.id: row for row in requests.find(connection)}
        events = lifecycle.read_events(connection)
    pairs = zip(answers, stream.rows, strict=True)
    steps = [_step(task.schema, logged[answer.request_id], row) for answer, row in pairs]
    history = [Change(e["request"], e["version"], e["state"], e["note"]) for e in events]
    return Replay(task.settings.risk_budget, steps, history, stream.left_out)


def _step(schema: Schema, logged: Request, row: PastAnswer) -> Step:
    teacher, truth = (
        Reply.parsed(given, schema, row.document.text).values for given in (row.answer, row.truth)
    )
    gate = logged.guessed if logged.source == "gate" else None
    labels = schema.labels(teacher) if teacher else set()

    def is_right(values: Values | None) -> bool | None:
        return None if row.truth is None else schema.agree(values, truth)

    return Step(
        called=logged.call not in (None, Call.CACHED) or bool(logged.call and logged.audited),
        accepted=logged.accepted,
        differed=not schema.agree(gate, teacher) if gate else None,
        labels=labels,
        missed=labels - schema.labels(gate) if gate else set(),
        right=is_right(gate or logged.answered),
        teacher_right=is_right(teacher),
    )


def _mean(values: list[bool | None] | list[bool]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def read_stream(
    path: Path, columns: Columns, answer_column: str, label_column: str | None, tell: Tell
) -> Stream:
    table = first_table(path, replace(columns, label=answer_column), _ROWS_TO_PEEK)
    cells = (row.cells.get(column_key(answer_column)) for row in (table.rows if table else ()))
    form = SPANS if any(map(holds_spans, cells)) else CLASSES

    def records_with(column: str, tell: Tell) -> list[Record]:
        named: dict[str, Any] = {form.columns[0]: column}
        return _records(path, replace(columns, **named), tell)

    records = records_with(answer_column, tell)
    truths = records_with(label_column, lambda _: None) if label_column else records
    kept, rows, remarks = [], [], defaultdict(list)
    for record, truth in zip(records, truths, strict=True):
        place = record.where.removeprefix(f"{path} ")
        if fault := _fault(record):
            remarks["Left out", fault].append(place)
            continue
        if truth.problem and (fault := _fault(truth)):
            remarks["Did not score", fault].append(place)
        given = form.read(truth) if label_column and not _fault(truth) else None
        kept.append(record)
        rows.append(PastAnswer(Document(record.text, record.title, record.id), form.read(record), given))
    for (done, fault), places in remarks.items():
        tell(f"{done} {len(places):,} of the rows ({fault}): {some(places)}.")
    schema = _schema_of(kept, form, answer_column)
    for sentence in lookalikes(entry.label for entry in schema.entries):
        tell(sentence)
    known = {spelling(entry.label) for entry in schema.entries}
    labelled = {label for row in rows if row.truth for label in form.labels(row.truth)}
    if labelled and not known & set(map(spelling, labelled)):
        raise SortgateError(
            f'No label in "{label_column}" ({some(sorted(labelled))}) is among the answers '
            f'in "{answer_column}" '
            f"({some([entry.label for entry in schema.entries])}). Spell them alike."
        )
    return Stream(schema, rows, len(records) - len(rows))


def has_fields(path: Path, columns: Columns, options: FieldOptions) -> bool:
    """Say whether these answer columns are more than one class, or spans."""
    [(name, type), *others] = options.types.items()
    if others or type or options.within:
        return True
    table = first_table(path, replace(columns, label=name), _ROWS_TO_PEEK)
    cells = [row.cells.get(column_key(name)) for row in (table.rows if table else ())]
    return not any(map(holds_spans, cells)) and any(len(labels_in(cell)) > 1 for cell in cells)


def read_field_stream(
    path: Path, columns: Columns, options: FieldOptions, label_columns: list[str], tell: Tell
) -> Stream:
    """Read answers with several fields. A replay gives no text to anyone, so it needs no stand-ins."""
    names = tuple(options.types)
    records = _records(path, replace(columns, fields=names), tell)
    schema = with_choices(options.schema_of(records), [record.fields or {} for record in records])
    for line in show_classes(schema):
        tell(f"The field {line.strip()}")
    truths: list[Cells | None] = [None] * len(records)
    if label_columns:
        labelled = _records(path, replace(columns, fields=tuple(label_columns)), lambda _: None)
        truths = [
            {name: (r.fields or {}).get(c) for name, c in zip(names, label_columns, strict=True)}
            for r in labelled
        ]
    schema, rows, left_out = schema.compared, [], defaultdict(list)
    for record, truth in zip(records, truths, strict=True):
        try:
            answer = None if _fault(record) else read_cells(schema, record.fields or {})
            fault = _fault(record) or "no answer"
        except InvalidAnswerError as error:
            answer, fault = None, str(error).rstrip(".")
        if answer:
            given = truth if truth and any(truth.values()) else None
            rows.append(
                PastAnswer(Document(record.text, record.title, record.id), answer, _truth(schema, given))
            )
        else:
            left_out[fault].append(record.where.removeprefix(f"{path} "))
    for fault, places in left_out.items():
        tell(f"Left out {len(places):,} of the rows ({fault}): {some(places)}.")
    if not rows:
        raise SortgateError(f"No row of {path} has a text and a valid answer.")
    return Stream(schema, rows, len(records) - len(rows))


def _truth(schema: Schema, cells: Cells | None) -> Any:
    """A label that the LLM never gave stays as it is, and so agrees with no answer."""
    try:
        return read_cells(schema, cells) if cells else None
    except InvalidAnswerError:
        return cells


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
    return None if spelling(record.label) or record.spans is not None or record.fields else "no answer"


def _schema_of(records: list[Record], form: Schema, column: str) -> Schema:
    """Names that differ only in case or spacing are one, under their commonest spelling."""
    names = Counter(name for record in records for name in sorted(form.labels(form.read(record))))
    spelt = {spelling(name): " ".join(normalise(name).split()) for name, _ in reversed(names.most_common())}
    if len(spelt) > MAX_CLASSES:
        raise SortgateError(
            f'The column "{column}" holds {len(spelt):,} different answers, and a task has at most '
            f"{MAX_CLASSES:,} classes. Name the column that holds only the class."
        )
    if len(spelt) < form.fields[0].least_choices:
        raise SortgateError(f'The column "{column}" holds fewer than two different answers. Name another.')
    refuse_joined(((record.id, record.label) for record in records), spelt.values())
    return Schema.of_kind(form.kind, tuple(map(Choice, sorted(spelt.values()))))
