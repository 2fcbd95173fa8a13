from pathlib import PurePosixPath

import pytest
import torch
from transformers import AutoConfig, AutoModel

from classifiers import HEADS, TRAIN, fit, make_params, make_tokenizer
from sortgate.errors import SortgateError
from sortgate.runtime.files import write_json
from sortgate.train.classify.network import Classifier, tokenise
from sortgate.train.encoder import initial_encoder, load_checkpoint, load_encoder, save_checkpoint
from sortgate.train.settings import EncoderSettings, PretrainSettings
from toy import ARCHITECTURES, MAX_TOKENS, bert, foreign, pretrain


@pytest.fixture
def pinned(tokenizer, tmp_path):
    """Saves an encoder as a pin would deliver it, and loads its first layers."""

    def pinned(architecture, layers=2, max_tokens=MAX_TOKENS):
        foreign(architecture, tokenizer.backend.get_vocab_size()).save_pretrained(tmp_path / "pinned")
        settings = EncoderSettings(pin={"path": "pinned"}, layers=layers)
        return initial_encoder(settings, tmp_path / "pinned", tokenizer, max_tokens)

    return pinned


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_cut_down_encoder_keeps_the_weights_of_its_first_layers(pinned, tokenizer, architecture):
    whole = foreign(architecture, tokenizer.backend.get_vocab_size()).state_dict()
    kept = pinned(architecture).state_dict()
    assert set(kept) == {name for name in whole if ".2." not in name}
    assert all(torch.equal(kept[name], whole[name]) for name in kept)


def test_checkpoint_that_lacks_weights_is_refused_not_filled_at_random(tokenizer, tmp_path):
    encoder = foreign("bert", tokenizer.backend.get_vocab_size())
    del encoder.encoder.layer[1:]
    encoder.save_pretrained(tmp_path)
    with pytest.raises(SortgateError, match="weights lack"):
        initial_encoder(EncoderSettings(pin={"path": "pinned"}), tmp_path, tokenizer, MAX_TOKENS)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_encoder_fine_tunes_and_comes_back_from_its_checkpoint(pinned, tokenizer, tmp_path, architecture):
    trainer, curve = fit(pinned(architecture), tokenizer, learning_rate=2e-3)
    assert curve[-1]["accuracy"] >= 0.9
    save_checkpoint(trainer.network, tmp_path / "checkpoint")
    write_json(tmp_path / "checkpoint/model.json", {"labels": HEADS})
    ids = torch.arange(5, 5 + MAX_TOKENS)[None]
    loaded = load_checkpoint(tmp_path / "checkpoint", tokenizer, Classifier)
    torch.testing.assert_close(loaded(ids), trainer.network(ids))


@pytest.mark.parametrize("objective", ["mlm", "rtd", "clm_mlm"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_encoder_pre_trains_with_each_objective(pinned, tokenizer, architecture, objective):
    corpus = tokenise([row.text for row in TRAIN[:16]], tokenizer, make_params().inputs)
    settings = PretrainSettings(objective=objective, epochs=4, learning_rate=5e-3, precision="fp32")
    first, *_, last = pretrain(pinned(architecture), corpus, settings)
    assert last < first


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_window_one_token_longer_than_the_encoder_reads_is_refused(pinned, architecture):
    with pytest.raises(SortgateError, match=f"ask for {MAX_TOKENS + 1} tokens, but .* reads {MAX_TOKENS}"):
        pinned(architecture, max_tokens=MAX_TOKENS + 1)


def test_more_layers_than_the_encoder_has_are_refused(pinned):
    with pytest.raises(SortgateError, match="layers is 4, but the encoder has 3"):
        pinned("bert", layers=4)


def test_checkpoint_made_with_another_tokenizer_is_refused(pinned, tokenizer, tmp_path):
    save_checkpoint(Classifier(pinned("bert"), HEADS), tmp_path / "checkpoint")
    other = make_tokenizer(tmp_path / "other", fold_digits=True)
    with pytest.raises(SortgateError, match=f"tokenizer {tokenizer.sha256[:12]}, not {other.sha256[:12]}"):
        load_checkpoint(tmp_path / "checkpoint", other, Classifier)


def test_encoder_that_records_no_tokenizer_is_refused(tokenizer, tmp_path):
    foreign("bert").save_pretrained(tmp_path)
    with pytest.raises(SortgateError, match="was made with tokenizer"):
        load_encoder(tmp_path, tokenizer)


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
