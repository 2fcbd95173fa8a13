from itertools import chain

import numpy as np
import pytest
import torch
from torch import nn

from sortgate.errors import SortgateError
from sortgate.training.loop import batches_by_length, train
from sortgate.training.settings import LoopSettings


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, batch, done):
        rows = torch.stack(batch)
        return (self.layers(rows[:, :3]) - rows[:, 3:]).square().mean()


class Slope(nn.Module):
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


def test_accumulated_batches_of_uneven_size_equal_one_large_batch():
    rows = list(torch.randn(13, 4, generator=torch.Generator().manual_seed(1)))
    large, small, stepwise = Regression(), Regression(), Regression()
    parts = [rows[:5], rows[5:7], rows[7:8], rows[8:12], rows[12:]]
    expected = list(train(large, [[rows[:8], rows[8:]]] * 4, settings()))
    assert list(train(small, [parts] * 4, settings(accumulation=3))) == pytest.approx(expected)
    torch.testing.assert_close(small.state_dict(), large.state_dict())
    assert list(train(stepwise, [parts] * 4, settings())) != pytest.approx(expected, rel=0.01)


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
    losses = list(
        train(slope, [[[1]] * 3] * epochs, settings(warmup_share=warmup_share, max_steps=max_steps))
    )
    assert len(losses) == 2
    assert -np.diff([*slope.seen("bias"), slope.body.bias.item()]) / 0.01 == pytest.approx(factors, abs=1e-4)
    assert slope.seen("done") == [step / 6 for step in range(6)]


def test_head_has_its_own_rate_and_a_frozen_parameter_stays():
    slope = Slope()
    slope.body.weight.requires_grad_(False)
    list(train(slope, [[[1]]], settings(), {slope.head: 0.1}))
    assert [parameter.item() for parameter in slope.parameters()] == pytest.approx([1, 0.99, 0.9, 0.9])


def test_weight_decay_spares_biases():
    slope = Slope()
    list(train(slope, [[[0]]], settings(weight_decay=10)))
    assert (slope.body.weight.item(), slope.body.bias.item()) == pytest.approx((0.9, 1))


def test_objective_trains_in_training_mode_and_is_handed_back_in_eval_mode():
    slope = Slope()
    assert [slope.training for _ in train(slope, [[[1]]] * 2, settings())] == [False, False]
    assert slope.seen("training") == [True, True]


@pytest.mark.parametrize("loss", [np.nan, np.inf])
def test_loss_that_is_not_finite_stops_with_advice_before_it_reaches_the_weights(loss):
    slope = Slope()
    with pytest.raises(SortgateError, match=f"The loss is {loss} at step 3. Lower the learning_rate"):
        list(train(slope, [[[1], [1], [loss], [1]]], settings()))
    assert slope.body.bias.isfinite()


def test_gradient_that_is_not_finite_stops_too():
    slope = Slope()
    slope.body.bias.register_hook(lambda gradient: gradient * np.nan)
    with pytest.raises(SortgateError, match="The gradient is nan at step 1"):
        list(train(slope, [[[1]]], settings()))


def test_batches_hold_every_example_once_with_little_padding_and_in_no_order_of_length():
    lengths = list(range(1, 1004))
    batches = batches_by_length(lengths, int, 8, np.random.default_rng(0))
    assert sorted(chain(*batches)) == lengths
    assert sum(max(batch) * len(batch) for batch in batches) < 1.1 * sum(lengths)
    assert abs(np.corrcoef(range(len(batches)), list(map(max, batches)))[0, 1]) < 0.3
    assert batches == batches_by_length(lengths, int, 8, np.random.default_rng(0))
