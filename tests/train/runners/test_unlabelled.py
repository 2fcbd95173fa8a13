import shutil
from pathlib import Path

import pytest

from own_data import write_csv
from projects import pinned, run_stage, set_params
from sortgate.data.rows import TrainingText, read_split
from sortgate.errors import SortgateError
from sortgate.runtime.files import read_json

DATASET = Path("data/t/dataset")


def build(path):
    set_params("sources", more=pinned(path))
    set_params("dataset", unlabelled=["more"])
    shutil.rmtree("data")
    run_stage("sources")
    run_stage("dataset")


def test_unlabelled_source_reaches_pre_training_without_what_is_held_out():
    before, held_out = set(TrainingText(DATASET)), read_split(DATASET, "test")[0].text
    write_csv(Path("more.csv"), [{"Text": text} for text in ("PO Box 7", held_out.upper(), "Route 9")])
    build("more.csv")
    assert set(TrainingText(DATASET)) == before | {"PO Box 7", "Route 9"}
    manifest = read_json(Path("data/t/manifest.json"))
    assert manifest["extra_rows"] == {"unlabelled": 2}
    assert manifest["dropped"]["unlabelled, duplicates a held-out row"]["rows"] == 1


def test_unreadable_line_is_named():
    Path("more.jsonl").write_text('{"text": "PO Box 7"}\n{"text": \n')
    with pytest.raises(SortgateError, match=r"more\.jsonl.*2 cannot be read"):
        build("more.jsonl")


def test_name_that_is_no_source_is_refused():
    set_params("dataset", unlabelled=["mroe"])
    with pytest.raises(SortgateError, match="may name some, but not all, of these, once each: data"):
        run_stage("dataset")
