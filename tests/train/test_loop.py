from itertools import chain, islice

import numpy as np
import pytest
import torch
from torch import nn

from sortgate.data import rows
from sortgate.data.rows import TrainingText, write_shards
from sortgate.errors import SortgateError
from sortgate.train import loop
from sortgate.train.loop import (
    Checkpoints,
    OutOfTimeError,
    Tokens,
    TrainingPlan,
    batches_by_length,
    in_memory,
    streamed,
    train,
)
from sortgate.train.settings import LoopSettings
from toy import run


class Free(nn.Module):
    def flops(self, batch, done):
        return len(batch)


class Regression(Free):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, batch, done):
        rows = torch.stack(batch)
        return (self.layers(rows[:, :3]) - rows[:, 3:]).square().mean()


class Slope(Free):
    """Its gradient is constant, so AdamW lowers each parameter by exactly its learning rate."""

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(1, 1), nn.Linear(1, 1)
        for parameter in self.parameters():
            nn.init.ones_(parameter)
        self.calls = []

    def forward(self, batch, done):
        self.calls.append({"done": done, "bias": self.body.bias.item(), "training": self.training})
        return batch[0] * sum(parameter.sum() for parameter in self.parameters())

    def seen(self, name):
        return [call[name] for call in self.calls]


def settings(**fields):
    return LoopSettings(**{"learning_rate": 0.01, "weight_decay": 0, "precision": "fp32"} | fields)


def losses(objective, epochs, settings, *rates):
    return run(TrainingPlan(objective, in_memory(epochs), settings, *rates))


def test_accumulated_batches_of_uneven_size_equal_one_large_batch():
    rows = list(torch.randn(13, 4, generator=torch.Generator().manual_seed(1)))
    large, small, stepwise = Regression(), Regression(), Regression()
    parts = [rows[:5], rows[5:7], rows[7:8], rows[8:12], rows[12:]]
    expected = losses(large, [[rows[:8], rows[8:]]] * 4, settings())
    assert losses(small, [parts] * 4, settings(accumulation=3)) == pytest.approx(expected)
    torch.testing.assert_close(small.state_dict(), large.state_dict())
    assert losses(stepwise, [parts] * 4, settings()) != pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("warmup_share", "factors"),
    [
        (0.5, [1 / 3, 2 / 3, 1, 3 / 4, 2 / 4, 1 / 4]),
        (0, [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        (1, [1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 1]),
    ],
)
@pytest.mark.parametrize(("epochs", "max_steps"), [(2, None), (50, 6)])
def test_rate_rises_then_falls_linearly_over_the_steps_that_are_run(warmup_share, factors, epochs, max_steps):
    slope = Slope()
    by_epoch = losses(slope, [[[1]] * 3] * epochs, settings(warmup_share=warmup_share, max_steps=max_steps))
    assert len(by_epoch) == 2
    assert -np.diff([*slope.seen("bias"), slope.body.bias.item()]) / 0.01 == pytest.approx(factors, abs=1e-4)
    assert slope.seen("done") == [step / 6 for step in range(6)]


def test_head_has_its_own_rate_and_a_frozen_parameter_stays():
    slope = Slope()
    slope.body.weight.requires_grad_(False)
    losses(slope, [[[1]]], settings(), {slope.head: 0.1})
    assert [parameter.item() for parameter in slope.parameters()] == pytest.approx([1, 0.99, 0.9, 0.9])


def test_weight_decay_spares_biases():
    slope = Slope()
    losses(slope, [[[0]]], settings(weight_decay=10))
    assert (slope.body.weight.item(), slope.body.bias.item()) == pytest.approx((0.9, 1))


def test_objective_trains_in_training_mode_and_is_handed_back_in_eval_mode():
    slope = Slope()
    modes = []
    plan = TrainingPlan(
        slope, in_memory([[[1]]] * 2), settings(), {}, lambda *_: modes.append(slope.training) or {}
    )
    run(plan)
    assert [*modes, slope.training] == [False] * 3
    assert slope.seen("training") == [True, True]


@pytest.mark.parametrize("loss", [np.nan, np.inf])
def test_loss_that_is_not_finite_stops_with_advice_before_it_reaches_the_weights(loss):
    slope = Slope()
    with pytest.raises(SortgateError, match=f"The loss is {loss} at step 3. Lower the learning_rate"):
        losses(slope, [[[1], [1], [loss], [1]]], settings())
    assert slope.body.bias.isfinite()


def test_gradient_that_is_not_finite_stops_too():
    slope = Slope()
    slope.body.bias.register_hook(lambda gradient: gradient * np.nan)
    with pytest.raises(SortgateError, match="The gradient is nan at step 1"):
        losses(slope, [[[1]]], settings())


def test_run_that_stops_at_its_deadline_after_every_step_ends_as_an_unbroken_one(tmp_path):
    rows = list(torch.randn(12, 4, generator=torch.Generator().manual_seed(1)))

    def attempt(folder, deadline):
        objective = Regression()
        objective.layers.insert(2, nn.Dropout(0.3))
        stream = in_memory([[rows[:4], rows[4:8], rows[8:]], [rows[6:], rows[:6]]])
        history = train(
            TrainingPlan(objective, stream, settings()), Checkpoints(tmp_path / folder, deadline=deadline)
        )
        return history, [weights.tolist() for weights in objective.parameters()]

    for step in range(1, 5):
        with pytest.raises(OutOfTimeError, match=f"after step {step} of 5"):
            attempt("broken", 0)
    assert attempt("broken", 0) == attempt("unbroken", np.inf)


def test_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "state.pt").write_bytes(b"PK")
    with pytest.raises(SortgateError, match=r"state\.pt is damaged"):
        train(TrainingPlan(Slope(), in_memory([[[1]]]), settings()), Checkpoints(tmp_path))


