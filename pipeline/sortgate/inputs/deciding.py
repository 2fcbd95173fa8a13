"""Reading for a bundle: the columns that it expects, its decisions on records, and their counts."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sortgate.inputs.reader import COLUMN_REMEDY, read
from sortgate.inputs.records import (
    Columns,
    InputError,
    MissingColumnError,
    Record,
    encodable,
    some,
    tell_stderr,
)
from sortgate.runtime.bundle import read_schema, training_columns
from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate
from sortgate.text import Document


def bundle_columns(
    bundle: Path,
    given: Mapping[str, str | None],
    required: Collection[str] = ("text",),
    encoding: str | None = None,
) -> Columns:
    """Choose each field's column: the user's, else training's, else one with the field's name.

    A title or a group that training did not have is not looked for.
    """
    trained = training_columns(bundle)
    guessed = {f for f, name in given.items() if not name and (f in trained or f not in ("title", "group"))}
    names: dict[str, Any] = {
        f: name or trained.get(f, f) for f, name in given.items() if name or f in guessed
    }
    if given.get("title") and "title" not in trained:
        tell_stderr("--title-column has no effect: the model was trained without titles.")
    optional = frozenset(guessed - set(required))
    return Columns(**names, guessed=frozenset(guessed), optional=optional, encoding=encoding)


def labelled_records(
    bundle: Path, data: Path, given: Mapping[str, str | None] | None = None, encoding: str | None = None
) -> Iterator[Record]:
    """Yield records with the bundle's answer columns. `given` holds the user's column options."""
    schema = read_schema(bundle)
    truth = () if schema.named else schema.columns
    names = {field: (given or {}).get(field) for field in ("text", "title", "group", *truth)}
    left_out = defaultdict(list)
    try:
        columns = bundle_columns(bundle, names, ("text", *truth[:1]), encoding)
        for record in read(data, columns.with_fields(schema.compared)):
            if record.problem and record.problem.fails_run:  # A verdict on what is left could mislead.
                raise InputError(record.fault, record.problem.reason)
            if record.left_out:
                left_out[record.left_out].append(record.id)
            elif record.doubt:
                tell_stderr(f"{record.where}: {record.doubt}")
            yield record
    except MissingColumnError as error:
        raise InputError(f"{error} {COLUMN_REMEDY if given else 'Rename the column.'}") from error
    for reason, ids in left_out.items():
        tell_stderr(f"{len(ids):,} of the rows count as having no label ({reason}): {some(ids)}.")


@dataclass
class Tally:
    routes: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    """The reasons for escalating."""
    titled: bool = False

    def count(self, records: list[Record], decisions: list[Decision]) -> None:
        self.titled |= any(record.title for record in records)
        self.routes.update(decision.route for decision in decisions)
        self.reasons.update(r for d in decisions if d.route == "escalate" for r in d.reasons)

    def add(self, other: "Tally") -> None:
        self.titled |= other.titled
        self.routes.update(other.routes)
        self.reasons.update(other.reasons)


def decide_records(gate: Gate, records: list[Record]) -> list[Decision]:
    readable = iter(
        gate.predict(Document(r.text, r.title, encodable(r.id)) for r in records if not r.problem)
    )
    return [
        gate.escalate(encodable(r.id), r.problem.reason, encodable(r.problem.detail))
        if r.problem
        else with_note(next(readable), r)
        for r in records
    ]


def with_note(decision: Decision, record: Record) -> Decision:
    """Add what the model did not read, such as a mail's attachments, to a decision's detail."""
    detail = " ".join(filter(None, (decision.detail, record.note, record.doubt)))
    return replace(decision, detail=encodable(detail)) if record.note or record.doubt else decision
