"""The table that `replay` reads."""

import pytest

from sortgate.errors import SortgateError
from sortgate.inputs import Columns
from sortgate.live.replay import read_stream
from tables import delimited, json_lines


@pytest.fixture
def said():
    return []


@pytest.fixture
def stream(tmp_path, said):
    def read(name, data, truth=None):
        (tmp_path / name).write_bytes(data)
        return read_stream(tmp_path / name, Columns(), "llm", truth, said.append)

    return read


@pytest.mark.parametrize("cell", [[(0, 3, "name")], '[{"start": 0, "end": 3, "label": "name"}]'])
def test_spans_make_a_tag_task_however_they_are_spelt(stream, cell):
    found = stream("a.csv", delimited([["text", "llm"], ["Gone", "[]"], ["Ada left", cell]]))
    [field] = found.schema.fields
    assert (type(field).__name__, [choice.name for choice in field.choices]) == ("SpansField", ["name"])


def test_spans_without_offsets_are_no_classes(stream, said):
    rows = [{"text": "Ada", "llm": [{"label": label, "text": "Ada"}]} for label in "ab"]
    with pytest.raises(SortgateError):
        stream("a.jsonl", json_lines(rows))
    assert "Spans must be" in said[0]


def test_wrapped_class_is_no_span(stream):
    rows = [{"text": "Ada", "llm": [{"choices": [label]}]} for label in "ab"]
    assert [row.answer["label"] for row in stream("a.jsonl", json_lines(rows)).rows] == ["a", "b"]


def test_each_row_that_is_not_replayed_or_not_scored_is_named(stream, said):
    row = {"text": "Ada", "llm": "a", "truth": "a", "answer": "accept"}
    changes = [{}, {"llm": "a."}, {"answer": "reject"}, {"text": ""}, {"llm": ""}, {"truth": ["a", "b"]}]
    found = stream("a.jsonl", json_lines([row | change for change in changes]), "truth")
    assert (len(found.rows), found.left_out) == (3, 3)
    for remark in ("Prodigy): line 3", "(no text): line 4", "(no answer): line 5", "--field): line 6"):
        assert remark in " ".join(said)
    assert '"a" and "a." are read as different classes' in said[-1]


def test_several_answers_in_a_cell_are_refused(stream):
    with pytest.raises(SortgateError, match="name the column with --field"):
        stream("a.csv", delimited([["text", "llm"], ["x", "a"], ["y", "b"], ["z", "a#b"]]))
