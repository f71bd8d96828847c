from functools import partial

import pytest
import torch
from scipy.spatial.transform import Rotation

from fewlabel.augment import signals

TRANSFORMS = {
    "crop": lambda x, strength: signals.random_crop(x, 50 if strength else 101, stretch=strength),
    "rotate": lambda x, strength: signals.rotate(x, torch.tensor([[0, 1, 2]]), strength),
    "drop": signals.drop_channels,
    "scale": signals.scale_channels,
    "wander": partial(signals.baseline_wander, cycles=1),
    "noise": signals.gaussian_noise,
    "mask": signals.mask_time,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms_draw_for_each_sample_repeat_under_a_seed_and_leave_their_input(transform):
    torch.manual_seed(0)
    x = torch.randn(1, 12, 101).repeat(16, 1, 1)
    original = x.clone()
    torch.manual_seed(1)
    first, second = transform(x, 0.5), transform(x, 0.5)
    torch.manual_seed(1)
    assert torch.equal(first, transform(x, 0.5))
    assert not torch.equal(first, second)
    assert len(first.unique(dim=0)) > 12
    assert torch.equal(x, original)
    torch.testing.assert_close(transform(x, 0.0), x)


def test_a_crop_is_an_evenly_spaced_piece_of_its_own_sample_from_anywhere_in_it():
    torch.manual_seed(0)
    x = torch.arange(500 * 2 * 100.0, dtype=torch.float32).view(500, 2, 100)
    time = signals.random_crop(x, 40, stretch=0.2) - x[..., :1]
    speed = time.diff()
    torch.testing.assert_close(time[:, 0], time[:, 1], atol=0.02, rtol=0)
    assert (speed - speed.mean(-1, keepdim=True)).abs().max() < 0.02
    assert 0.79 < speed.min() < 0.82 < 1.18 < speed.max() < 1.21
    assert time.min() == 0
    assert 98 < time.max() <= 99


def test_all_sensors_share_one_proper_rotation_and_other_channels_stay():
    torch.manual_seed(0)
    x = torch.cat([torch.eye(3), torch.ones(1, 3), 2 * torch.eye(3).flip(0)]).repeat(2000, 1, 1)
    turned = signals.rotate(x, torch.tensor([[0, 1, 2], [6, 5, 4]]), 0.3)
    matrix = turned[:, :3]
    torch.testing.assert_close(matrix @ matrix.mT, x[:, :3])
    torch.testing.assert_close(turned[:, [6, 5, 4]], 2 * matrix)
    assert torch.equal(turned[:, 3], x[:, 3])
    assert Rotation.from_matrix(matrix.numpy()).as_rotvec().std(0) == pytest.approx([0.3] * 3, abs=0.02)


def test_dropping_keeps_at_least_one_channel():
    torch.manual_seed(0)
    assert signals.drop_channels(torch.ones(500, 2, 1), 0.9).sum(1).min() == 1
    assert signals.drop_channels(torch.ones(2000, 12, 1), 0.5).mean() == pytest.approx(0.5, abs=0.02)


def test_a_mask_is_one_stretch_on_all_channels():
    torch.manual_seed(0)
    masked = signals.mask_time(torch.ones(200, 3, 100), 0.3)
    assert torch.equal(masked[:, 0], masked[:, 2])
    assert masked.diff().abs().sum(-1).max() == 2
    assert 25 < (masked == 0).sum(-1).max() <= 30
