import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sortgate.errors import SortgateError
from sortgate.inputs import Columns, read

LABELLED = Columns(label="label")


def write(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def rows_of(path, columns=LABELLED):
    return [r.problem.reason if r.problem else (r.id, r.text, r.label) for r in read(path, columns)]


@pytest.mark.parametrize(
    "bad",
    ["{oops", "[1]", '{"label": "a"}', '{"text": ["a"]}', r'{"text": "\ud83d"}', '{"text":"a","TEXT":"b"}'],
)
def test_bad_json_line_is_a_problem_and_the_rest_go_on(tmp_path, bad):
    path = write(tmp_path, "a.jsonl", bad + '\n{"text": "fine", "label": "b"}\n')
    assert rows_of(path) == ["unreadable", ("2", "fine", "b")]


def test_json_key_may_first_appear_late(tmp_path):
    path = write(tmp_path, "a.jsonl", '{"text": "a"}\n' * 99 + '{"text": "b", "label": "late"}\n')
    assert rows_of(path)[-2:] == [("99", "a", ""), ("100", "b", "late")]


def test_class_label_integers_become_their_names(tmp_path):
    features = {"text": {"_type": "Value"}, "label": {"names": ["ham", "spam"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(
        pa.table({"text": list("abc"), "label": [1, 0, -1]}, metadata=metadata), tmp_path / "a.parquet"
    )
    assert [r.label for r in read(tmp_path / "a.parquet", LABELLED)] == ["spam", "ham", ""]


def test_array_is_read_across_the_edges_of_its_buffer(tmp_path):
    texts = ["é" * 40_000, *(f'"{number}" ' * number for number in range(300))]
    assert [r.text for r in read(write(tmp_path, "a.json", json.dumps(texts)), Columns())] == texts


def test_array_goes_on_past_nan_and_past_a_text_that_is_not_unicode(tmp_path):
    content = b'[{"text": "a", "label": NaN}, {"text": "\\ud83d"}, {"text": "\xe9"}, {"text": "d"},]'
    rows = rows_of(write(tmp_path, "a.json", content))
    assert rows == [("1", "a", ""), "unreadable", "unreadable", ("4", "d", "")]


NOTES = [{"id": 7, "note": "Gas smell"}, {"id": 8, "note": "No heat"}]


@pytest.mark.parametrize(
    ("value", "column"),
    [
        ({"agents": [{"id": 1, "name": "Ada"}], "calls": NOTES, "next": None}, "note"),
        ({"calls": NOTES, "meta": {"warnings": [{"note": "Slow query"}]}}, "note"),
        ({"data": {"page": {"calls": NOTES}}}, "note"),
        ({"calls": [{"id": row["id"], "First": row} for row in NOTES]}, "first.note"),
        ([{"id": row["id"], "a": {"b": row}} for row in NOTES], "a.b.note"),
        ([{"id": row["id"], "a.note": row["note"], "a": {"note": "x"}} for row in NOTES], "a.note"),
    ],
)
def test_text_is_found_beside_other_lists_and_inside_nested_objects(tmp_path, value, column):
    rows = rows_of(write(tmp_path, "a.json", json.dumps(value)), Columns(text=column))
    assert rows == [("7", "Gas smell", ""), ("8", "No heat", "")]


def test_any_field_may_be_nested_and_a_row_without_the_path_is_a_problem(tmp_path):
    path = write(tmp_path, "a.jsonl", '{"m": {"body": "a", "tag": "x"}}\n{"m": null}\n')
    assert rows_of(path, Columns(text="m.body", label="m.tag")) == [("1", "a", "x"), "unreadable"]


@pytest.mark.parametrize(
    ("column", "message"), [("note", r"several lists \(open, closed\)"), ("nte", 'no column "nte"')]
)
def test_wrapper_with_two_lists_of_texts_or_with_none_is_refused(tmp_path, column, message):
    path = write(tmp_path, "a.json", json.dumps({"open": NOTES, "closed": NOTES}))
    with pytest.raises(SortgateError, match=message):
        rows_of(path, Columns(text=column))
