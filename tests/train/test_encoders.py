import pytest
import torch

from classifiers import HEADS, TRAIN, fit, make_params, make_tokenizer
from sortgate.errors import SortgateError
from sortgate.runtime.files import write_json
from sortgate.train.classify.network import Classifier, tokenise
from sortgate.train.encoder import initial_encoder, load_checkpoint, load_encoder, save_checkpoint
from sortgate.train.settings import EncoderSettings, PretrainSettings
from toy import ARCHITECTURES, MAX_TOKENS, foreign, pretrain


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
