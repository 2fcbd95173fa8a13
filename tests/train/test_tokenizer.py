import pytest
from transformers import AutoConfig, PreTrainedTokenizerFast

from classifiers import make_tokenizer
from sortgate.errors import SortgateError
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.files import read_json
from sortgate.train.settings import TokenizerSettings
from sortgate.train.tokenizer import copy_tokenizer, train_tokenizer


def test_training_again_gives_the_same_bytes(tokenizer, tmp_path):
    assert make_tokenizer(tmp_path).sha256 == tokenizer.sha256


def test_vocabulary_size_is_an_upper_bound(tmp_path):
    assert make_tokenizer(tmp_path, vocabulary_size=64).backend.get_vocab_size() <= 64


@pytest.mark.parametrize("fold_digits", [True, False])
def test_case_never_matters_and_digits_do_unless_folded(tmp_path, fold_digits):
    texts = ["invoice1 word23", "INVOICE1 Word23", "invoice2 word17"]
    plain, upper, renumbered = make_tokenizer(tmp_path, fold_digits=fold_digits).encode(texts)
    assert plain == upper
    assert (plain == renumbered) == fold_digits


def test_special_token_in_a_text_is_only_text(tmp_path):
    tokenizer = make_tokenizer(tmp_path)
    special = {*tokenizer.opening, *tokenizer.closing, read_json(tmp_path / "special_ids.json")["mask"]}
    assert len(special) == 3
    assert not special & set(tokenizer.encode(["[CLS] word1 [MASK] [SEP]"])[0])


def test_alphabet_too_large_for_the_vocabulary_is_explained(tmp_path):
    alphabet = " ".join(chr(0x4E00 + i) for i in range(200))
    with pytest.raises(SortgateError, match="larger vocabulary_size"):
        train_tokenizer([alphabet], TokenizerSettings(vocabulary_size=64), tmp_path)


def test_copied_tokenizer_keeps_its_ids_and_loses_its_truncation_and_padding(tmp_path):
    original, texts = make_tokenizer(tmp_path / "original"), ["word1 " * 40, "word2"]
    expected = original.encode(texts)
    original.backend.enable_truncation(8)
    original.backend.enable_padding(length=8)
    pretrained = PreTrainedTokenizerFast(
        tokenizer_object=original.backend, mask_token="[MASK]", unk_token="[UNK]"
    )
    pretrained.save_pretrained(tmp_path / "encoder")
    copy_tokenizer(tmp_path / "encoder", tmp_path / "copy")
    assert FrozenTokenizer(tmp_path / "copy/tokenizer.json").encode(texts) == expected
    assert read_json(tmp_path / "copy/special_ids.json") == read_json(tmp_path / "original/special_ids.json")


@pytest.mark.parametrize("architecture", ["bert", "roberta", "modernbert", "deberta-v2", "t5"])
def test_encoder_without_tokenizer_files_is_refused_not_read_as_unknown_tokens(tmp_path, architecture):
    AutoConfig.for_model(architecture).save_pretrained(tmp_path)
    with pytest.raises(SortgateError, match=r"no tokenizer .*`tokenizer\.save_pretrained`"):
        copy_tokenizer(tmp_path, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_vocabulary_file_alone_is_a_tokenizer(tmp_path):
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nroof\nleak\n")
    copy_tokenizer(tmp_path, tmp_path / "copy")
    assert FrozenTokenizer(tmp_path / "copy/tokenizer.json").encode(["Roof leak"]) == [[5, 6]]
