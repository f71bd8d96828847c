import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from capture import NoHostTensors
from helpers import source_of, tones
from torch import nn

import fewlabel as fl
from fewlabel.objectives.base import Objective, Phase, Update
from fewlabel.train import loop
from fewlabel.train.loop import seconds_per_step, train
from fewlabel.train.optimisers import LAMB, LARS
from fewlabel.train.schedule import Optimiser, Schedule

X = tones(np.arange(1, 21), samples=64)
KINDS = {"lars": LARS, "lamb": LAMB}


def stepped(kind, start, gradients, rate=0.5, **settings):
    weight = nn.Parameter(torch.tensor(start, dtype=torch.float64))
    optimiser = kind([weight], torch.tensor(rate, dtype=torch.float64), **settings)
    for gradient in gradients:
        weight.grad = torch.tensor(gradient, dtype=torch.float64)
        optimiser.step()
    return weight.detach().numpy()


class Small(Objective):
    """A channels-last kernel, a norm, biases, a weight that gets no gradient, and random numbers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.2), nn.Linear(6, 1))
        self.unused = nn.Linear(2, 2)
        self.to(memory_format=torch.channels_last)

    def forward(self, batch):
        return (self.layers(batch.x.unflatten(2, (8, 8))).float() - 1).square().mean()


def test_a_lars_step_is_the_one_worked_by_hand():
    # |w| = 5 and |g| = 2, so r = 0.001 * 5 / (2 + 0.1 * 5) = 0.002; g + 0.1 w = (0.3, 2.4).
    after = stepped(LARS, [[3, 4]], [[[0, 2]]], weight_decay=0.1)
    np.testing.assert_allclose(after, [[3 - 0.0003, 4 - 0.0024]], atol=1e-9, rtol=0)


def test_lars_is_lightlys_with_no_decay_on_vectors():
    peer = pytest.importorskip("lightly.utils.lars")
    ours = Small().layers
    theirs = copy.deepcopy(ours)
    groups = [
        {"params": [it for it in theirs.parameters() if (it.ndim > 1) == matrix], "weight_decay": 0.1 * matrix}
        for matrix in (True, False)
    ]
    optimisers = LARS(ours.parameters(), torch.tensor(2.0), 0.1), peer.LARS(groups, lr=2.0, momentum=0.9)
    for _ in range(5):
        for first, second in zip(ours.parameters(), theirs.parameters(), strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_two_lamb_steps_are_those_worked_by_hand():
    # At first the moments give the gradient's sign: u = (1, -1) + 0.5 w = (4, 3), and r = 10 / 5.
    settings = {"rate": 0.25, "weight_decay": 0.5, "betas": (0.5, 0.75)}
    np.testing.assert_allclose(stepped(LAMB, [[6, 8]], [[[2, -3]]], **settings), [[4, 6.5]], atol=1e-5)
    mean, square = np.array([0.5 + 0.5, -0.75 + 2]) / 0.75, np.array([0.75 + 0.25, 1.6875 + 4]) / 0.4375
    u = mean / np.sqrt(square) + [2, 3.25]
    expected = [[4, 6.5] - 0.25 * np.hypot(4, 6.5) * u / np.hypot(*u)]
    np.testing.assert_allclose(stepped(LAMB, [[6, 8]], [[[2, -3]], [[1, 4]]], **settings), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "plain", "settings"), [(LARS, torch.optim.SGD, {"momentum": 0.9}), (LAMB, torch.optim.Adam, {"eps": 1e-6})]
)
def test_vectors_take_no_decay_and_no_trust_ratio(kind, plain, settings):
    gradients = np.random.default_rng(0).normal(size=(4, 2))
    expected = stepped(lambda weights, rate: plain(weights, float(rate), **settings), [3, 4], gradients)
    np.testing.assert_allclose(stepped(kind, [3, 4], gradients, weight_decay=0.3), expected)


def test_a_lars_step_ignores_the_gradients_scale_and_a_lamb_step_has_the_length_of_rate_times_weight():
    start, gradient = np.random.default_rng(0).normal(size=(2, 5, 3))
    small, large = (stepped(LARS, start, [scale * gradient]) - start for scale in (1, 1000))
    np.testing.assert_allclose(small, large, rtol=1e-6)
    assert np.linalg.norm(small) == pytest.approx(0.5 * 0.001 * np.linalg.norm(start))
    moved = stepped(LAMB, start, [gradient], 0.01, weight_decay=0.1) - start
    assert np.linalg.norm(moved) == pytest.approx(0.01 * np.linalg.norm(start))


@pytest.mark.parametrize(("kind", "from_zero"), [(LARS, [[-1, 2]]), (LAMB, [[-0.5, 0.5]])])
def test_the_trust_ratio_is_one_where_a_norm_is_zero(kind, from_zero):
    np.testing.assert_allclose(stepped(kind, [[0, 0]], [[[2, -4]]]), from_zero, atol=1e-5)
    assert stepped(kind, [[3, 4]], [[[0, 0]]]).tolist() == [[3, 4]]
    assert stepped(kind, [[0, 0]], [[[0, 0]]], weight_decay=0.1).tolist() == [[0, 0]]


@pytest.mark.parametrize("name", KINDS)
def test_a_step_could_be_captured_in_a_graph(name):
    layer = nn.Linear(3, 2, device="meta")
    optimiser = KINDS[name](layer.parameters(), torch.empty((), device="meta"), 0.1)
    layer(torch.empty(3, device="meta")).sum().backward()
    with NoHostTensors():
        optimiser.step()
    assert len(optimiser.state) == 2


@pytest.mark.parametrize("name", KINDS)
def test_the_loop_trains_with_the_named_optimiser_at_the_scheduled_rate(name, monkeypatch):
    monkeypatch.setattr("fewlabel.train.device.has_bfloat16", lambda device: False)
    ours, theirs, source = Small(), Small(), source_of(X)
    ours.layers[2].p = theirs.layers[2].p = 0
    schedule = Optimiser(name=name, rate=0.05, weight_decay=0.2, betas=(0.8, 0.9), coupled=True).schedule(5)
    train(ours, source, schedule)
    optimiser = KINDS[name](theirs.parameters(), rate := torch.zeros(()), 0.2, (0.8, 0.9))
    for number in range(5):
        source.fill(number)
        rate.fill_(schedule.rate_at((number + 0.5) / 5))
        optimiser.zero_grad()
        theirs(source.batch).backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.fixture
def lasting(monkeypatch):
    """Makes a `Small` whose steps take the given seconds by the loop's clock, the last of them over and over."""

    def make(*seconds):
        objective, spent = Small(), []
        objective.after_step = lambda progress: spent.append(seconds[min(len(spent), len(seconds) - 1)])
        monkeypatch.setattr(
            loop, "time", SimpleNamespace(monotonic=lambda: sum(spent), perf_counter=lambda: sum(spent))
        )
        return objective, spent

    return make


