import random

import numpy as np
import pytest
import torch
from helpers import CPU, encoder_and_views, source_of, tone_cohort, tones
from torch import nn

import fewlabel as fl
from fewlabel.data.recording import Recording
from fewlabel.data.windows import SignalWindows
from fewlabel.models.outputs import item_means
from fewlabel.objectives import PRETRAINING
from fewlabel.objectives.base import Objective, Phase, Update
from fewlabel.objectives.simclr import SimCLR
from fewlabel.objectives.supervised import Supervised
from fewlabel.train import loop
from fewlabel.train.device import has_bfloat16, products_in_tf32
from fewlabel.train.loop import train
from fewlabel.train.schedule import Optimiser, Schedule
from fewlabel.train.step import Step, is_capturable

X = tones(np.arange(1, 21), samples=64)
DEVICES = [CPU, pytest.param(torch.device("cuda:0"), marks=pytest.mark.gpu)]


def simclr():
    return SimCLR(*encoder_and_views())


def test_windows_cover_long_recordings_and_repeat_short_ones():
    windows = SignalWindows(
        [Recording.unbroken(np.arange(length, dtype=np.float32)[:, None]) for length in (4, 10, 3)], 4
    )
    assert windows.item.tolist() == [0, 1, 1, 1, 2]
    expected = [[0, 1, 2, 3], [0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9], [0, 1, 2, 0]]
    assert windows.take(torch.arange(5))[:, 0].tolist() == expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("resident", [False, True])
def test_batches_fill_fixed_buffers_with_each_item_once_an_epoch(device, resident):
    source = source_of(X, 5, device, torch.arange(20.0)[:, None], resident)
    address, seen = source.batch.x.data_ptr(), []
    for number in range(8):
        source.fill(number)
        items = source.batch.target[:, 0].long().tolist()
        np.testing.assert_array_equal(source.batch.x.cpu(), X[items])
        seen += items
    assert sorted(seen[:20]) == sorted(seen[20:]) == list(range(20))
    assert seen[:20] != seen[20:]
    assert source.batch.x.data_ptr() == address


@pytest.mark.parametrize("method", PRETRAINING)
def test_a_stopped_run_goes_on_to_the_weights_of_an_unbroken_one(method, tmp_path, monkeypatch):
    def make():
        return PRETRAINING[method](*encoder_and_views(name="transformer" if method == "mae" else "compact"))

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "STEPS_PER_CHECK", 4)
    schedule, unbroken, resumed, steps = Schedule(steps=14, rate=1e-2), make(), make(), []
    losses = train(unbroken, source_of(X), schedule)

    def interrupt(taken):
        if taken == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(make(), source_of(X), schedule, checkpoint=tmp_path / "state", monitors=[interrupt])
    again = train(resumed, source_of(X), schedule, checkpoint=tmp_path / "state", monitors=[steps.append])
    assert steps == list(range(9, 15))
    assert torch.equal(again, losses)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("coupled", [False, True])
def test_the_optimiser_is_torchs_with_each_module_at_its_own_pace(coupled):
    class Two(Objective):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.first, self.second = nn.Linear(64, 4, bias=False), nn.Linear(4, 1, bias=False)

        def phases(self):
            return [Phase([Update([self.first, self.second], self, paces=(0.1, 1))])]

        def forward(self, batch):
            return (self.second(self.first(batch.x)) - 1).square().mean()

    settings = {"betas": (0.8, 0.9), "weight_decay": 0.3}
    ours, theirs, source = Two(), Two(), source_of(X)
    train(ours, source, Optimiser(rate=0.01, coupled=coupled, warm_up=0, cosine=False, **settings).schedule(5))
    groups = [{"params": theirs.first.parameters(), "lr": 0.001}, {"params": theirs.second.parameters(), "lr": 0.01}]
    optimiser = (torch.optim.Adam if coupled else torch.optim.AdamW)(groups, **settings)
    for number in range(5):
        source.fill(number)
        optimiser.zero_grad()
        theirs(source.batch).backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0.02 if has_bfloat16(CPU) else 1e-6, rtol=0)


def test_training_leaves_the_callers_random_state_alone():
    objective = simclr()
    before = torch.get_rng_state()
    train(objective, source_of(X), Schedule(steps=2, rate=1e-3))
    assert torch.equal(torch.get_rng_state(), before)


class Chase(Objective):
    """The leader goes to 1; in a second phase, the follower goes to the leader."""

    def __init__(self):
        super().__init__()
        self.leader, self.follower = (nn.ParameterList([torch.zeros(())]) for _ in range(2))
        self.register_buffer("progress", torch.zeros(2))
        self.entered = []

    def phases(self):
        lead = Update([self.leader], lambda batch: (self.leader[0] - 1) ** 2)
        follow = Update([self.follower], lambda batch: 100 * (self.follower[0] - self.leader[0]) ** 2)
        return [Phase([lead]), Phase([follow, lead], share=3)]

    def before_phase(self, index):
        self.entered.append((index, self.progress[0].item(), self.follower[0].item()))

    def after_step(self, progress):
        self.progress[0] += 1
        self.progress[1] = progress


@pytest.mark.parametrize("device", DEVICES)
def test_phases_run_in_order_and_each_update_moves_only_its_own_weights(device):
    chase = Chase()
    train(chase, source_of(X, device=device), Schedule(steps=400, rate=0.1))
    assert chase.entered == [(0, 0, 0), (1, 100, 0)]
    assert chase.progress.tolist() == pytest.approx([400, 399 / 400])
    assert [chase.leader[0].item(), chase.follower[0].item()] == pytest.approx([1, 1], abs=0.01)


