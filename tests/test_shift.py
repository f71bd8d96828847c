import numpy as np
import pandas as pd
import pytest
from helpers import page_text, tone_cohort, tones, write_record
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from sklearn.kernel_ridge import KernelRidge
from sklearn.manifold import trustworthiness

import fewlabel as fl
from fewlabel.measure import shift as shift_module
from fewlabel.measure.overlap import overlapping_index, umap
from fewlabel.measure.portrait import Portrait
from fewlabel.measure.shift import shift_test

pytestmark = pytest.mark.usefixtures("_few_plots")


def portrait(rng, patients, windows=1, offset=0.0, spread=1.0):
    """Each patient's windows are much alike."""
    person = np.arange(patients).repeat(windows)
    features = offset + spread * rng.normal(size=(patients, 10))[person] + 0.3 * rng.normal(size=(len(person), 10))
    return Portrait(person, person, features, *[np.zeros(0)] * 4)


def test_the_overlapping_index_of_two_gaussians():
    first, second = np.random.default_rng(0).normal(size=(2, 5000, 2))
    assert overlapping_index(first, second + np.array([2, 0])) == pytest.approx(2 * ndtr(-1), abs=0.04)
    assert overlapping_index(first, first) == pytest.approx(1)
    assert overlapping_index(first, second + 30) == pytest.approx(overlapping_index(second + 30, first), abs=1e-9)
    assert overlapping_index(first, second + 30) < 1e-3


def test_a_map_parts_groups_that_no_plane_does_and_survives_equal_points():
    points = np.eye(8).repeat(35, 0) + np.random.default_rng(0).normal(0, 0.15, (280, 8))
    places, group = umap(points, 0), np.arange(280) // 35
    assert (group[cdist(places, places).argsort(1)[:, 1:6]] == group[:, None]).mean() > 0.99
    assert trustworthiness(points, places) > 0.96
    assert np.isfinite(umap(np.ones((10, 3)), 0)).all()


@pytest.mark.parametrize(("patients", "windows"), [((30, 30), (1, 1)), ((8, 8), (20, 20)), ((40, 10), (1, 8))])
def test_alike_cohorts_are_rarely_called_shifted_however_many_windows_a_patient_has(patients, windows):
    rng = np.random.default_rng(0)
    calls = [shift_test(*map(portrait, [rng] * 2, patients, windows, strict=True))["shifted"] for _ in range(40)]
    assert sum(calls) <= 2


@pytest.mark.parametrize("change", [{"offset": 0.7}, {"spread": 2.0}])
def test_a_shift_in_place_or_in_spread_is_found(change):
    rng = np.random.default_rng(0)
    found = shift_test(portrait(rng, 50), portrait(rng, 50, **change))
    assert found["shifted"]
    assert found["auroc"]["low"] > 0.7
    assert found["feature_overlap"] < 0.5


def test_too_few_patients_get_no_verdict():
    rng = np.random.default_rng(0)
    found = shift_test(portrait(rng, 1, 50), portrait(rng, 30, offset=9))
    assert (found["shifted"], found["outcome"]) == (False, "too few patients")


def test_each_patient_is_guessed_by_a_fit_without_them():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 4)), rng.normal(size=12)
    kernel = x @ x.T
    ridge = KernelRidge(alpha=shift_module.RIDGE * kernel.diagonal().mean(), kernel="precomputed")
    for held in range(12):
        rest = np.arange(12) != held
        expected = ridge.fit(1 + kernel[np.ix_(rest, rest)], y[rest]).predict(1 + kernel[[held]][:, rest])
        assert shift_module._from_the_others(kernel)[held] @ y == pytest.approx(expected[0])


def test_a_gain_error_is_a_shift_and_the_maps_seed_changes_no_verdict(tmp_path, readable):
    cohorts = (
        tone_cohort(0, people="secret", count=90, domain=list("xy" * 45)),
        tone_cohort(1, people="secret", count=45, gain=2),
    )
    first, second = (fl.shift(*cohorts, out=tmp_path / str(seed), seed=seed, quiet=True) for seed in (0, 9))
    shift, other = first.results["shift"], second.results["shift"]
    assert shift["shifted"] is True
    assert shift["overlap"] < shift["overlap_reference"]
    assert shift["differences"]["amplitude_ratio"] == pytest.approx(2, abs=0.1)
    assert "times as large" in first.verdict
    assert shift["map"] != other["map"]
    assert all(
        shift[key] == other[key] for key in ("shifted", "p", "auroc", "overlap", "feature_overlap", "differences")
    )
    assert "secret" not in page_text(first.report) + (first.folder / "results.json").read_text()
    assert pd.read_csv(first.folder / "map.csv")["cohort"].value_counts().to_dict() == {"A": 45, "B": 45}
    assert set(pd.read_csv(first.folder / "map.csv")["label"]) == {"low", "mid", "high"}
    assert all(f"By {it}" in page_text(first.examples) for it in ("cohort", "domain", "patient", "label"))
    readable(first.report, first.examples)


def test_format_rate_unit_and_order_are_no_shift_but_a_dead_channel_and_hum_are_named(tmp_path):
    def write(folder, seed, rate, names, unit, change=lambda x: x):
        from scipy.signal import resample

        for number, x in enumerate(tones(np.linspace(3, 9, 24), seed, samples=128)):
            x = change(resample(resample(x, 64, axis=1), 2 * rate, axis=1).T) * (1000 if unit == "uV" else 1)
            write_record(
                tmp_path / folder / f"r{number}", x, rate=rate, names=names, unit=unit, gain=1 if unit == "uV" else 1000
            )

    hum = np.sin(2 * np.pi * 25 * np.arange(128) / 64)[:, None]
    write("a", 0, 64, ("C3", "C4"), "mV")
    write("b", 1, 128, ("right", "C3"), "uV")
    write("c", 2, 64, ("C3", "C4"), "mV", lambda x: (x + hum) * [1, 0])
    same = fl.shift(tmp_path / "a", tmp_path / "b", out=tmp_path / "same", channel_map={"C4": "right"}, quiet=True)
    assert same.results["shift"]["shifted"] is False
    assert "2 channels" in same.results["data"]["input"]
    assert "right stands in for C4" in page_text(same.report)
    verdict = fl.shift(tmp_path / "a", tmp_path / "c", out=tmp_path / "other", quiet=True).verdict
    assert "C4 (100% against 0%)" in verdict
    assert "power at 16 to 32 Hz" in verdict


def test_a_runs_encoder_adds_the_predicted_class_mix_and_a_named_one_is_pretrained(tone_run, tmp_path):
    cohorts = tone_cohort(1, count=30), tone_cohort(2, classes=["low"], count=30)
    found = fl.shift(*cohorts, out=tmp_path / "run", encoder=tone_run.folder, quiet=True)
    mix = {it["name"]: it["share"] for it in found.results["shift"]["differences"]["class_mix"]}
    assert mix["low"] == pytest.approx([1 / 3, 1])
    named = fl.shift(*cohorts, out=tmp_path / "named", encoder="compact", minutes=0.001, quiet=True)
    assert (named.results["features"], named.results["shift"]["shifted"]) == ("compact", True)


def test_two_lone_recordings_get_a_report(tmp_path):
    found = fl.shift(tone_cohort(1, count=1), tone_cohort(2, count=1), out=tmp_path, quiet=True)
    assert found.results["shift"]["overlap"] is None
    assert "too few patients" in found.verdict
