from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import sortgate
from classifiers import HEADS, fit
from sortgate.errors import SortgateError
from sortgate.runtime.encoder import Graph
from sortgate.train.classify.network import Classifier
from sortgate.train.export import PARITY_TOLERANCE, check_parity, export_graph
from sortgate.train.settings import PretrainSettings
from toy import MAX_TOKENS, VOCABULARY_SIZE, bert, foreign, pretrain, sentences

SEQUENCES = [
    {"input_ids": np.random.default_rng(length).integers(5, VOCABULARY_SIZE, length).tolist()}
    for length in range(3, MAX_TOKENS + 1)
]


def tampered(path, folder, name, position, change):
    model = onnx.load(path)
    [tensor] = [tensor for tensor in model.graph.initializer if name in tensor.name]
    values = numpy_helper.to_array(tensor).copy()
    values[position] += change
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, folder / "tampered.onnx")
    return Graph(folder / "tampered.onnx")


def outline(path):
    graph = onnx.load(path).graph
    return path.stat().st_size, list(graph.node), [(t.name, list(t.dims)) for t in graph.initializer]


def test_true_graph_matches_on_every_head_from_the_shortest_sequence_to_the_longest(exported):
    graph = Graph(exported.fp32.graph)
    parity = check_parity(exported.network, graph, SEQUENCES)
    assert list(parity["per_output"]) == list(HEADS)
    assert parity["max_diff"] < PARITY_TOLERANCE
    assert (parity["lengths"][0], parity["lengths"][-1]) == (3, MAX_TOKENS)
    assert graph.labels == HEADS


@pytest.mark.parametrize("change", [2 * PARITY_TOLERANCE, np.nan])
def test_one_tampered_logit_fails_parity_and_only_its_head_is_named(exported, tmp_path, change):
    graph = tampered(exported.fp32.graph, tmp_path, "top.bias", -1, change)
    with pytest.raises(SortgateError, match=r": subclass\.contract by [^,]+$"):
        check_parity(exported.network, graph, SEQUENCES)


def test_fault_that_shows_only_in_the_longest_sequence_fails_parity(exported, tmp_path):
    graph = tampered(exported.fp32.graph, tmp_path, "position_embeddings", (-1, 0), 1)
    check_parity(exported.network, graph, SEQUENCES[:-1])
    with pytest.raises(SortgateError, match="differs from the checkpoint"):
        check_parity(exported.network, graph, SEQUENCES)


def test_graph_holds_no_path_of_the_machine_that_built_it(exported):
    content = exported.fp32.graph.read_bytes()
    for package in (sortgate, torch):
        assert bytes(Path(package.__file__).parent) not in content


def test_modernbert_takes_a_head_at_a_time_and_matches_beyond_its_local_attention_window(tmp_path):
    network = Classifier(foreign("modernbert", num_hidden_layers=2, max_position_embeddings=8192), HEADS)
    for weights in network.encoder.layers.parameters():  # At their initial size, attention hardly shows.
        torch.nn.init.normal_(weights, std=0.3)
    export_graph(deepcopy(network), HEADS, path := tmp_path / "model.onnx")  # It changes the attention.
    check_parity(network.eval(), Graph(path), SEQUENCES)
    softmaxes = sum(node.op_type == "Softmax" for node in onnx.load(path).graph.node)
    assert softmaxes == 2 * network.encoder.config.num_attention_heads


def test_graph_has_the_same_size_and_shape_whatever_the_objective(exported, tmp_path):
    encoder = bert(exported.network.encoder.config.vocab_size, exported.network.encoder.config.hidden_size)
    for objective in ("mlm", "clm_mlm", "rtd"):  # In turn, as exports are slow. Any trace would show.
        pretrain(encoder, sentences(32), PretrainSettings(objective=objective))
    supervision, _ = fit(encoder, exported.tokenizer, max_steps=2)
    export_graph(supervision.network, HEADS, tmp_path / "model.onnx")
    assert outline(tmp_path / "model.onnx") == outline(exported.fp32.graph)