def test_a_loss_that_is_not_finite_stops_training_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    schedule, chase, steps = Schedule(steps=120, rate=0.1), Chase(), []

    def poison(taken):
        if taken == 60:
            chase.leader[0].data.fill_(torch.nan)

    with pytest.raises(fl.UserError, match="not finite at step 61"):
        train(chase, source_of(X), schedule, checkpoint=tmp_path / "state", monitors=[poison])
    assert (
        train(Chase(), source_of(X), schedule, checkpoint=tmp_path / "state", monitors=[steps.append]).isfinite().all()
    )
    assert steps[0] == 51


@pytest.mark.parametrize("hardware", [False, True])
def test_bfloat16_is_used_only_where_the_hardware_has_it(monkeypatch, hardware):
    monkeypatch.setattr("fewlabel.train.device.has_bfloat16", lambda device: hardware)
    objective, kinds = simclr(), set()
    objective.encoder.register_forward_hook(lambda module, inputs, output: kinds.add(output.dtype))
    assert train(objective, source_of(X), Schedule(steps=2, rate=1e-3)).isfinite().all()
    assert kinds == {torch.bfloat16 if hardware else torch.float32}


@pytest.mark.gpu
@pytest.mark.parametrize("method", PRETRAINING)
def test_a_captured_step_trains_as_the_plain_one_does(method):
    def losses(capture):
        source = source_of(X, 16, torch.device("cuda:0"), resident=True)
        objective = PRETRAINING[method](*encoder_and_views(name="transformer" if method == "mae" else "compact"))
        return train(objective, source, Schedule(steps=12, rate=1e-4), capture=capture)

    torch.testing.assert_close(losses(True), losses(False), atol=0.02, rtol=0)


@pytest.mark.parametrize("callers", [False, True])
def test_tf32_is_for_training_and_never_for_predictions(callers):
    objective, seen, products = simclr(), [], torch.backends.cuda.matmul
    objective.encoder.register_forward_hook(lambda *_: seen.append(products.allow_tf32))
    with products_in_tf32(callers):
        train(objective, source := source_of(X), Schedule(steps=1, rate=1e-3))
        item_means(objective.encoder, source.windows, source.windows.items, CPU, "")
        assert [*seen, products.allow_tf32] == [True, False, callers]


class HostNoise(nn.Module):
    def forward(self, x):
        return x + random.random()


@pytest.mark.parametrize("device", DEVICES)
def test_a_users_own_module_is_captured_only_if_it_says_so(device):
    source = source_of(np.repeat(X[:1], 16, axis=0), 16, device, torch.zeros(16, 1))
    objective = Supervised(nn.Flatten(), nn.Linear(128, 1), HostNoise(), "number")
    assert len(train(objective, source, Schedule(steps=20, rate=1e-12))[5:].unique()) > 8
    assert not is_capturable(objective)
    objective.views.capturable = True
    assert is_capturable(objective)


@pytest.mark.gpu
def test_each_replay_draws_new_views():
    source = source_of(np.repeat(X[:1], 16, axis=0), 16, torch.device("cuda:0"), resident=True)
    assert len(train(simclr(), source, Schedule(steps=20, rate=1e-12))[5:].unique()) > 10


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_step_trains_as_the_plain_one_does(device):
    def losses(compiled):
        source = source_of(X, 16, device, torch.eye(2).repeat(10, 1))
        objective = Supervised(nn.Flatten(), nn.Linear(128, 2), nn.Identity(), "class").to(device)
        nn.init.zeros_(objective.head.weight), nn.init.zeros_(objective.head.bias)
        step = Step(objective, objective.phases()[0], source.batch, optimiser=Optimiser(rate=1), capture=True)
        for number in range(12):
            if compiled and number == 5:
                step.compile("inductor" if device.type == "cuda" else "aot_eager")
            source.fill(number)
            yield float(step(0.01, 0))

    plain = list(losses(False))
    assert plain[-1] < 0.5 * plain[0]
    assert list(losses(True)) == pytest.approx(plain, abs=0.01)


def test_windows_that_are_read_ahead_give_the_same_batches_from_any_step():
    plain, streamed = source_of(X, 6, neighbours=True), source_of(X, 6, neighbours=True)
    streamed.windows.lazy = True
    for number in (0, 1, 2, 256, 257, 258, 259, 3):
        fresh = plain.resized(6)
        fresh.fill(number), streamed.fill(number)
        assert torch.equal(streamed.batch.x, fresh.batch.x)
        assert torch.equal(streamed.batch.neighbour, fresh.batch.neighbour)
    assert torch.equal(torch.cat([x for _, x in streamed.windows.chunks(np.arange(20), 3)]), torch.from_numpy(X))


def test_a_batch_is_halved_until_it_fits_and_an_epoch_then_takes_more_steps(tmp_path, monkeypatch, capsys):
    for module in ("train.room", "models.pretrainer"):
        monkeypatch.setattr(f"fewlabel.{module}.card_bytes", lambda device: 8e6)
    output = fl.pretrain(
        tone_cohort(0, count=256, labelled=False), out=tmp_path, epochs=2, batch_size=256, device="cpu"
    )
    settings = output.results["settings"]
    assert 8 <= settings["pretrain_batch_size"] <= 64
    assert settings["pretrain_steps"] * settings["pretrain_batch_size"] == 512
    assert capsys.readouterr().err.count("do not fit on the GPU") == 1
