from itertools import groupby

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from sortgate.errors import SortgateError
from sortgate.train.classify.network import tokenise
from sortgate.train.classify.settings import ClassifierInputSettings
from sortgate.train.encoder import prepare_for_training
from sortgate.train.loop import NO_WORD, Tokens, TrainingPlan, in_memory
from sortgate.train.objectives import MaskedBatch, Masker, build_objective
from sortgate.train.settings import LoopSettings, MaskingSettings, PretrainSettings
from toy import (
    ARCHITECTURES,
    CLOSING,
    MASK,
    MAX_TOKENS,
    OPENING,
    TOPICS,
    bert,
    foreign,
    pretrain,
    run,
    sentences,
)

OBJECTIVES = ["mlm", "rtd", "clm_mlm"]
UNSEEN = torch.tensor([[*tokens.ids[:7], CLOSING] for tokens in sentences(200, seed=1)])
THIRD_WORD = (torch.arange(8) == 3).expand_as(UNSEEN)


def build(encoder, objective, **fields):
    prepare_for_training(encoder, 0, MAX_TOKENS)
    return build_objective(encoder, PretrainSettings(objective=objective, **fields), MASK, MAX_TOKENS)


def learn(objective, steps, learning_rate=5e-3):
    batches = [sentences(32, seed=100 + step) for step in range(steps)]
    run(
        TrainingPlan(
            objective, in_memory([batches]), LoopSettings(learning_rate=learning_rate, precision="fp32")
        )
    )


def on_topic(logits):
    """The probability given to the sentence's topic. Without context it is a quarter at best."""
    topics = torch.tensor(TOPICS).repeat(len(UNSEEN) // len(TOPICS), 1)
    return logits.softmax(1).gather(1, topics).sum(1).mean()


@pytest.mark.parametrize(
    ("name", "span"), [("mlm", 1), ("mlm", 3), ("clm_mlm", 1)], ids=["mlm", "span mlm", "clm_mlm"]
)
def test_masked_objective_learns_to_fill_a_gap_from_its_context(name, span):
    objective = build(bert(), name, masking={"mean_span_words": span})
    gap = MaskedBatch(UNSEEN, UNSEEN.masked_fill(THIRD_WORD, MASK), THIRD_WORD, torch.ones_like(UNSEEN))
    assert on_topic(objective.predict(gap)) < 0.3
    learn(objective, 120)
    assert on_topic(objective.predict(gap)) > 0.8


def test_causal_phase_learns_the_next_word_and_does_not_copy_the_current_one():
    objective = build(bert(), "clm_mlm", causal_share=0.999)
    learn(objective, 80)
    logits = objective.head(objective.causal_states(UNSEEN), objective.encoder.get_input_embeddings().weight)
    assert on_topic(logits[:, 2]) > 0.8
    for position in (2, 3):  # Within its topic, a word is one of three at random.
        assert logits[:, 2].softmax(1).gather(1, UNSEEN[:, [position]]).mean() < 0.4


def test_replaced_token_detection_learns_to_spot_a_word_from_another_topic():
    objective = build(bert(), "rtd")
    learn(objective, 300, learning_rate=2e-3)
    planted = torch.where(THIRD_WORD, UNSEEN.roll(1, 0), UNSEEN)
    suspicion = objective.detect(planted, torch.ones_like(UNSEEN))
    assert (suspicion[:, 1:-1].argmax(1) == 2).float().mean() > 0.9


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_causal_phase_sees_the_past_and_never_the_future(architecture, attention):
    objective = build(foreign(architecture), "clm_mlm")
    objective.encoder.set_attn_implementation(attention)
    before = objective.train().causal_states(UNSEEN[:4])
    after = objective.causal_states(UNSEEN.masked_fill(THIRD_WORD, MASK)[:4])
    assert (before != after).any(2).tolist() == [[False] * 3 + [True] * 5] * 4


def test_encoder_that_ignores_the_causal_mask_is_refused():
    encoder = bert()
    encoder.register_forward_pre_hook(lambda _, args, kwargs: (args, {}), with_kwargs=True)
    with pytest.raises(SortgateError, match="cannot be made causal"):
        build(encoder, "clm_mlm")


def test_masking_starts_when_the_causal_share_is_done():
    objective, batch = build(bert(), "clm_mlm", causal_share=0.25), sentences(8)
    assert objective(batch, 0) == objective(batch, 0.249)
    assert objective(batch, 0.25) != objective(batch, 0.25), "each call draws its own masks"


def test_padding_adds_nothing_to_the_causal_loss():
    objective = build(bert(), "clm_mlm")
    short, long = (Tokens([OPENING, *[5] * words, CLOSING], []) for words in (1, 7))
    expected = (2 * objective([short], 0) + 8 * objective([long], 0)) / 10
    torch.testing.assert_close(objective([short, long], 0), expected)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_batch_with_nothing_to_mask_has_a_finite_loss_and_gradient(name):
    objective = build(bert(), name)
    objective([Tokens([OPENING, CLOSING], [NO_WORD] * 2)], 1).backward()
    assert objective.encoder.get_input_embeddings().weight.grad.isfinite().all()


@pytest.mark.parametrize("name", OBJECTIVES)
def test_diverged_encoder_is_reported_as_such(name):
    objective = build(bert(), name)
    torch.nn.init.constant_(objective.encoder.get_input_embeddings().weight, torch.nan)
    with pytest.raises(SortgateError, match="The loss is nan"):
        learn(objective, 1)


@pytest.mark.parametrize("width", [24, 312])
def test_generator_fits_an_encoder_of_any_width(width):
    encoder = foreign("bert", hidden_size=width, num_hidden_layers=1)
    assert build(encoder, "rtd")(sentences(2), 0).isfinite()


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_pre_training_repeats_with_its_seed_and_leaves_fp32_weights(name, precision):
    def weights():
        encoder = bert()
        pretrain(encoder, sentences(32), PretrainSettings(objective=name, precision=precision))
        return encoder.get_input_embeddings().weight

    first = weights()
    assert first.dtype == torch.float32
    assert torch.equal(first, weights())
    assert not torch.equal(first, bert().get_input_embeddings().weight)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_counted_arithmetic_is_what_torch_counts(name):
    encoder = bert(vocabulary_size=2000, width=64)
    encoder.set_attn_implementation("eager")
    objective, batch = build(encoder, name), [Tokens([5] * 30, range(30))] * 64
    with FlopCounterMode(display=False) as counter:
        objective(batch, 1).backward()
    assert objective.flops(batch, 1) == pytest.approx(counter.get_total_flops(), rel=0.1)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gradient_checkpointing_runs_each_layer_twice_and_changes_no_weight(architecture):
    def train(checkpointing):
        encoder, calls = foreign(architecture), []
        norms = [module for module in encoder.modules() if isinstance(module, torch.nn.LayerNorm)]
        norms[2].register_forward_pre_hook(lambda *_: calls.append(1))
        settings = PretrainSettings(objective="mlm", dropout=0.1, gradient_checkpointing=checkpointing)
        pretrain(encoder, sentences(32), settings)
        return encoder.state_dict(), len(calls)

    (plain, once), (checkpointed, twice) = train(False), train(True)
    assert twice == 2 * once
    torch.testing.assert_close(checkpointed, plain)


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