@pytest.mark.parametrize("name", KINDS)
def test_a_run_of_slow_steps_is_saved_in_time_and_goes_on_to_the_weights_of_an_unbroken_one(name, tmp_path, lasting):
    schedule, unbroken, resumed, steps = Schedule(name=name, steps=12, rate=0.05), Small(), Small(), []
    losses = train(unbroken, source_of(X), schedule)

    def interrupt(taken):
        if taken == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(lasting(11)[0], source_of(X), schedule, checkpoint=tmp_path / "state", monitors=[interrupt])
    again = train(resumed, source_of(X), schedule, checkpoint=tmp_path / "state", monitors=[steps.append])
    assert steps == list(range(7, 13))
    assert torch.equal(again, losses)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_a_slow_step_whose_loss_is_not_finite_stops_training_at_once(lasting):
    objective, spent = lasting(5)
    with pytest.raises(fl.UserError, match="not finite at step 1"):
        train(objective, source_of(X * np.nan), Schedule(steps=100, rate=0.1))
    assert len(spent) == 1


@pytest.mark.parametrize(("seconds", "phases", "steps"), [(5, 1, 3), (0.5, 1, 5), (0.01, 1, 19), (5, 2, 19)])
def test_timing_leaves_out_the_cold_step_and_stops_after_two_seconds_unless_phases_follow(
    seconds, phases, steps, lasting
):
    objective, spent = lasting(60, seconds)
    objective.phases = lambda: [Phase([Update([objective], objective)])] * phases
    assert seconds_per_step(objective, source_of(X)) == pytest.approx(seconds)
    assert len(spent) == steps
