from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from bundles import make_rows
from classifiers import HEADS, VALIDATION
from sortgate.runtime.encoder import Graph
from sortgate.runtime.model import open_model
from sortgate.train.int8 import compare, quantise
from sortgate.train.settings import GraphSettings


@pytest.fixture(scope="module")
def damaged(exported, tmp_path_factory):
    """An int8 graph that gives every text the last type."""
    model, path = onnx.load(exported.int8.graph), tmp_path_factory.mktemp("damaged") / "model.onnx"
    [bias] = [tensor for tensor in model.graph.initializer if tensor.name == "top.bias"]
    bias.CopyFrom(numpy_helper.from_array(np.array([0, 0, 100, 0, 0], np.float32), bias.name))
    onnx.save(model, path)
    return open_model(replace(exported.int8, graph=path))


def test_int8_is_under_a_third_of_the_size_with_logits_that_are_close_but_not_equal(exported):
    assert exported.int8.graph.stat().st_size < exported.fp32.graph.stat().st_size / 3
    sequences = open_model(exported.fp32).sequences([row.document for row in VALIDATION])
    exact, rounded = (Graph(files.graph).run(sequences) for files in (exported.fp32, exported.int8))
    gap = max(np.abs(a[head] - b[head]).max() for a, b in zip(exact, rounded, strict=True) for head in HEADS)
    assert 1e-4 < gap < 0.1


def test_quantising_again_gives_the_same_bytes(exported, tmp_path):
    quantise(exported.fp32.graph, tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == exported.int8.graph.read_bytes()


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_decision_does_not_depend_on_batch_mates(exported, precision):
    model = open_model(getattr(exported, precision))
    documents = [row.document for row in make_rows(100, seed=9)]
    assert len({len(sequence["input_ids"]) for sequence in model.sequences(documents)}) < 30, "they do share"
    together = model.assess(model.score(documents), None)
    for document, in_batch in zip(documents, together, strict=True):
        [alone] = model.assess(model.score([document]), None)
        assert (alone.guess.label, alone.guess.sublabel) == (in_batch.guess.label, in_batch.guess.sublabel)
        assert alone.confidence == pytest.approx(in_batch.confidence, abs=1e-6)


def test_int8_logits_of_short_texts_do_not_follow_the_size_of_the_batch(exported):
    model = open_model(exported.int8)
    sequences = model.sequences([replace(VALIDATION[0], text="tractor").document])
    [alone] = model.graph.run(sequences)
    for copies in (2, 3, 17, 64):
        for head, logits in model.graph.run(sequences * copies)[-1].items():
            np.testing.assert_allclose(logits, alone[head], atol=1e-6)


def test_int8_that_agrees_on_validation_is_allowed(exported):
    trial = compare(open_model(exported.fp32), open_model(exported.int8), VALIDATION, GraphSettings())
    assert (trial["allowed"], trial["agreement"], trial["rows"]) == (True, 1, len(VALIDATION))
    assert trial["int8_accuracy"] >= 0.9


@pytest.mark.parametrize("lenient", [{"min_agreement": 0}, {"max_accuracy_drop": 1}], ids=str)
def test_either_lost_agreement_or_lost_accuracy_refuses_int8(exported, damaged, lenient):
    trial = compare(open_model(exported.fp32), damaged, VALIDATION, GraphSettings(**lenient))
    assert (trial["allowed"], trial["int8_accuracy"]) == (False, 0.25)


def test_whole_number_graph_is_close_to_fp32_and_the_same_in_any_batch(exported, tmp_path):
    quantise(exported.fp32.graph, tmp_path / "whole.onnx", whole_numbers=True)
    sequences = open_model(exported.fp32).sequences([row.document for row in make_rows(100, seed=9)])
    whole = Graph(tmp_path / "whole.onnx")
    for sequence, exact, together in zip(
        sequences, Graph(exported.fp32.graph).run(sequences), whole.run(sequences), strict=True
    ):
        assert 0 < np.abs(together["type"] - exact["type"]).max() < 0.3
        np.testing.assert_allclose(whole.run([sequence])[0]["type"], together["type"], atol=1e-6)
