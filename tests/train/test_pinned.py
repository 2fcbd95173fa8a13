"""An encoder's files are used as they come, or refused before it trains."""

from pathlib import PurePosixPath

import pytest
import torch
from transformers import AutoConfig, AutoModel

from sortgate.errors import SortgateError
from sortgate.train.encoder import initial_encoder
from sortgate.train.settings import EncoderSettings
from toy import MAX_TOKENS, bert, foreign


@pytest.fixture
def load(tokenizer, tmp_path):
    return lambda **settings: initial_encoder(
        EncoderSettings(pin={"path": "pinned"}, **settings), tmp_path, tokenizer, MAX_TOKENS
    )


@pytest.fixture
def weights(tokenizer, tmp_path):
    """Of an encoder whose folder holds its config alone."""
    encoder = foreign("bert", tokenizer.backend.get_vocab_size())
    encoder.config.save_pretrained(tmp_path)
    return encoder.state_dict()


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_weights_load(load, weights, tmp_path, zipped):
    torch.save(weights, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(load().state_dict(), weights, rtol=0, atol=0)


def test_pickle_of_more_than_tensors_is_refused(load, weights, tmp_path):
    torch.save(weights | {"origin": PurePosixPath("runs")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(SortgateError, match="holds more than tensors"):
        load()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tf_model.h5", "weights", "no model.safetensors or pytorch_model.bin"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", "cut short", "cannot be loaded"),
        ("pytorch_model.bin", "", "cannot be loaded"),
        ("config.json", "{", "cannot be loaded"),
    ],
)
def test_folder_without_usable_weights_is_explained(load, weights, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(SortgateError, match=message):
        load()


def test_folder_without_a_config_is_explained(load):
    with pytest.raises(SortgateError, match=r"no config\.json"):
        load()


def test_tokenizer_of_a_larger_encoder_is_refused(load, tokenizer, tmp_path):
    foreign("bert", tokenizer.backend.get_vocab_size() - 1).save_pretrained(tmp_path)
    with pytest.raises(SortgateError, match="the tokenizer that it was trained with"):
        load()


def test_encoder_too_large_for_onnx_is_refused_unread_with_the_depth_that_fits(load, tmp_path):
    large = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
    AutoConfig.for_model("xlm-roberta", vocab_size=250_002, num_hidden_layers=24, **large).save_pretrained(
        tmp_path
    )
    for layers in (None, 22):
        with pytest.raises(SortgateError, match=r"has 2\.\d\d GB .* encoder\.layers to 21 or fewer"):
            load(layers=layers)
    with pytest.raises(SortgateError, match=r"no model\.safetensors"):
        load(layers=21)


def test_new_encoder_too_large_for_onnx_is_refused_too(tokenizer, tmp_path):
    with pytest.raises(SortgateError, match=r"GB\. Choose a smaller encoder"):
        initial_encoder(EncoderSettings(layers=1, width=8192), tmp_path, tokenizer, MAX_TOKENS)


def test_weighing_an_encoder_draws_no_random_number():
    encoder = bert()
    torch.manual_seed(0)
    torch.testing.assert_close(AutoModel.from_config(encoder.config).state_dict(), encoder.state_dict())
