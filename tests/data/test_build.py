import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest

from own_data import write_csv
from sortgate.data.build import Cleaned, build_dataset
from sortgate.data.readers import Augmentation
from sortgate.data.rows import SPLITS, Row, TrainingText, read_split, read_training_rows
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError
from sortgate.runtime.files import sha256_files
from texts import distinct_rows, near_copy

REPOSITORY = Path(__file__).parents[2]
ROWS = distinct_rows(40)
PARAMS = """
tasks:
  claims:
    kind: classify
    sources: {main: {path: claims.csv}}
    dataset: {columns: {label: label, id: id}}
    encoder: {layers: 1, width: 32}
"""
TOY_SETTINGS = DatasetSettings(reader="toy", duplicates={"shingle_words": 1})
TOY_ROWS = [
    Row(id=f"r{n}", text=" ".join(f"{letter}{n}" for letter in "abcdef"), spans=()) for n in range(40)
]
RESERVED = "one two three four five six"


def build(rows, folder):
    return build_dataset(Cleaned(rows), DatasetSettings(), folder)


def run_stage(folder, records, hash_seed):
    write_csv(folder / "data/claims/sources/main/claims.csv", records)
    (folder / "params.yaml").write_text(PARAMS)
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY), "PYTHONHASHSEED": hash_seed}
    subprocess.run(
        [sys.executable, "-m", "stages.dataset", "claims"], cwd=folder, env=environment, check=True
    )
    return (folder / "data/claims/manifest.json").read_bytes()


def test_manifest_is_byte_identical_in_another_process_folder_and_row_order(tmp_path):
    records = [{"id": row.id, "text": row.text, "label": row.label} for row in ROWS]
    records += [{"id": f"c{row.id}", "text": near_copy(row.text), "label": "CLAIM"} for row in ROWS[:9]]
    records += [{"id": f"u{row.id}", "text": row.text, "label": ""} for row in ROWS[:3]]
    manifest = run_stage(tmp_path / "first", records, "1")
    assert run_stage(tmp_path / "second", records[::-1], "2") == manifest
    manifest = json.loads(manifest)
    assert manifest["files"] == sha256_files(tmp_path / "second/data/claims/dataset")
    assert manifest["extra_rows"]["unlabelled"] + sum(d["rows"] for d in manifest["dropped"].values()) == 3
    assert manifest["merged_spellings"] == {"claim": ["CLAIM"]}
    assert sum(split["rows"] for split in manifest["splits"].values()) == 49
    assert sum(split["groups"] for split in manifest["splits"].values()) == 40


def test_datasets_loads_the_splits_that_sortgate_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # Or it reports each load to the Hub.
    build(ROWS, tmp_path / "dataset")
    files = {split: str(tmp_path / "dataset" / f"{split}.parquet") for split in SPLITS}
    loaded = datasets.load_dataset("parquet", data_files=files, cache_dir=str(tmp_path / "cache"))
    for split in SPLITS:
        assert list(loaded[split]["id"]) == [row.id for row in read_split(tmp_path / "dataset", split)]
    found = {(row["text"], row["label"]) for split in SPLITS for row in loaded[split]}
    assert found == {(row.text, row.label) for row in ROWS}


def test_group_across_the_given_splits_fails_the_build_before_anything_is_written(tmp_path):
    a, b, *rest = ROWS
    rows = [replace(a, group="acme", split="train"), replace(b, group="acme", split="test"), *rest]
    with pytest.raises(SortgateError, match=r"r1 \(test\) and r0 \(train\)"):
        build(rows, tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no usable row"),
        ([*ROWS, replace(ROWS[0], text="another")], r"more than one row \(r0\)"),
        ([replace(row, group=row.label) for row in ROWS], "40 rows form only 2 distinct groups"),
    ],
    ids=["no rows", "repeated id", "few groups"],
)
def test_rows_that_cannot_be_split_are_explained(tmp_path, rows, message):
    with pytest.raises(SortgateError, match=message):
        build(rows, tmp_path)


def built_splits(folder):
    return {
        row.text: split
        for split in SPLITS
        for row in read_split(folder / "data/claims/dataset", split, all_rows=True)
    }


