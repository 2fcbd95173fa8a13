"""From records to decisions, and their counts: what the engines of `predict` share."""

from collections import Counter
from dataclasses import dataclass, field, replace

from sortgate.inputs.records import Record, encodable
from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate
from sortgate.text import Document


@dataclass
class Tally:
    routes: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    """Of the escalations."""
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
    """With what the model did not read, such as a mail's attachments, in its detail."""
    detail = " ".join(filter(None, (decision.detail, record.note, record.doubt)))
    return replace(decision, detail=encodable(detail)) if record.note or record.doubt else decision
