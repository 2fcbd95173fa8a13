"""Normalise documents and their answers: two levels of label, or several fields."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sortgate.data.build import Cleaned
from sortgate.data.fields import read_cells, with_choices
from sortgate.data.labels import merged_spellings, unify_spellings
from sortgate.data.readers import LeftOutRow
from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError, plural
from sortgate.runtime.classify import TYPE_HEAD, Heads, field_heads, subclass_head
from sortgate.schema import InvalidAnswerError, Schema
from sortgate.schema.specs import to_specs
from sortgate.text import normalise


def clean(rows: Sequence[Row], settings: DatasetSettings) -> Cleaned:
    if schema := settings.answer_schema:
        return _clean_fields(rows, schema)
    types = unify_spellings(row.label for row in rows if row.label)
    subclasses = unify_spellings(row.sublabel for row in rows if row.sublabel)
    cleaned = Cleaned(merged_spellings=merged_spellings(subclasses) | merged_spellings(types))
    for row in rows:
        label = row.label and types[row.label] and settings.labels.apply(types[row.label])
        sublabel = row.sublabel and settings.sublabels.apply(subclasses[row.sublabel])
        if isinstance(row, LeftOutRow):
            cleaned.drop(row, row.reason)
        elif not (text := normalise(row.text)):
            cleaned.drop(row, "empty text")
        elif not row.label:
            cleaned.unlabelled.append(replace(row, text=text))
        elif not label or (row.sublabel and not sublabel):
            cleaned.drop(row, "dropped by a label rule")
        else:
            cleaned.rows.append(
                replace(row, text=text, title=normalise(row.title), label=label, sublabel=sublabel)
            )
    return cleaned


def _clean_fields(rows: Sequence[Row], schema: Schema) -> Cleaned:
    schema = with_choices(schema, [row.fields or {} for row in rows])
    cleaned, learnt, faults = Cleaned(schema=schema), schema.compared, []
    for row in rows:
        if isinstance(row, LeftOutRow):
            cleaned.drop(row, row.reason)
            continue
        try:
            values = None if row.fields is None else read_cells(learnt, row.fields)
        except InvalidAnswerError as error:
            faults.append(f"  row {row.id}: {error}")
            continue
        if not (text := normalise(row.text)):
            cleaned.drop(row, "empty text")
        elif values:
            cleaned.rows.append(replace(row, text=text, title=normalise(row.title), fields=values))
        elif any((row.fields or {}).values()):
            cleaned.drop(row, "a field is blank, and is not nullable")
        else:
            cleaned.unlabelled.append(replace(row, text=text, fields=None))
    if faults:
        heading = f"The fields do not fit {plural(len(faults), 'row')}. Correct them, or the field's type:"
        raise SortgateError("\n".join([heading, *faults[:10]]))
    return cleaned


def describe_answers(schema: Schema, train: Sequence[Row]) -> dict[str, Any]:
    """Return what model.json holds of the fields: their specs, and how often training has each answer."""
    counts = Counter(json.dumps(row.fields) for row in train)
    answers = [[json.loads(answer), rows] for answer, rows in sorted(counts.items())]
    return {"fields": to_specs(schema), "answers": answers}


def label_set(train: Sequence[Row]) -> Heads:
    if train[0].fields:
        if not (heads := field_heads([row.fields or {} for row in train])):
            raise SortgateError("Every training row has the same answer. Add rows with other answers.")
        return heads
    types = Counter(str(row.label) for row in train)
    if len(types) < 2:
        raise SortgateError(
            f'Every training row has the label "{train[0].label}". Add distinct rows of at least one more '
            'class; a class named "other" is always escalated.'
        )
    heads = {TYPE_HEAD: dict(sorted(types.items()))}
    for label in heads[TYPE_HEAD]:
        if subclasses := Counter(row.sublabel for row in train if row.label == label and row.sublabel):
            heads[subclass_head(label)] = dict(sorted(subclasses.items()))
    return heads
