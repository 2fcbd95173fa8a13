import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortgate
from bundles import make_addresses, make_rows
from sortgate import Document, Gate, SortgateError

SCHEMA = Gate.arrow_schema()
TEXTS = [*(row.text for row in make_rows(6, 9) + make_addresses(6, 9)), None, "", "naïve 😀 word1"]


def as_table(decisions):
    return pa.Table.from_pylist([decision.to_dict() for decision in decisions], SCHEMA)


@pytest.fixture(params=["bundle", "tag_bundle", None])
def gate(request):
    return sortgate.load(request.getfixturevalue(request.param)) if request.param else Gate(None, "Gone.")


def test_batch_gives_the_decisions_of_predict_with_the_callers_ids(gate, monkeypatch):
    monkeypatch.setattr("sortgate.runtime.arrow._SLICE_ROWS", 4)
    ids = range(2**60, 2**60 + len(TEXTS))
    expected = as_table(gate.predict(Document(t or "", id=str(i)) for t, i in zip(TEXTS, ids, strict=True)))
    batch = pa.record_batch({"Text": TEXTS, "other": ids, "id": ids})
    assert gate.predict_arrow(batch).equals(expected.to_batches()[0])
    assert gate.predict_arrow(pa.Table.from_batches([batch[:3], batch[3:]])[1:]).equals(expected[1:])


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("make", [pa.table, pa.record_batch])
def test_schema_does_not_depend_on_the_rows_or_the_gate(gate, make, rows):
    batch = make({"id": pa.nulls(rows), "text": pa.nulls(rows)})
    decided = gate.predict_arrow(batch)
    assert (type(decided), decided.schema) == (type(batch), SCHEMA)
    assert decided["id"].to_pylist() == [None] * rows
    assert decided["reasons"].to_pylist() == [["bundle_unavailable" if gate.error else "empty"]] * rows


@pytest.mark.parametrize("type", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())])
def test_every_layout_of_strings_is_read(bundle, type):
    gate, column = sortgate.load(bundle), pa.array(TEXTS, type)
    expected = gate.predict_arrow(pa.table({"id": TEXTS, "text": TEXTS}))
    assert gate.predict_arrow(pa.table({"id": column, "text": column})).equals(expected)


def test_columns_are_the_callers_else_those_of_training(custom_bundle):
    gate, rows = sortgate.load(custom_bundle), make_rows(4, 9, titles=True)
    expected = as_table(gate.predict(Document(row.text, row.title, row.id) for row in rows))
    table = pa.table({name: [getattr(row, name) for row in rows] for name in ("id", "text", "title")})
    assert gate.predict_arrow(table).equals(expected)
    trained = table.rename_columns(["id", "body", "subject"]).append_column("text", table["id"])
    assert gate.predict_arrow(trained).equals(expected)
    named = {"id_column": "a", "text_column": "b", "title_column": "c"}
    assert gate.predict_arrow(table.rename_columns(["a", "b", "c"]), **named).equals(expected)
    with pytest.warns(RuntimeWarning, match="trained with titles") as caught:
        assert not gate.predict_arrow(table.drop_columns("title")).equals(expected)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"id": [1], "body": ["a"]}, {}, r'no column "text" \(found: id, body\).* text_column'),
        ({"text": ["a"]}, {}, 'no column "id".* id_column'),
        ({"id": [1], "text": ["a"]}, {"title_column": "head"}, 'no column "head"'),
        ({"id": [1], "text": ["a"], "TEXT": ["b"]}, {}, '2 columns called "text"'),
        ({"id": [1], "text": [1]}, {}, '"text" is of type int64'),
        ({"id": [1.5], "text": ["a"]}, {}, '"id" is of type double'),
    ],
)
def test_wrong_column_is_named(bundle, columns, options, message):
    with pytest.raises(SortgateError, match=message):
        sortgate.load(bundle).predict_arrow(pa.table(columns), **options)


@pytest.mark.parametrize(
    ("kind", "own"), [("bundle", ["label", "sublabel", "guess", "read"]), ("tag_bundle", ["spans"])]
)
def test_plain_predict_writes_the_same_columns_for_its_kind(cli, request, kind, own):
    bundle, table = request.getfixturevalue(kind), pa.table({"id": range(len(TEXTS)), "text": TEXTS})
    pq.write_table(table, "in.parquet")
    cli("predict", bundle, "in.parquet", "--output", "out.parquet")
    expected = sortgate.load(bundle).predict_arrow(table)
    names = ["id", "route", "confidence", *own, "reasons", "detail"]
    assert pq.read_table("out.parquet").equals(expected.select(names))
