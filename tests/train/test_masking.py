from itertools import groupby

import numpy as np
import pytest
import torch

from sortgate.errors import SortgateError
from sortgate.train.batches import NO_WORD
from sortgate.train.classify.network import tokenise
from sortgate.train.classify.settings import ClassifierInputSettings
from sortgate.train.objectives import Masker
from sortgate.train.settings import MaskingSettings
from toy import CLOSING, MASK, OPENING, sentences


def masker(**settings):
    torch.manual_seed(0)
    return Masker(MaskingSettings(**settings), MASK, 10_000)


@pytest.mark.parametrize("span", [1, 3])
@pytest.mark.parametrize("rate", [0.15, 0.4, 0.8])
@pytest.mark.parametrize("pieces", [[1], [3, 1], [1, 2, 1, 4] * 5], ids=["one word", "two words", "long"])
def test_words_are_masked_whole_and_each_at_the_rate(pieces, rate, span):
    words = np.repeat(np.arange(len(pieces)) + 70, pieces)  # A later window's words do not start at zero.
    choose = masker(rate=rate, mean_span_words=span).choose
    chosen = np.array([choose([NO_WORD, *words, NO_WORD]) for _ in range(2000)])
    assert not chosen[:, [0, -1]].any()
    chosen = chosen[:, 1:-1]
    assert (chosen == chosen[:, words.searchsorted(words)]).all()
    assert chosen.mean(axis=0) == pytest.approx(rate, abs=0.04)


@pytest.mark.parametrize(("span", "expected"), [(1, 1 / 0.6), (3, 3), (5, 5)])
def test_masked_runs_have_the_mean_length(span, expected):
    chosen = masker(mean_span_words=span).choose(range(30_000))
    runs = [len(list(run)) for hidden, run in groupby(chosen) if hidden]
    assert np.mean(runs) == pytest.approx(expected, rel=0.05)


def test_chosen_tokens_are_masked_randomised_or_kept_as_in_bert_and_no_other_changes():
    batch = masker()(sentences(2000), torch.device("cpu"))
    assert torch.equal(batch.corrupted[~batch.chosen], batch.original[~batch.chosen])
    assert not {0, OPENING, CLOSING} & set(batch.original[batch.chosen].tolist())
    assert torch.equal(batch.attention.bool(), batch.original != 0)
    before, after = batch.original[batch.chosen], batch.corrupted[batch.chosen]
    shares = [(after == MASK).float().mean(), (after == before).float().mean()]
    assert shares == pytest.approx([0.8, 0.1], abs=0.02)


def test_masks_are_drawn_afresh_each_time_and_repeat_with_the_seed():
    draws = [[each.choose(range(50)).tolist() for _ in range(2)] for each in (masker() for _ in range(2))]
    assert draws[0] == draws[1]
    assert draws[0][0] != draws[0][1]


def test_text_without_words_has_nothing_to_mask():
    assert not masker(rate=0.99).choose([NO_WORD, NO_WORD]).any()


def test_tokenizer_without_a_mask_token_is_refused():
    with pytest.raises(SortgateError, match="no mask token"):
        Masker(MaskingSettings(), None, 100)


def test_pre_training_windows_know_which_pieces_make_one_word(tokenizer):
    words = ["tractor", "invoice1", "selling"]
    [window] = tokenise([" ".join(words)], tokenizer, ClassifierInputSettings())
    pieces = [len(ids) for ids in tokenizer.encode(words)]
    assert max(pieces) > 1
    assert window.words == [NO_WORD, *np.repeat(range(3), pieces), NO_WORD]
    assert len(window.ids) == len(window.words)
