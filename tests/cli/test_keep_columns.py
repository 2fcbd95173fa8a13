"""`--keep-columns`, through `predict`, which shares it with `route`."""

import csv
import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bundles import make_rows

TEXTS = [row.text for row in make_rows(4, seed=3)]


@pytest.fixture
def predict(cli, bundle):
    return lambda *arguments, **options: cli("predict", bundle, *arguments, "--keep-columns", **options)


def read_csv(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_own_columns_come_first_as_they_were_and_a_clash_renames_the_answers(predict):
    own = [
        ["", "ID", "text", "label", "Note", "Note"],
        ["0", "007", "a lease\nfor you", "mine", " x ", "-1.5"],
    ]
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file).writerows(own)
    result = predict("in.csv", "-o", "out.csv")
    header, row = read_csv("out.csv")
    assert [header[:6], row[:6]] == own
    assert header[6:10] == ["sortgate_id", "route", "confidence", "sortgate_label"]
    assert '"label" is in "sortgate_label"' in result.err

    predict("out.csv", "-o", "again.csv")
    assert read_csv("again.csv")[0][len(header) :][:2] == ["sortgate_sortgate_id", "sortgate_route"]


def test_row_that_cannot_be_read_keeps_its_place_and_its_cells(predict):
    Path("in.csv").write_bytes(b"n,text\n1,an invoice\n\n2,one, two\n3,caf\xe9\n4,\n5,a lease\n")
    predict("in.csv", "-o", "out.csv")
    header, *rows = read_csv("out.csv")
    assert [row[0] for row in rows] == list("12345")
    assert rows[1][:3] == ["2", "one", " two"]
    reasons = [row[header.index("reasons")] for row in rows]
    assert reasons[1:4] == ["unreadable", "unreadable", "empty"]


def test_formula_stays_text_in_a_spreadsheet_and_is_untouched_elsewhere(predict):
    Path("in.csv").write_text("text,=sum\n=1+1,@cmd\n-2+3,-7\n")
    predict("in.csv", "-o", "out.csv")
    assert [row[:2] for row in read_csv("out.csv")] == [
        ["text", "'=sum"],
        ["'=1+1", "'@cmd"],
        ["'-2+3", "-7"],
    ]
    assert predict("in.csv").decisions[0]["=sum"] == "@cmd"


TYPED = pa.table(
    {
        "id": pa.array([2**62, None, 1, 2], pa.uint64()),
        "text": pa.array(TEXTS, pa.large_string()),
        "at": pa.array([1, 2, None, 4], pa.timestamp("ns", "Europe/Oslo")),
        "day": [date(2024, 2, 1)] * 4,
        "price": [Decimal("-1.10")] * 4,
        "kind": pa.array(list("abab")).dictionary_encode(),
        "tags": [[{"n": 1}], [], None, [{"n": None}]],
        "blob": [b"\xff"] * 4,
    }
)


def test_parquet_keeps_its_types_and_each_answer_its_row(predict, cli, bundle, monkeypatch):
    monkeypatch.setattr("sortgate.cli.keep_columns._PART_ROWS", 3)
    pq.write_table(TYPED, "in.parquet")
    predict("in.parquet", "-o", "out.parquet")
    written, plain = pq.read_table("out.parquet"), cli("predict", bundle, "in.parquet").decisions
    assert written.select(TYPED.column_names).equals(pq.read_table("in.parquet"))
    assert written["confidence"].to_pylist() == [decision["confidence"] for decision in plain]


def test_typed_cells_are_spelt_whole_in_text(predict):
    pq.write_table(TYPED, "in.parquet")
    predict("in.parquet", "-o", "out.csv")
    first = predict("in.parquet").decisions[0]
    assert (first["id"], first["price"], first["tags"], first["blob"]) == (2**62, "-1.10", [{"n": 1}], "/w==")
    assert "01:00:00.000000001" in first["at"]
    assert read_csv("out.csv")[1][3:8] == ["2024-02-01", "-1.10", "a", '[{"n": 1}]', "/w=="]


def test_index_of_pandas_survives_parquet(predict):
    pd.DataFrame({"text": TEXTS}, index=pd.Index(list("wxyz"), name="key")).to_parquet("in.parquet")
    predict("in.parquet", "-o", "out.parquet")
    assert list(pd.read_parquet("out.parquet").index) == list("wxyz")


def test_several_tables_give_all_their_columns_even_one_that_starts_late(predict):
    rows = [{"text": "a", "n": 1, "mixed": 1}] * 200 + [{"text": "b", "late": 0.5, "mixed": {"k": True}}]
    Path("a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows) + "not JSON\n")
    Path("b.csv").write_text("region,text\nnorth,c\n")
    assert predict("a.jsonl", "b.csv", "-o", "out.parquet").code == 0
    written = pq.read_table("out.parquet").to_pydict()
    assert list(written)[:6] == ["text", "n", "mixed", "late", "region", "id"]
    assert [written[name][-4:] for name in ("text", "n", "mixed", "late", "region")] == [
        ["a", "b", None, "c"],
        [1, None, None, None],
        ["1", '{"k": true}', None, None],
        [None, 0.5, None, None],
        [None, None, None, "north"],
    ]
    assert written["id"][-1] == "b.csv:1"


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (["-"], "Save the table as a file"),
        (["in.csv", "letter.txt"], "letter.txt is a document"),
        (["in.csv", "gone.csv"], "gone.csv does not exist"),
        (["broken.csv"], "quote"),
        (["in.csv", "in.parquet"], '"id" is string in one input and uint64 in another'),
    ],
)
def test_inputs_whose_columns_cannot_be_kept_are_refused(predict, inputs, cause):
    Path("in.csv").write_text("id,text\n1,a\n")
    Path("letter.txt").write_text("Dear Ann")
    Path("broken.csv").write_text('id,text\n1,a\n2,"b\n')
    pq.write_table(TYPED, "in.parquet")
    result = predict(*inputs, "-o", "out.parquet")
    assert (result.code, Path("out.parquet").exists()) == (1, False)
    assert cause in result.err
