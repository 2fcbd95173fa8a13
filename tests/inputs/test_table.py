import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sortgate.inputs import Columns, read
from sortgate.text import Span

TAGGED = Columns(spans="spans")
TEXT = " 12 Main St"
SPANS = (Span("number", 1, 3, "12"), Span("street", 4, 11, "Main St"))
OBJECTS = [
    {"label": "street", "start": 4, "end": 11},
    {"label": "number", "start": 1, "end": 3, "text": "12"},
]


def read_spans(tmp_path, spans):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": TEXT, "spans": spans}))
    [record] = read(tmp_path / "a.jsonl", TAGGED)
    return record


def read_conll(tmp_path, content, columns=TAGGED):
    (tmp_path / "a.conll").write_text(content, encoding="utf-8")
    return list(read(tmp_path / "a.conll", columns))


@pytest.mark.parametrize("spans", [OBJECTS, json.dumps(OBJECTS), [[1, 3, "number"], [4.0, 11, "street"]]])
def test_every_spelling_of_spans_gives_the_same_ordered_spans(tmp_path, spans):
    assert read_spans(tmp_path, spans).spans == SPANS


def test_spans_are_read_from_parquet_structs(tmp_path):
    pq.write_table(pa.Table.from_pylist([{"text": TEXT, "spans": OBJECTS}]), tmp_path / "a.parquet")
    assert [r.spans for r in read(tmp_path / "a.parquet", TAGGED)] == [SPANS]


def test_no_spans_differs_from_not_labelled(tmp_path):
    assert [read_spans(tmp_path, cell).spans for cell in ([], None, "")] == [(), None, None]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([[4, 12, "a"]], "outside"),
        ([[-1, 3, "a"]], "outside"),
        ([[3, 3, "a"]], "empty"),
        ([[4, 11, "a"], [1, 5, "b"]], "overlap"),
        ([{"label": "a", "start": 0, "end": 2, "text": "12"}], "not what those offsets select"),
        ([["a", 1, 3]], "whole numbers"),
        ([[1, 3, None]], "no label"),
        ([[1, 3]], "triples"),
        ("[oops", "not JSON"),
    ],
)
def test_bad_spans_are_a_problem(tmp_path, spans, cause):
    assert cause in read_spans(tmp_path, spans).problem.detail


@pytest.mark.parametrize(
    "tags", ["B-a I-a B-a O B-b", "I-a I-a B-a O I-b", "B-a E-a S-a O S-b", "I-a E-a I-a O U-b"]
)
def test_tagging_schemes_give_the_same_spans(tmp_path, tags):
    lines = "".join(f"{token}\tPOS {tag}\n" for token, tag in zip("vw#yz", tags.split(), strict=True))
    first, second = read_conll(tmp_path, f"-DOCSTART- -X- O\n\n# sent_id = 1\n{lines}\n\nnext O")
    assert (first.id, first.text) == ("1", "v w # y z")
    assert first.spans == (Span("a", 0, 3, "v w"), Span("a", 4, 5, "#"), Span("b", 8, 9, "z"))
    assert (second.id, second.text, second.spans) == ("2", "next", ())


def test_missing_tag_spoils_its_sentence_only_and_only_when_spans_are_read(tmp_path):
    content = "12 B-a\nMain\n\nok O\n"
    bad, good = read_conll(tmp_path, content)
    assert "Line 2" in bad.problem.detail
    assert good.problem is None
    assert [(r.text, r.problem) for r in read_conll(tmp_path, content, Columns())] == [
        ("12 Main", None),
        ("ok", None),
    ]
