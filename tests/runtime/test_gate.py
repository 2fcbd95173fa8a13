"""A gate that skips its encoder where it can, and one that is pickled or copied."""

import copy
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest

import sortgate
from bundles import make_rows
from sortgate.errors import SortgateError
from sortgate.runtime import gate as gates
from sortgate.runtime.bundle import open_bundle
from sortgate.runtime.classify.decode import Fusion
from sortgate.runtime.decision import decide
from sortgate.runtime.gate import Gate


def test_gate_runs_the_encoder_only_on_unclear_texts_and_decides_as_was_certified(bundle, monkeypatch):
    opened, documents = open_bundle(bundle), [row.document for row in make_rows(40, 99)]
    model, alone = opened.model, Fusion(lexical=1)
    scores, calibration = (
        model.score(documents),
        replace(opened.calibration, heads=dict.fromkeys(model.heads, alone)),
    )
    middle = float(np.median([item.confidence for item in model.assess(scores, calibration)]))
    calibration.heads["type"] = replace(alone, encoder=1, cascade=replace(alone, min_confidence=middle))
    certified = [
        decide(document.id, item, opened.thresholds)
        for document, item in zip(documents, model.assess(scores, calibration), strict=True)
    ]

    run, windows = model.graph.run, []
    monkeypatch.setattr(model.graph, "run", lambda sequences: run(windows.extend(sequences) or sequences))
    assert Gate(replace(opened, calibration=calibration)).predict(documents) == certified
    read = [decision.read.windows for decision in certified if decision.read]
    assert (len(read), sum(read)) == (20, len(windows))


def test_lazy_bundle_decides_alike_and_refuses_a_graph_that_changed_before_it_was_needed(bundle, tmp_path):
    documents, folder = (
        [row.document for row in make_rows(5, 99)],
        shutil.copytree(bundle, tmp_path / "bundle"),
    )
    eager, lazy, late = (
        open_bundle(folder),
        open_bundle(folder, lazily=True),
        open_bundle(folder, lazily=True),
    )
    assert lazy.model.assess(lazy.model.score(documents), None) == eager.model.assess(
        eager.model.score(documents), None
    )

    (folder / "model.onnx").write_bytes(b"another")
    lexical = replace(late.calibration, heads=dict.fromkeys(late.model.heads, Fusion(lexical=1)))
    assert len(late.model.score(documents, lexical)) == len(documents)
    with pytest.raises(SortgateError, match="changed since the bundle was opened"):
        late.model.score(documents)


TEXTS = [row.text for row in make_rows(8, 9)]


@pytest.fixture
def folder(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle")


@pytest.fixture
def openings(monkeypatch):
    opened = []
    monkeypatch.setattr(gates, "_unpickled", {})
    monkeypatch.setattr(gates, "open_bundle", lambda folder: opened.append(folder) or open_bundle(folder))
    return opened


def test_pickle_decides_in_a_process_that_lacks_the_folder_and_imports_no_arrow(folder):
    gate = sortgate.load(folder)
    sent = cloudpickle.dumps((gate, TEXTS))
    shutil.rmtree(folder)
    script = """import pickle, sys
gate, texts = pickle.load(sys.stdin.buffer)
pickle.dump((gate.predict(texts), gate, "pyarrow" in sys.modules), sys.stdout.buffer)"""
    done = subprocess.run([sys.executable, "-c", script], input=sent, stdout=subprocess.PIPE, check=True)
    decisions, returned, arrow = pickle.loads(done.stdout)
    assert decisions == returned.predict(TEXTS) == gate.predict(TEXTS)
    assert not arrow


def test_process_opens_each_bundle_once_and_leaves_no_files(bundle, tag_bundle, openings):
    sent = [pickle.dumps(sortgate.load(each)) for each in (bundle, tag_bundle)]
    tagged = [pickle.loads(each).predict(["7 Elm St"])[0].spans is not None for each in sent * 3]
    assert tagged == [False, True] * 3
    assert [folder.exists() for folder in openings] == [False, False]


def test_process_keeps_only_the_latest_bundles(bundle, tag_bundle, openings, monkeypatch):
    monkeypatch.setattr(gates, "_MOST_UNPICKLED", 1)
    for each in (bundle, tag_bundle, bundle):
        pickle.loads(pickle.dumps(sortgate.load(each)))
    assert len(openings) == 3


@pytest.mark.parametrize("replaced", [True, False])
def test_gate_whose_folder_changed_is_copied_but_not_pickled(folder, tag_bundle, replaced):
    gate = sortgate.load(folder)
    shutil.rmtree(folder)
    if replaced:
        shutil.copytree(tag_bundle, folder)
    with pytest.raises(sortgate.SortgateError, match="has changed or gone since it was loaded"):
        pickle.dumps(gate)
    assert copy.deepcopy(gate).predict(TEXTS) == gate.predict(TEXTS)


def test_gate_from_a_relative_path_is_pickled_from_anywhere(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    gate = sortgate.load("bundle")
    monkeypatch.chdir(folder)
    assert pickle.loads(pickle.dumps(gate)).predict(TEXTS) == gate.predict(TEXTS)


def test_damaged_pickle_is_refused(bundle, openings):
    sent = pickle.dumps(sortgate.load(bundle)).replace(b"word39", b"word93")
    with pytest.raises(sortgate.SortgateError, match="does not match its sha256"):
        pickle.loads(sent)


def test_gate_that_failed_open_stays_so_after_its_folder_is_mended(bundle, damaged_bundle):
    with pytest.warns(RuntimeWarning):
        gate = sortgate.load(damaged_bundle, fail_open=True)
    shutil.copytree(bundle, damaged_bundle, dirs_exist_ok=True)
    for other in (pickle.loads(pickle.dumps(gate)), copy.deepcopy(gate)):
        [decision] = other.predict(TEXTS[:1])
        assert (decision.reasons, decision.detail) == (("bundle_unavailable",), gate.error)
