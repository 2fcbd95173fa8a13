"""What the report says of an answer with several fields: each one's figures, and what each costs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.certify.intervals import Rate, Statistic, proportion
from sortgate.certify.scorecard import (
    FIELD,
    Evaluation,
    Figure,
    Mark,
    Side,
    compared,
    marks,
    scorecard_figures,
)
from sortgate.data.rows import Row
from sortgate.report.tables import Cell, Details, ReportTable, mistakes
from sortgate.runtime.decision import UNKNOWN, Decision
from sortgate.schema import Schema, Values
from sortgate.schema.named import NamedField, ScoreField, SetField, spelt


def schema_of(side: Side[Any, Any]) -> Schema:
    return side.bundle.model.unread("empty").schema.compared


def figures(evaluation: Evaluation) -> Iterator[Figure]:
    yield from scorecard_figures(evaluation, mark_rows, "The whole answer is right")
    for field in schema_of(evaluation.model).named:
        name = field.name
        yield compared(f"field_accuracy_{name}", f"{name} is right", evaluation, partial(_accuracy, field))
        if isinstance(field, SetField):
            yield compared(
                f"field_micro_f1_{name}", f"Micro-F1 of {name}", evaluation, partial(micro_f1, field)
            )


def mark_rows(side: Side[Any, Any]) -> list[list[Mark]]:
    fields = schema_of(side).named

    def classes(values: Values) -> list[tuple[str, str]]:
        return [(FIELD + field.name, label) for field in fields for label in field.labels(values)]

    return [marks(classes(truth), classes(guess)) for guess, truth in _pairs(side)]


def details(evaluation: Evaluation, quote: bool, bound: float) -> Details:
    side = evaluation.model
    schema = schema_of(side)

    def describe(item: Row | Decision) -> str:
        answer = item if isinstance(item, Row) else item.guess
        return schema.show(answer.fields, "") if answer and answer.fields else ""

    confusion = []
    if single := next((field for field in schema.named if not isinstance(field, SetField)), None):
        name = single.name
        confusion = [(spelt(truth[name]), spelt(guess.get(name, UNKNOWN))) for guess, truth in _pairs(side)]
    return Details([_by_field(side, bound), _by_label(side), mistakes(side, describe, quote)], confusion)


def _pairs(side: Side) -> list[tuple[Values, Values]]:
    """Return each row's guess and its truth."""
    pairs = zip(side.outcomes, side.rows, strict=True)
    return [(outcome.assessment.values or {}, row.fields or {}) for outcome, row in pairs]


def _right(field: NamedField, side: Side) -> NDArray[np.bool_]:
    return np.array([field.agree(guess, truth) for guess, truth in _pairs(side)], bool)


def _accuracy(field: NamedField, side: Side) -> Statistic:
    return Rate(_right(field, side))


def micro_f1(field: NamedField, side: Side) -> Statistic:
    labels = [(field.labels(guess), field.labels(truth)) for guess, truth in _pairs(side)]
    hits = np.array([len(guess & truth) for guess, truth in labels])
    sizes = np.array([len(guess) + len(truth) for guess, truth in labels])
    return lambda rows: 2 * hits[rows].sum() / max(sizes[rows].sum(), 1)


def _by_field(side: Side, bound: float) -> ReportTable:
    fields = schema_of(side).named
    right = {field.name: _right(field, side) for field in fields}
    assessments = [outcome.assessment for outcome in side.outcomes]
    allowed = np.array([not assessment.guards for assessment in assessments])
    chances = {
        name: np.array([a.parts.fields[name] if a.parts else 0 for a in assessments]) for name in right
    }

    def coverage(names: list[str]) -> float:
        """Return the most that any threshold accepts within the bound, if only these fields count."""
        confidence = np.prod([chances[name] for name in names], axis=0)[allowed]
        wrong = ~np.all([right[name] for name in names], axis=0)[allowed]
        accepted = np.arange(1, len(wrong) + 1)
        within = wrong[np.argsort(-confidence, kind="stable")].cumsum() <= bound * accepted
        return float(accepted[within].max(initial=0) / len(allowed))

    note, costs = "An answer is right if all these fields are.", {}
    if len(fields) > 1:
        whole = coverage(list(right))
        costs = {name: coverage([other for other in right if other != name]) - whole for name in right}
        note += " A field's cost is the share of rows more that the best threshold would accept without it."
        if costs[(costliest := max(fields, key=lambda field: costs[field.name])).name] > 0:
            note += f" {costliest.name} costs most coverage. {_advice(costliest)}"
    rows: list[list[Cell]] = [
        [
            f.name,
            f.summary,
            proportion(right[f.name]),
            proportion(~right[f.name][side.accepted]),
            costs.get(f.name, ""),
        ]
        for f in fields
    ]
    columns = ("Field", "Type", "Right", "Wrong, of those accepted", "Cost in coverage")
    return ReportTable("Fields", columns, rows, note)


def _advice(field: NamedField) -> str:
    if isinstance(field, ScoreField):
        return "To loosen it, raise its `within` in params.yaml."
    return "To loosen it, merge the values that the model confuses, or leave the field out."


def _by_label(side: Side) -> ReportTable:
    schema = schema_of(side)
    labels = [(schema.labels(guess), schema.labels(truth)) for guess, truth in _pairs(side)]
    rows = []
    for label in schema.all_labels:
        guessed, actual = np.array([(label in guess, label in truth) for guess, truth in labels]).T
        f1 = float(2 * (guessed & actual).sum() / (guessed.sum() + actual.sum())) if actual.any() else None
        rows.append((label, int(actual.sum()), int(guessed.sum()), f1))
    return ReportTable("F1 per label", ("Label", "Test rows", "Guessed", "F1"), rows)
