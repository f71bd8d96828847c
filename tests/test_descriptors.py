"""Hand-made features, the median beat, trees, and what lies around a window."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, heartbeats, quick_fit, tones, write_edf
from scipy.signal import welch
from sklearn.ensemble import ExtraTreesRegressor

import fewlabel as fl
from fewlabel.data.recording import Recording, Stretch
from fewlabel.data.windows import SignalWindows
from fewlabel.models.trees import grow
from fewlabel.nets.descriptors import Descriptors, Spectra
from fewlabel.nets.ecg_descriptors import among_beats
from fewlabel.nets.heartbeats import MedianBeat, median_of
from fewlabel.nets.layers import Standardise

SHAPES = [
    (1, 9, 0, None),
    (3, 50, 100, None),
    (1, 2100, 0, None),
    (2, 500, 0, MedianBeat(100)),
    (1, 100, 300, MedianBeat(100)),
    (2, 260, 0, MedianBeat(51)),
]


def descriptors(channels, samples, context, finder):
    return Descriptors(Standardise(channels, own_level=False), samples, context, finder, 60)


@pytest.mark.parametrize("places", [1, 6, 7])
def test_the_median_of_those_kept_is_one_of_their_middle_values(places):
    rng = np.random.default_rng(places)
    values, kept = rng.normal(size=(200, places)), rng.random((200, places)) < 0.6
    for found, row, own in zip(median_of(torch.tensor(values), torch.tensor(kept)), values, kept, strict=True):
        assert found in ([np.quantile(row[own], 0.5, method=it) for it in ("lower", "higher")] if own.any() else [0])


@pytest.mark.parametrize("rate", [64, 100, 250])
@pytest.mark.parametrize("gap", [0.4, 0.9, 1.6])
def test_beats_are_found_and_their_median_ignores_wander_and_a_stray_one(rate, gap):
    times, finder = np.arange(0.5, 9.8, gap), MedianBeat(rate)
    x = torch.from_numpy(heartbeats(times, 0.3, 10 * rate, rate=rate))[None]
    beats = finder.find(x)
    np.testing.assert_allclose(np.sort(beats.time[beats.found]) / rate, times, atol=0.021)
    x[..., round((times[2] + 0.2) * rate) : round((times[2] + 0.32) * rate)] -= 1
    beat = finder(x)[0, 0, finder.before :]
    assert beat[round(0.26 * rate)] == pytest.approx(0.3 - 0.15 * (gap < 0.5), abs=0.1)


def test_an_early_beat_is_told_by_its_timing_at_any_heart_rate():
    for gap in (0.6, 1.2):
        times = 5 + gap * (np.arange(-9, 9) + 0.3 * (np.arange(-9, 9) != 0))
        x = torch.from_numpy(heartbeats(times, samples=1000))[None]
        before, after = (among_beats(x, 500, MedianBeat(100))[0, :2] / 4).exp()
        assert (before, after) == pytest.approx((0.7, 1.3), abs=0.04)


def test_spectra_are_welch_s():
    x = tones([5, 20], channels=1, samples=256)
    spectra = Spectra(64, 8)
    power = welch(x, window=np.hanning(66)[1:-1], noverlap=32, return_onesided=False)[1][..., 1:33]
    found, expected = spectra(torch.from_numpy(x)).mean(-1).numpy(), power @ spectra.bands.numpy()
    np.testing.assert_allclose(found / found.sum(), expected / expected.sum(), rtol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_descriptors_stay_finite_on_flat_and_wild_signals_and_ignore_their_batch(shape):
    torch.manual_seed(0)
    module, x = descriptors(*shape), torch.randn(4, shape[0], shape[1] + 2 * shape[2])
    x[1], x[2], x[3, 0] = 0, 1e4 * x[2], 7
    found = module(x)
    assert found.shape == (4, module.width)
    assert found.isfinite().all()
    torch.testing.assert_close(module(x[:1]), found[:1], atol=1e-3, rtol=0)


def test_a_forest_is_scikit_learn_s_but_never_jumps():
    torch.manual_seed(0)
    features, new = torch.randn(2, 200, 20)
    targets = features[:, :1] * features[:, 1:2]
    _, forest = grow(features, targets, "number", 50, 7)
    peer = ExtraTreesRegressor(50, max_features=4, min_samples_leaf=3, random_state=7).fit(features, targets[:, 0])
    assert np.quantile(np.abs(forest(new)[:, 0].numpy() - peer.predict(new)), 0.5) < 1e-4
    root = forest.roots[0]
    new[:, forest.feature[root]] = forest.threshold[root] + 1e-6 * (-1) ** torch.arange(200)
    mirrored = new.clone()
    mirrored[:, forest.feature[root]] = new[:, forest.feature[root]].flip(0)
    assert (forest(new) - forest(mirrored)).abs().max() < 1e-3


@pytest.mark.parametrize("labels", [1, 3, 20])
def test_a_forest_finds_each_of_several_labels_in_its_own_column(labels):
    torch.manual_seed(0)
    features, new = torch.randn(2, 600, 20)
    shape, forest = grow(features, (features[:, :labels] > 0).float(), "multilabel", 100, 0)
    assert shape.apart == (labels < 20)
    assert ((forest(new) > 0) == (new[:, :labels] > 0)).float().mean(0).min() > 0.7


def test_a_widened_window_has_what_lies_around_it_and_repeats_itself_at_a_gap():
    values = np.arange(40, dtype=np.float32)[:, None]
    whole = Recording((Stretch(0, values[:20]), Stretch(25, values[25:])))
    windows = SignalWindows([whole.span(start, 4, 4) for start in (8, 16, 26)], 4)
    assert windows.widened(3).take(torch.arange(3))[:, 0].tolist() == [
        list(range(5, 15)),
        [13, 14, 15, 16, 17, 18, 19, 16, 17, 18],
        [27, 28, 25, 26, 27, 28, 29, 30, 31, 32],
    ]
    assert windows.take(torch.arange(1))[0, 0].tolist() == [8, 9, 10, 11]


def test_a_span_is_told_by_its_neighbours_whichever_spans_are_asked_about(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for person in range(10):
        loud = rng.random(40) < 0.5
        signal = np.repeat(np.where(loud, 50, 10), 64) * rng.normal(size=40 * 64)
        write_edf(tmp_path / "data" / f"{person}.edf", signal)
        rows += [(f"{person}.edf", person, at, at + 1, "after" if loud[at - 1] else "other") for at in range(1, 40)]
    sheet = pd.DataFrame(rows, columns=["file", "patient", "start", "end", "label"])
    run = quick_fit(fl.load(tmp_path / "data", sheet), tmp_path / "run", settings=QUICK.replaced(trees=60))
    assert run.results["candidates"]["minirocket"]["test"]["value"] < 0.7
    assert run.results["test"]["macro_auroc"]["value"] > 0.97
    own = pd.read_csv(run.folder / "predictions.csv")[::7]
    again = fl.predict(run.folder, tmp_path / "data", rows=own[["file", "start", "end"]], quiet=True)
    np.testing.assert_allclose(again["p_after"], own["p_after"], atol=1e-4)
