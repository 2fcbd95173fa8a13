from types import SimpleNamespace

import pytest

from sortgate.data.build import Cleaned, build_dataset
from sortgate.data.readers import Augmentation
from sortgate.data.rows import Row, TrainingText, read_split, read_training_rows
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError

SETTINGS = DatasetSettings(reader="toy", duplicates={"shingle_words": 1})
ROWS = [Row(id=f"r{n}", text=" ".join(f"{letter}{n}" for letter in "abcdef"), spans=()) for n in range(40)]
RESERVED = "one two three four five six"


def build(folder, monkeypatch, make):
    reader = SimpleNamespace(
        Options=dict,
        reserved=lambda sources, options: [RESERVED],
        augment=lambda sources, options, train, is_held_out: make(train, is_held_out),
    )
    monkeypatch.setattr("sortgate.data.build.example", lambda name: reader)
    return build_dataset(Cleaned(ROWS), SETTINGS, folder, {"toy": folder})


def holding(place, text):
    return Augmentation(**{place: [Row(id="s", text=text, spans=()) if place == "synthetic" else text]})


@pytest.mark.parametrize("place", ["synthetic", "unlabelled", "pooled"])
def test_a_near_duplicate_of_a_held_out_row_stops_the_build(tmp_path, monkeypatch, place):
    def make(train, is_held_out):
        held_out = next(row for row in ROWS if row.id not in {row.id for row in train})
        return holding(place, f"{held_out.text.upper()}, USA")

    with pytest.raises(SortgateError, match=r"USA\" and r\d+ \((validation|certification|test)\)"):
        build(tmp_path, monkeypatch, make)
    assert not list(tmp_path.iterdir())


def test_a_case_of_the_readers_checks_stops_the_build(tmp_path, monkeypatch):
    with pytest.raises(SortgateError, match="reader's checks"):
        build(tmp_path, monkeypatch, lambda train, is_held_out: holding("unlabelled", RESERVED))


def test_extra_rows_reach_training_and_no_held_out_split(tmp_path, monkeypatch):
    def make(train, is_held_out):
        return Augmentation(
            [Row(id="s", text="made up", spans=())], [r.text for r in ROWS if not is_held_out(r.text)]
        )

    account = build(tmp_path, monkeypatch, make)
    train = {row.text for row in read_split(tmp_path, "train")}
    assert account["extra_rows"] == {"synthetic": 1, "unlabelled": len(train)}
    assert {row.text for row in read_training_rows(tmp_path)} == set(TrainingText(tmp_path))
    assert set(TrainingText(tmp_path)) == train | {"made up"}
    assert sum(split["rows"] for split in account["splits"].values()) == len(ROWS)
