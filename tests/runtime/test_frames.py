"""Tables and columns of pandas and Arrow, given to a gate."""

import csv
import pickle
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import sortgate
from bundles import make_addresses, make_rows
from sortgate import Document, SortgateError

TEXTS = [row.text for row in make_rows(6, seed=3)]


@pytest.fixture(scope="module")
def gate(bundle):
    return sortgate.load(bundle)


def labels(decisions):
    return [decision.label for decision in decisions]


def test_dataframe_gives_a_dataframe_on_its_index_with_the_columns_of_the_csv_output(gate, bundle, cli):
    frame = pd.DataFrame({7: range(6), "Message": TEXTS}, index=[9, 9, 4, 1, 0, 2])
    decided = gate.predict(frame)
    frame.to_csv("in.csv")
    cli("predict", bundle, "in.csv", "--text-column", "message", "-o", "out.csv")
    written = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert list(decided.index) == [9, 9, 4, 1, 0, 2]
    assert list(decided) == list(written[0])
    assert list(decided["label"]) == [row["label"] for row in written] == labels(gate.predict(TEXTS))


class Streamed:
    """A table of another library, such as Polars."""

    columns = ("id", "body")

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize("form", [pa.table, pa.record_batch, lambda columns: Streamed(pa.table(columns))])
def test_arrow_table_gives_a_table_with_its_ids(gate, form):
    decided = gate.predict(form({"id": range(10, 16), "body": pa.array(TEXTS).dictionary_encode()}))
    assert decided["id"].to_pylist() == [str(number) for number in range(10, 16)]
    assert decided["label"].to_pylist() == labels(gate.predict(TEXTS))
    assert decided.column_names == list(gate.predict(pd.DataFrame({"text": TEXTS})))


def test_series_still_gives_a_list_of_decisions_and_keeps_its_index_for_later(gate):
    decisions = gate.predict(pd.Series(TEXTS, index=list("abcdef")))
    assert isinstance(decisions, list)
    assert decisions == gate.predict(TEXTS)
    assert list(pickle.loads(pickle.dumps(decisions)).to_pandas().index) == list("abcdef")
    assert decisions.to_arrow()["label"].to_pylist() == labels(decisions)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([None, float("nan"), pd.NA, TEXTS[0]], dtype=object),
        pd.Series([None, None, None, TEXTS[0]], dtype="string"),
        pd.Series([None, None, None, TEXTS[0]], dtype="category"),
        pa.array([None, None, None, TEXTS[0]]),
        pa.chunked_array([[None, None], [None, TEXTS[0]]], pa.large_string()),
    ],
)
def test_missing_value_is_empty(gate, column):
    assert ["empty" in decision.reasons for decision in gate.predict(column)] == [True, True, True, False]


def test_table_without_rows_keeps_the_columns(gate):
    for empty in (pd.DataFrame({"text": []}), pa.table({"text": []})):
        assert gate.predict(empty).shape == gate.predict(pd.DataFrame({"text": TEXTS})).iloc[:0].shape


def test_spans_index_the_text(tag_bundle):
    texts = [row.text for row in make_addresses(3, seed=1)]
    expected = [decision.to_dict()["spans"] for decision in sortgate.load(tag_bundle).predict(texts)]
    assert list(sortgate.load(tag_bundle).predict(pd.DataFrame({"address": texts}))["spans"]) == expected
    assert sortgate.load(tag_bundle).predict(pa.table({"address": texts}))["spans"].to_pylist() == expected


def test_trainings_columns_win_and_a_missing_title_is_warned_of(custom_bundle):
    gate = sortgate.load(custom_bundle)
    frame = pd.DataFrame({"text": "no", "body": TEXTS, "subject": "lease lease"})
    expected = gate.predict(Document(text, "lease lease") for text in TEXTS)
    assert list(gate.predict(frame)["confidence"]) == [decision.confidence for decision in expected]
    with pytest.warns(RuntimeWarning, match="trained with titles"):
        gate.predict(frame[["body"]])


@pytest.mark.parametrize(
    ("header", "options", "cause"),
    [
        (["a", "b"], {}, r"no text column \(found: a, b\). Name it with text_column="),
        (["body", "comment"], {}, 'could be in "body" or "comment"'),
        (["text", "text"], {}, 'several columns called "text"'),
        (["text", "b"], {"text_column": "c"}, 'no column "c"'),
    ],
)
def test_text_column_in_doubt_is_refused(gate, header, options, cause):
    with pytest.raises(SortgateError, match=cause):
        gate.predict(pd.DataFrame([["x", "y"]], columns=header), **options)


class Lazy:
    """A table that yields the names of its columns, as Dask's does."""

    columns = ("text",)

    def __iter__(self):
        return iter(self.columns)


@pytest.mark.parametrize("table", [{"text": TEXTS}, Lazy()])
def test_names_of_columns_are_never_classified(gate, table):
    with pytest.raises(TypeError, match="Pass its column of texts"):
        gate.predict(table)


def test_list_imports_neither_pandas_nor_pyarrow(bundle):
    code = f"import sortgate, sys; sortgate.load({str(bundle)!r}).predict(['a']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"pandas", "pyarrow"} & set(modules.stdout.split())
