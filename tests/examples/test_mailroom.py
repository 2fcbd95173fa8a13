import pytest

from mailroom_copy import write_copy, write_table
from sortgate.errors import SortgateError
from sortgate.examples import mailroom


def read(folder):
    return list(mailroom.read({"data": folder}, mailroom.Options()))


def test_texts_join_their_labels_by_file_name_whatever_the_order_and_the_shards(tmp_path):
    expected = write_copy(tmp_path)
    assert mailroom.recognises(tmp_path)
    assert {(r.split, r.filename, r.text, r.label, r.sublabel) for r in read(tmp_path)} == expected
    assert not any(row.title for row in read(tmp_path))


def test_a_file_name_in_one_table_only_still_gives_a_row(tmp_path):
    write_copy(tmp_path)
    write_table(tmp_path / "parquet/default/test/more.parquet", [{"filename": "a", "doc_text": "Words"}])
    label = {"filename": "b", "expected": "contract", "expected_subclass": None}
    write_table(tmp_path / "parquet/ground_truth/test/more.parquet", [label])
    rows = {row.filename: (row.text, row.label) for row in read(tmp_path)}
    assert (rows["a"], rows["b"]) == (("Words", None), ("", "contract"))


def test_a_repeated_file_name_is_refused(tmp_path):
    write_copy(tmp_path)
    write_table(tmp_path / "parquet/default/test/more.parquet", [{"filename": "a", "doc_text": "Words"}] * 2)
    with pytest.raises(SortgateError, match='same file name, "a"'):
        read(tmp_path)


def test_a_missing_table_is_named(tmp_path):
    with pytest.raises(SortgateError, match="train holds no Parquet file"):
        read(tmp_path)
