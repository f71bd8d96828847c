import math
import random

import numpy as np
import pytest
import torch
from helpers import encoder_and_views, source_of, tones
from lightly.loss import NTXentLoss
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import BODIES
from fewlabel.objectives import PRETRAINING
from fewlabel.objectives.base import Objective
from fewlabel.objectives.simclr import nt_xent
from fewlabel.objectives.supervised import Supervised
from fewlabel.train.loop import Schedule, train


def supervised(kind):
    return lambda encoder, views: Supervised(nn.Sequential(encoder, nn.Linear(encoder.width, 3)), views, kind)


OBJECTIVES = PRETRAINING | {kind: supervised(kind) for kind in ("class", "multilabel", "number")}


@pytest.mark.parametrize("pairs", [2, 7, 64])
@pytest.mark.parametrize("temperature", [0.05, 0.5])
def test_nt_xent_agrees_with_lightly_in_value_and_gradient(pairs, temperature):
    views = torch.randn(2, pairs, 16, generator=torch.Generator().manual_seed(pairs), requires_grad=True)
    ours, theirs = nt_xent(*views, temperature=temperature), NTXentLoss(temperature=temperature)(*views)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, views), torch.autograd.grad(theirs, views))


def test_nt_xent_of_identical_views_is_the_log_of_the_candidates():
    assert nt_xent(torch.ones(5, 4), 3 * torch.ones(5, 4)).item() == pytest.approx(math.log(9))


def test_nt_xent_stays_in_float32_under_autocast():
    first, second = torch.randn(2, 8, 16).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        loss = nt_xent(first, second)
    assert torch.equal(loss, nt_xent(first.float(), second.float()))


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        tensors = [leaf for leaf in tree_leaves((arguments, options, result)) if isinstance(leaf, torch.Tensor)]
        if not all(tensor.is_meta for tensor in tensors):
            raise RuntimeError(f"{operation} uses a host tensor")
        return result


def require_capturable(objective):
    """Meta tensors hold no values, so any read on the host fails."""

    def host_random_state():
        legacy = np.random.get_state()  # noqa: NPY002
        return torch.get_rng_state().tolist(), legacy[1].tolist(), legacy[2], random.getstate()

    objective.to("meta")
    batch = Batch(torch.empty(8, 64, 3, device="meta").mT, torch.empty(8, 3, device="meta"))
    before = host_random_state()
    with NoHostTensors():
        for phase in objective.phases():
            for update in phase.updates:
                update.loss(batch).backward()
        objective.after_step(torch.empty((), device="meta"))
    if host_random_state() != before:
        raise RuntimeError("the step drew host random numbers")


@pytest.mark.parametrize("make", OBJECTIVES.values(), ids=OBJECTIVES)
@pytest.mark.parametrize("body", BODIES)
def test_a_step_never_involves_the_host(make, body):
    objective = make(*encoder_and_views(3, name=body))
    require_capturable(objective)
    assert all(weight.grad is not None for weight in objective.parameters() if weight.requires_grad)


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: torch.rand(()), lambda x: random.random()])
def test_the_check_for_the_host_catches_each_kind_of_fault(fault):
    class Faulty(Objective):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(()))

        def forward(self, batch):
            return self.weight * fault(batch.x)

    with pytest.raises(RuntimeError, match=r"meta|host"):
        require_capturable(Faulty())


@pytest.mark.parametrize("make", OBJECTIVES.values(), ids=OBJECTIVES)
@pytest.mark.parametrize("channels", [1, 12])
def test_every_objective_learns_on_odd_lengths_and_fewer_items_than_a_batch(make, channels):
    x = tones([2, 9, 20] * 2, channels=channels, samples=67)
    source = source_of(x, size=64, targets=torch.eye(3).repeat(2, 1))
    losses = train(make(*encoder_and_views(channels, crop=45)), source, Schedule(steps=60, rate=2e-3))
    assert losses[-10:].mean() < 0.85 * losses[0]
