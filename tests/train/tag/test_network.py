from itertools import pairwise, product

import pytest
import torch

from sortgate.runtime.tag import forbidden
from sortgate.runtime.tag import lexical as runtime
from sortgate.train.tag.network import CRF

TAGS = 5
PATHS = [[1, 2, 0, 3], [3, 4], [0]]


@pytest.fixture
def batch():
    torch.manual_seed(0)
    layer = CRF(torch.from_numpy(forbidden(TAGS)))
    torch.nn.init.normal_(layer.transitions)
    tags = torch.tensor([path + [0] * (4 - len(path)) for path in PATHS])
    return layer, 3 * torch.randn(3, 4, TAGS), tags, torch.tensor([4, 2, 1])


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_loss_of_a_padded_batch_equals_brute_force(batch, smoothing):
    layer, emissions, tags, lengths = batch
    losses = layer.loss(emissions, tags, lengths, smoothing)
    for row, truth in enumerate(PATHS):
        steps = {
            path: list(pairwise([TAGS, *path, TAGS])) for path in product(range(TAGS), repeat=len(truth))
        }
        valid = [path for path in steps if not any(layer.forbidden[step] for step in steps[path])]
        scores = [
            sum(emissions[row, i, tag] for i, tag in enumerate(path))
            + sum(layer.transitions[s] for s in steps[path])
            for path in valid
        ]
        expected = torch.nn.functional.cross_entropy(
            torch.stack(scores), torch.tensor(valid.index(tuple(truth))), label_smoothing=smoothing
        )
        assert losses[row].item() == pytest.approx(expected.item(), abs=1e-4)


def test_training_and_serving_give_a_path_the_same_probability(batch):
    layer, emissions, tags, lengths = batch
    chain = emissions[0].numpy(), runtime.valid(layer.transitions.detach().numpy()), lengths[:1].numpy()
    served = runtime.log_partition(*chain) - runtime.path_score(*chain, tags[0].numpy())
    assert layer.loss(emissions, tags, lengths)[0].item() == pytest.approx(served[0], abs=1e-4)


def test_it_stays_in_fp32_and_finite_under_bf16(batch):
    layer, emissions, tags, lengths = batch
    large = (300 * emissions).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        losses = layer.loss(large, tags, lengths, 0.1)
    losses.sum().backward()
    assert torch.equal(losses, layer.loss(large.float(), tags, lengths, 0.1))
    assert large.grad.isfinite().all()
    assert layer.transitions.grad.isfinite().all()
