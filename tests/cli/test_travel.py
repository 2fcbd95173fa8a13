"""A gate that is pickled or copied."""

import copy
import pickle
import shutil
import subprocess
import sys

import cloudpickle
import pytest

import sortgate
from bundles import make_rows
from sortgate.runtime import gate as gates
from sortgate.runtime.bundle import open_bundle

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
