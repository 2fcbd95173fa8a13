"""`init --field`: types from columns, and sets in the forms that tools export."""

import json

import pandas as pd
import pytest

from own_data import write_csv
from sortgate import inputs
from sortgate.data.fields import guess_spec, read_cells, with_choices
from sortgate.errors import SortgateError
from sortgate.project.columns import find_field_columns
from sortgate.project.fields import FieldOptions

SETS = [["a", "b"], ["a"], [], ["b", "c d"], ["c d"], ["b"]]
TEXTS = [f"text {number}" for number in range(len(SETS))]


def lines(path, make):
    path = path.with_suffix(".jsonl")
    path.write_text(
        "".join(json.dumps(make(n, t, s)) + "\n" for n, (t, s) in enumerate(zip(TEXTS, SETS, strict=True)))
    )
    return path


def cells(path, spell, **more):
    rows = [
        {"id": n, "text": t, "label": spell(s), **more}
        for n, (t, s) in enumerate(zip(TEXTS, SETS, strict=True))
    ]
    return write_csv(path.with_suffix(".csv"), rows)


def parquet(path):
    pd.DataFrame({"text": TEXTS, "label": SETS}).to_parquet(path := path.with_suffix(".parquet"))
    return path


def numpy_csv(path):
    pd.read_parquet(parquet(path)).to_csv(path := path.with_suffix(".csv"), index=False)
    return path


def label_studio(number, text, labels):
    result = [{"from_name": "label", "type": "choices", "value": {"choices": labels}}] if labels else []
    return {"id": number, "data": {"text": text}, "annotations": [{"id": number + 1, "result": result}]}


FORMS = {
    "parquet": parquet,
    "pandas csv": numpy_csv,
    "json cells": lambda path: cells(path, json.dumps),
    "python cells": lambda path: cells(path, repr),
    "commas": lambda path: cells(path, ", ".join),
    "bars": lambda path: cells(path, "|".join),
    "doccano csv": lambda path: cells(path, "#".join, Comments="[]"),
    "doccano": lambda path: lines(path, lambda n, t, s: {"id": n, "text": t, "label": s, "Comments": []}),
    "prodigy": lambda path: lines(path, lambda n, t, s: {"text": t, "accept": s, "answer": "accept"}),
    "spacy": lambda path: lines(
        path, lambda n, t, s: {"text": t, "label": {k: float(k in s) for k in ("a", "b", "c d")}}
    ),
    "label studio": lambda path: lines(path, label_studio),
    "label studio csv": lambda path: cells(
        path, lambda s: json.dumps({"choices": s}) if len(s) > 1 else "".join(s), annotation_id=1, annotator=1
    ),
}


def answers(path, *fields):
    schema = find_field_columns(path, {}, FieldOptions(fields), None).schema
    records = [r for r in inputs.read(path, inputs.Columns().with_fields(schema)) if not r.left_out]
    schema = with_choices(schema, [record.fields for record in records])
    return [read_cells(schema, record.fields) for record in records]


@pytest.mark.parametrize("form", FORMS)
def test_a_set_is_read_the_same_in_every_form(tmp_path, form):
    assert answers(FORMS[form](tmp_path / "data"), "label") == [{"label": labels} for labels in SETS]


def test_a_rejected_annotation_is_no_empty_set(tmp_path):
    def make(number, text, labels):
        return {"text": text, "accept": labels, "answer": "accept" if labels else "ignore"}

    assert answers(lines(tmp_path / "data", make), "accept") == [{"accept": s} for s in SETS if s]


@pytest.mark.parametrize(
    ("column", "spec"),
    [
        (["Yes", "no", ""], {"type": "yes_no", "nullable": True}),
        (["1", "0"], {"type": "yes_no"}),
        (["1", "7.0", "3"], {"type": "score", "min": 1, "max": 7, "within": 0}),
        (["404", "200"], {"type": "choice"}),
        (["Fire, theft", "Flood", "C#"], {"type": "choice"}),
        ([["a"], ["b"]], {"type": "choice"}),
        ([["a", "b"], "C#", "Fire, theft"], {"type": "set", "separator": ";"}),
        (["a;b", "a", "b"], {"type": "set", "separator": ";"}),
    ],
)
def test_a_column_tells_its_type(column, spec):
    assert guess_spec("x", column) == spec


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        ([f"Because of {n}" for n in range(30)], "--field x:text"),
        (["0.5", "0.25"], "fractions"),
        (["1", "2", "5", "#DIV/0!"], 'but also "#DIV/0!"'),
        ([*"12345" * 5, "75"], "one row has 75"),
        (["a", "A"], "in every row"),
        (["", ""], "blank"),
    ],
)
def test_a_column_that_cannot_be_learnt_is_refused_by_name(column, reason):
    with pytest.raises(SortgateError, match=f'"x" .*{reason}'):
        guess_spec("x", column)


def test_a_given_type_wins_over_the_cells(tmp_path):
    path = write_csv(tmp_path / "data.csv", [{"text": "t", "code": "1"}, {"text": "u", "code": "3"}])
    assert answers(path, "code") == [{"code": 1}, {"code": 3}]
    assert answers(path, "code:choice") == [{"code": "1"}, {"code": "3"}]