def test_stage_keeps_every_split_when_the_data_grows(tmp_path):
    records = [{"id": row.id, "text": row.text, "label": row.label} for row in ROWS]
    run_stage(tmp_path, records, "1")
    before = built_splits(tmp_path)
    run_stage(
        tmp_path, records + [r | {"id": f"c{r['id']}", "text": near_copy(r["text"])} for r in records], "1"
    )
    assert before.items() < built_splits(tmp_path).items()


def test_rows_with_a_blank_label_become_unlabelled_text(tmp_path):
    records = [{"id": row.id, "text": row.text, "label": row.label} for row in ROWS]
    manifest = json.loads(
        run_stage(tmp_path, [*records, {"id": "u", "text": "Not labelled yet", "label": " "}], "1")
    )
    assert (manifest["extra_rows"], manifest["dropped"]) == ({"unlabelled": 1}, {})
    assert "Not labelled yet" in list(TrainingText(tmp_path / "data/claims/dataset"))


def test_another_seed_splits_afresh_and_a_damaged_ledger_is_refused(tmp_path):
    def rebuild(seed, ledger):
        build_dataset(Cleaned(ROWS), DatasetSettings(split={"seed": seed}), tmp_path / "out", ledger=ledger)
        return sha256_files(tmp_path / "out")

    ledger = tmp_path / "splits.csv"
    assert rebuild(1, ledger) != rebuild(2, ledger) == rebuild(2, None)
    ledger.write_text(ledger.read_text() + "<<<<<<< HEAD\n")
    with pytest.raises(SortgateError, match="is damaged"):
        rebuild(2, ledger)


def test_train_rows_that_are_held_out_beside_another_source_are_pointed_out(tmp_path):
    rows = [replace(row, split="train" if i else "test") for i, row in enumerate(ROWS)]
    account = build_dataset(Cleaned(rows), DatasetSettings(), tmp_path, dict.fromkeys("ab", tmp_path))
    assert account["audit"]["train_rows_held_out"]["rows"] == 39 - account["splits"]["train"]["rows"] > 0


def build_toy(folder, monkeypatch, make):
    reader = SimpleNamespace(
        Options=dict,
        reserved=lambda sources, options: [RESERVED],
        augment=lambda sources, options, train, is_held_out: make(train, is_held_out),
    )
    monkeypatch.setattr("sortgate.data.build.example", lambda name: reader)
    return build_dataset(Cleaned(TOY_ROWS), TOY_SETTINGS, folder, {"toy": folder})


def holding(place, text):
    return Augmentation(**{place: [Row(id="s", text=text, spans=()) if place == "synthetic" else text]})


@pytest.mark.parametrize("place", ["synthetic", "unlabelled", "pooled"])
def test_a_near_duplicate_of_a_held_out_row_stops_the_build(tmp_path, monkeypatch, place):
    def make(train, is_held_out):
        held_out = next(row for row in TOY_ROWS if row.id not in {row.id for row in train})
        return holding(place, f"{held_out.text.upper()}, USA")

    with pytest.raises(SortgateError, match=r"USA\" and r\d+ \((validation|certification|test)\)"):
        build_toy(tmp_path, monkeypatch, make)
    assert not list(tmp_path.iterdir())


def test_a_case_of_the_readers_checks_stops_the_build(tmp_path, monkeypatch):
    with pytest.raises(SortgateError, match="reader's checks"):
        build_toy(tmp_path, monkeypatch, lambda train, is_held_out: holding("unlabelled", RESERVED))


def test_extra_rows_reach_training_and_no_held_out_split(tmp_path, monkeypatch):
    def make(train, is_held_out):
        return Augmentation(
            [Row(id="s", text="made up", spans=())], [r.text for r in TOY_ROWS if not is_held_out(r.text)]
        )

    account = build_toy(tmp_path, monkeypatch, make)
    train = {row.text for row in read_split(tmp_path, "train")}
    assert account["extra_rows"] == {"synthetic": 1, "unlabelled": len(train)}
    assert {row.text for row in read_training_rows(tmp_path)} == set(TrainingText(tmp_path))
    assert set(TrainingText(tmp_path)) == train | {"made up"}
    assert sum(split["rows"] for split in account["splits"].values()) == len(TOY_ROWS)
