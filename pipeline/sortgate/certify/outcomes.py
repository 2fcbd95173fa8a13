"""A model's assessment of a labelled row, beside the truth: the per-row scores that stages hand on."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sortgate.data.rows import Row
from sortgate.progress import in_chunks
from sortgate.runtime.decision import Assessment, FieldChances, Guess
from sortgate.runtime.model import C, Calibration, Model, S
from sortgate.text import Reading, Span


@dataclass(frozen=True)
class Outcome:
    id: str
    group: str
    sampled: bool
    label: str | None
    sublabel: str | None
    correct: bool
    sublabel_correct: bool | None
    """Whether type and subclass are both right. None if the row has no subclass to judge by."""
    assessment: Assessment
    field_labels: tuple[str, ...] = ()
    """The labels of the row's fields, such as `urgent=yes`."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes that the row is of. A tagger's rows have none."""
        return (self.label,) if self.label else self.field_labels

    @property
    def missed(self) -> list[str]:
        """Those of them that a wrong guess lacks."""
        return (
            [] if self.correct else [label for label in self.labels if label not in self.assessment.guessed]
        )


def is_correct(row: Row, assessment: Assessment) -> bool:
    """Judge a tagger by every span, and a classifier by its type: a subclass is certified apart."""
    schema, given = assessment.schema, assessment.values
    if given is not None and not schema.named:
        given = {**given, "sublabel": None}
    return schema.agree(given, schema.read(row))


def _is_identical(row: Row, assessment: Assessment) -> bool:
    """Say whether the answer is right and leaves nothing open, which is to agree in both directions."""
    schema, given = assessment.schema, assessment.values
    return schema.agree(given, schema.read(row)) and schema.agree(schema.read(row), given)


def judge(rows: Sequence[Row], assessments: Sequence[Assessment]) -> list[Outcome]:
    """Compare each assessment with its row's labels."""
    subclassed = {row.label for row in rows if row.sublabel}
    subclassed |= {a.guess.label for a in assessments if a.guess and a.guess.sublabel}
    outcomes = []
    for row, assessment in zip(rows, assessments, strict=True):
        correct = is_correct(row, assessment)
        # A row whose subclass was not labelled is left out even if its type is wrong. Keeping only the
        # wrong ones would overstate the error.
        unjudged = row.sublabel is None and (correct or row.label in subclassed or bool(row.fields))
        both = None if unjudged else _is_identical(row, assessment)
        labels = tuple(sorted(assessment.schema.labels(row.fields))) if row.fields else ()
        outcomes.append(
            Outcome(
                row.id, row.group, row.sampled, row.label, row.sublabel, correct, both, assessment, labels
            )
        )
    return outcomes


def score_rows(model: Model[S, C], rows: Sequence[Row], calibration: C | None = None) -> list[S | str]:
    return [
        scores
        for chunk in in_chunks(rows, "scoring")
        for scores in model.score([row.document for row in chunk], calibration)
    ]


def assess_rows(model: Model, rows: Sequence[Row], calibration: Calibration | None) -> list[Assessment]:
    return model.assess(score_rows(model, rows, calibration), calibration)


def write_outcomes(path: Path, outcomes: Iterable[Outcome]) -> None:
    """Write a Parquet file with one flat row for each outcome, which pandas or DuckDB can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist([*map(_record, outcomes)]), path)


def _record(outcome: Outcome) -> dict[str, Any]:
    """What only a task with several fields has is one column of JSON."""
    record = asdict(replace(outcome, assessment=replace(outcome.assessment, own_schema=None)))
    record.update(record.pop("assessment"))
    record["rivals"] = [{"label": label, "chance": chance} for label, chance in record["rivals"].items()]
    guess = record["guess"].pop("fields") if record["guess"] else None
    fields = {"labels": record.pop("field_labels"), "guess": guess, "parts": record.pop("parts")}
    del record["own_schema"]
    if guess or outcome.assessment.own_schema:
        record["fields"] = json.dumps(fields)
    return record


def read_outcomes(path: Path) -> list[Outcome]:
    return [_outcome(record) for record in pq.read_table(path).to_pylist()]


def _outcome(record: dict[str, Any]) -> Outcome:
    guess, spans, read = record.pop("guess"), record.pop("spans"), record.pop("read")
    fields = json.loads(record.pop("fields", None) or "{}")
    assessment = Assessment(
        confidence=record.pop("confidence"),
        guards=tuple(record.pop("guards")),
        guess=Guess(**guess, fields=fields.get("guess")) if guess else None,
        sublabel_guards=tuple(record.pop("sublabel_guards")),
        spans=None if spans is None else tuple(Span(**span) for span in spans),
        read=Reading(**read) if read else None,
        # Bundles of formats 1 and 2 kept no rivals.
        rivals={rival["label"]: rival["chance"] for rival in record.pop("rivals", ())},
        parts=FieldChances(**fields["parts"]) if fields.get("parts") else None,
    )
    return Outcome(**record, assessment=assessment, field_labels=tuple(fields.get("labels", ())))
