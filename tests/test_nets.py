import numpy as np
import pytest
import torch
from helpers import encoder_and_views, tones
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional

from fewlabel.nets.encoder import BODIES
from fewlabel.nets.layers import Dropout, Standardise
from fewlabel.nets.minirocket import GRID, MiniRocket
from fewlabel.nets.transformers import Block


def rocket_for(x, features, stride=1):
    rocket = MiniRocket(Standardise(x.shape[1], own_level=False), x.shape[2], features, stride)
    rocket.draw(x, seed=0)
    return rocket


@pytest.mark.parametrize(
    ("name", "channels", "samples", "weights", "steps", "width"),
    [
        ("xresnet1d50", 12, 250, 886_400, 8, 512),
        ("tstcc", 9, 128, 84_672, 18, 18 * 128),
        ("tstcc", 1, 178, 82_624, 24, 24 * 128),
        ("tstcc", 1, 3000, 83_168, 127, 127 * 128),
        ("tstcc", 1, 5120, 83_392, 162, 162 * 128),
        ("channel-transformer", 3, 206, 766_108, 3, 618),
        # The paper's 103,040 is for 20 patches of 10 samples. This has 16 such patches, so four positions fewer.
        ("small-transformer", 3, 160, 103_040 - 4 * 64, 16, 64),
    ],
)
def test_the_papers_encoders_have_their_published_sizes(name, channels, samples, weights, steps, width):
    encoder, _ = encoder_and_views(channels, samples, name)
    assert sum(weight.numel() for weight in encoder.parameters()) == weights
    assert (encoder.body.length, encoder.width) == (steps, width)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize(("channels", "crop", "samples"), [(1, 9, 9), (12, 33, 33), (3, 50, 101), (1, 1023, 1023)])
def test_an_embedding_does_not_depend_on_its_batch(name, channels, crop, samples):
    encoder = encoder_and_views(channels, crop, name)[0].eval()
    x = torch.randn(4, channels, samples)
    assert encoder(x).shape == (4, encoder.width)
    assert encoder.body.steps(x[..., :crop]).shape == (4, encoder.body.length, encoder.body.depth)
    torch.testing.assert_close(encoder(x[2:3]), encoder(x)[2:3], atol=1e-4, rtol=1e-4)


def test_long_input_is_the_mean_over_half_overlapping_crops():
    encoder = encoder_and_views(2, 32)[0].eval()
    x = torch.randn(3, 2, 64)
    torch.testing.assert_close(encoder(x), sum(encoder(x[..., start : start + 32]) for start in (0, 16, 32)) / 3)


def test_scaling_survives_a_flat_channel_and_a_wild_recording():
    x = torch.randn(200, 2, 50) * torch.tensor([[3.0], [0]]) + 5
    x[0, 0] *= 1e4
    scale = Standardise(2, own_level=False)
    scale.measure(x)
    torch.testing.assert_close(scale.deviation, torch.tensor([3.0, 1]), atol=0.1, rtol=0)
    torch.testing.assert_close(scale.mean, torch.tensor([5.0, 5]), atol=0.1, rtol=0)


@pytest.mark.parametrize("stride", [1, 3])
def test_minirocket_agrees_with_plain_dilated_convolutions(stride):
    x = torch.from_numpy(tones([3, 5, 8], channels=3, samples=75)).mul(GRID).round() / GRID
    rocket = rocket_for(x, 84 * 6, stride)
    expected = []
    for group in rocket.dilations:
        reach = 4 * group.dilation
        responses = functional.conv1d(x, group.weight, padding=reach, dilation=group.dilation, stride=stride)
        time = torch.arange(0, 75, stride)
        inside = (time >= reach) & (time.flip(0) >= reach)
        for kernel, thresholds in enumerate(group.thresholds):
            response = responses[:, kernel] if kernel < 42 else responses[:, kernel, inside]
            expected += [(response > threshold).float().mean(-1) for threshold in thresholds]
        assert len(group.weight.abs().amax(1).unique(dim=0)) == 84
        assert not group.weight.sum(-1).any()
    torch.testing.assert_close((rocket(x) + 1) / 2, torch.stack(expected, dim=1))


def test_minirocket_tells_faint_tones_apart_which_their_samples_do_not():
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=700)
    x = tones(8 + label, channels=3) + rng.normal(0, 2, (700, 3, 128)).astype(np.float32)
    ours = rocket_for(torch.from_numpy(x[:200]), 2000)(torch.from_numpy(x)).numpy()

    def accuracy(features):
        model = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(0, 5, 11)))
        return model.fit(features[:200], label[:200]).score(features[200:], label[200:])

    assert accuracy(x.reshape(700, -1)) < 0.45
    assert accuracy(ours) > 0.88


@pytest.mark.parametrize("chance", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean_and_the_layout(chance):
    torch.manual_seed(0)
    x = torch.ones(51, 7, 1, 301).contiguous(memory_format=torch.channels_last)
    y = Dropout(chance)(x)
    dropped = y.permute(0, 2, 3, 1).flatten() == 0
    assert y.stride() == x.stride()
    assert [float(dropped.float().mean()), float(y.mean())] == pytest.approx([chance, 1], abs=0.01)
    assert float((dropped[1:] & dropped[:-1]).float().mean()) == pytest.approx(chance**2, abs=0.005)
    assert torch.equal(Dropout(chance).eval()(x), x)


def test_attention_in_bfloat16_is_that_in_float32():
    torch.manual_seed(0)
    block, x, seen = Block(32, 16, scale=0.7), torch.randn(5, 9, 32), torch.arange(9) <= torch.arange(5)[:, None]
    with torch.autocast("cpu", torch.bfloat16):
        low = block(x, seen)
    torch.testing.assert_close(low, block(x, seen), atol=0.03, rtol=0)


@pytest.mark.parametrize(("channels", "samples", "stride"), [(1, 9, 1), (12, 250, 1), (3, 101, 3), (2, 64, 16)])
def test_minirockets_compiled_loop_gives_exactly_the_features_of_its_tensors(channels, samples, stride, monkeypatch):
    torch.manual_seed(0)
    x = torch.randn(7, channels, samples) * torch.tensor([0, 0.01, 1, 1, 1, 30, 1000])[:, None, None]
    rocket = MiniRocket(Standardise(channels, own_level=False), samples, 1000, stride)
    rocket.draw(x, 0)
    found = []
    for worth in (0, np.inf):
        monkeypatch.setattr("fewlabel.nets.minirocket.WORTH_COMPILING", worth)
        found.append(rocket(x))
    assert torch.equal(*found)
