import numpy as np
import pytest
import torch
from transformers import AutoModelForMaskedLM

from sortgate.errors import SortgateError
from sortgate.runtime.encoder import Graph
from sortgate.train.bert import read_bert, write_graph
from sortgate.train.encoder import Embedder, initial_encoder, load_encoder
from sortgate.train.export import check_parity
from sortgate.train.settings import EncoderSettings
from toy import MAX_TOKENS, foreign


@pytest.fixture
def encoder(tokenizer):
    """With weights large enough, and biases, so that a mistake in any of them shows."""
    encoder = foreign("bert", tokenizer.backend.get_vocab_size())
    with torch.no_grad():
        for weights in encoder.parameters():
            weights += 0.2 * torch.randn_like(weights)
    return encoder


@pytest.mark.parametrize("layers", [None, 2])
def test_graph_is_within_the_tolerance_of_pytorch(encoder, tokenizer, tmp_path, layers):
    encoder.save_pretrained(tmp_path)
    write_graph(read_bert(tmp_path, layers), tmp_path / "graph.onnx")
    settings = EncoderSettings(pin={"path": "pinned"}, layers=layers)
    reference = Embedder(initial_encoder(settings, tmp_path, tokenizer, MAX_TOKENS)).eval()
    rng = np.random.default_rng(0)
    sequences = [{"input_ids": rng.integers(5, 40, n).tolist()} for n in (3, 11, MAX_TOKENS)]
    assert check_parity(reference, Graph(tmp_path / "graph.onnx"), sequences)["max_diff"] < 1e-4


def test_saved_layers_load_in_transformers_as_the_pinned_ones_do(encoder, tokenizer, tmp_path):
    encoder.save_pretrained(tmp_path / "pinned")
    read_bert(tmp_path / "pinned", 2).save(tmp_path / "kept", tokenizer)
    expected = {name: weights for name, weights in encoder.state_dict().items() if ".2." not in name}
    torch.testing.assert_close(load_encoder(tmp_path / "kept", tokenizer).state_dict(), expected)


def test_encoder_inside_a_masked_language_model_is_read(encoder, tmp_path):
    AutoModelForMaskedLM.from_config(encoder.config).save_pretrained(tmp_path)
    assert "encoder.layer.2.output.dense.weight" in read_bert(tmp_path).weights


@pytest.mark.parametrize("flaw", ["roberta", "relu", "incomplete", "damaged"])
def test_any_other_checkpoint_is_left_to_transformers(tmp_path, flaw):
    encoder = foreign("roberta" if flaw == "roberta" else "bert")
    if flaw == "relu":
        encoder.config.hidden_act = "relu"
    if flaw == "incomplete":
        del encoder.encoder.layer[1:]
    encoder.save_pretrained(tmp_path)
    if flaw == "damaged":
        (tmp_path / "model.safetensors").write_bytes(b"version https://git-lfs")
    assert read_bert(tmp_path) is None


def test_more_layers_than_there_are_is_an_error(encoder, tmp_path):
    encoder.save_pretrained(tmp_path)
    with pytest.raises(SortgateError, match="the encoder has 3"):
        read_bert(tmp_path, 4)