LENGTHS = list(range(1, 1004))


def lengths_of_batches(**settings):
    examples = [Tokens(range(length), ()) for length in LENGTHS]
    made = batches_by_length(examples, LoopSettings(**settings), np.random.default_rng(0))
    return [[len(example.ids) for example in batch] for batch in made]


@pytest.mark.parametrize("size", [{"batch_size": 8}, {"batch_tokens": 4000}], ids=str)
def test_batches_hold_every_example_once_with_little_padding_and_in_no_order_of_length(size):
    made = lengths_of_batches(**size)
    assert sorted(chain(*made)) == LENGTHS
    assert sum(max(batch) * len(batch) for batch in made) < 1.1 * sum(LENGTHS)
    assert abs(np.corrcoef(range(len(made)), list(map(max, made)))[0, 1]) < 0.3
    assert made == lengths_of_batches(**size)


@pytest.mark.parametrize("limit", [600, 4000])
def test_token_limit_counts_padding_and_only_a_lone_sequence_passes_it(limit):
    made = lengths_of_batches(batch_tokens=limit)
    assert all(max(batch) * len(batch) <= limit or len(batch) == 1 for batch in made)
    assert np.mean(list(map(sum, made))) > 0.7 * limit


@pytest.fixture
def feed(tmp_path, monkeypatch):
    """A thousand numbers in several shards, pools and blocks, and the texts that have been tokenised."""
    for module, name, value in (
        (rows, "_GROUP_CHARACTERS", 150),
        (rows, "_SHARD_GROUPS", 4),
        (rows, "_POOL_BYTES", 2000),
        (loop, "_BLOCK_TEXTS", 100),
    ):
        monkeypatch.setattr(module, name, value)
    write_shards(tmp_path, map(str, range(1000)))
    assert len(list(tmp_path.rglob("*.parquet"))) > 3
    tokenised = []

    def tokenise(texts):
        tokenised.extend(texts)
        return [Tokens([int(number)], ()) for number in texts]

    return streamed(TrainingText(tmp_path), tokenise, LoopSettings(batch_size=10, epochs=2)), tokenised


def test_each_pass_of_a_stream_reads_every_text_once_in_an_order_of_its_own(feed):
    numbers = list(islice((tokens.ids[0] for batch, _ in feed[0].read() for tokens in batch), 2000))
    assert sorted(numbers[:1000]) == sorted(numbers[1000:]) == list(range(1000))
    assert numbers[:1000] != numbers[1000:]
    assert feed[0].epochs == pytest.approx([100, 100], rel=0.15)


def test_stream_goes_on_from_any_position_and_tokenises_one_block_at_a_time(feed):
    feed, tokenised = feed
    whole = list(islice(feed.read(), 150))
    for done in range(0, 140, 7):
        tokenised.clear()
        rest = feed.read(whole[done][1])
        assert next(rest) == whole[done + 1]
        assert len(tokenised) <= 200
        assert list(islice(rest, 8)) == whole[done + 2 : done + 10]
