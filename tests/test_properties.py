"""Seeded random cases, from files to predictions."""

import edfio
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import tones, write_record

import fewlabel as fl
from fewlabel.data import conform
from fewlabel.data.admission import contract_for
from fewlabel.data.contract import Contract
from fewlabel.data.split import split_cohort

PER_MILLIVOLT = {"V": 1e-3, "mV": 1, "uV": 1e3}


def signal_contract(rate, samples, channels=("a", "b")):
    return Contract(kind="signal", channels=channels, units=[""] * len(channels), rate=rate, samples=samples)


def values_of(cohort, contract):
    return np.stack([it.stretches[0].values for it in cohort.decoded(contract)[0].signals])


@pytest.mark.parametrize("seed", range(8))
def test_one_ecg_as_wfdb_edf_and_csv_in_any_unit_and_order_gets_one_prediction(seed, ecgs, ecg_run, tmp_path):
    from scipy.signal import resample_poly

    rng, model = np.random.default_rng(seed), fl.load_model(ecg_run)
    own = values_of(fl.load(sorted(ecgs.rglob("*.hea"))[seed]), model.contract)[0]
    rate = int(rng.choice([100, 128, 250, 500]))
    signal, found = resample_poly(own.astype(float), rate, 100).round(3), []
    for suffix in ("hea", "edf", "csv"):
        unit, order, path = rng.choice(list(PER_MILLIVOLT)), rng.permutation(12), tmp_path / suffix / f"a.{suffix}"
        names = [rng.choice([it, it.upper(), f"ECG {it}"]) for it in np.array(model.contract.channels)[order]]
        values, scale = signal[:, order] * PER_MILLIVOLT[unit], PER_MILLIVOLT[unit]
        path.parent.mkdir()
        if suffix == "hea":
            write_record(path.with_suffix(""), values, rate=rate, names=names, unit=unit, gain=1000 / scale)
        elif suffix == "edf":
            form = {"physical_range": (-32 * scale, 32 * scale), "digital_range": (-32000, 32000)}
            each = zip(values.T, names, strict=True)
            signals = [edfio.EdfSignal(x, rate, label=name, physical_dimension=unit, **form) for x, name in each]
            edfio.Edf(signals, data_record_duration=rng.choice([0.5, 1, 2])).write(path)
        else:
            table = pd.DataFrame(values, columns=[f"{it} ({unit})" for it in names])
            table.assign(time=np.arange(len(table)) / rate).to_csv(path, index=False)
        found.append(model.predict(fl.load(path)).filter(like="p_").to_numpy(float))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_resampling_keeps_a_tone_in_time_and_does_not_depend_on_its_chunks(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    rate, wanted, pitch = (
        rng.choice([50, 100.004, 173.61, 257, 360, 1000]),
        rng.choice([64, 100, 128]),
        rng.uniform(1, 9),
    )

    def tone(rate):
        return np.sin(2 * np.pi * pitch * np.arange(round(400 * rate)) / rate + np.arange(4)[:, None]).reshape(2, 2, -1)

    cohort, contract = fl.from_arrays(tone(rate), rate=rate, channels=["a", "b"]), signal_contract(wanted, 100)
    whole = values_of(cohort, contract)
    # The first seconds are exact. By the end, time may have strayed by one sample at most.
    error = np.abs(whole.swapaxes(1, 2)[..., 50 : 399 * wanted] - tone(wanted)[..., 50 : 399 * wanted])
    assert error[..., :200].max() < 0.02
    assert error.max() < 0.02 + 2 * np.pi * pitch / wanted
    monkeypatch.setattr(conform, "VALUES_AT_ONCE", 100)
    np.testing.assert_array_equal(values_of(cohort, contract), whole)


@pytest.mark.parametrize("seed", range(10))
def test_a_span_holds_the_signal_of_its_own_time_at_any_rate_and_after_any_gap(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rate, wanted, gap = rng.choice([20, 25, 64]), rng.choice([10, 16, 50]), rng.integers(5, 900)
    time = np.arange(200 * rate) / rate
    time[time >= 100] += gap
    pd.DataFrame({"time": time, "clock": time}).to_csv(tmp_path / "a.csv", index=False)
    starts = np.r_[rng.uniform(2, 90, 4), gap + rng.uniform(102, 190, 4)].round(2)
    cohort = fl.load(tmp_path, pd.DataFrame({"file": "a", "start": starts, "end": starts + 4, "label": "x"}))
    part, _ = cohort.decoded(contract := contract_for([cohort], fl.Settings(rate=wanted)))
    first = part.windows(contract).take(torch.arange(8))[:, 0, 0]
    np.testing.assert_allclose(
        first, np.sort(starts), atol=0.5 / wanted + 0.03
    )  # half a sample, and the filter's ripple


@pytest.mark.parametrize("seed", range(10))
def test_the_split_follows_the_patients_whatever_the_order_of_the_items_and_keeps_copies_together(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(40, 200)
    x, patient, label = (
        tones(np.ones(count), seed),
        rng.integers(count // 2, size=count),
        rng.choice(list("abc"), count),
    )
    x[:5], label[:5], tested = x[5:10], label[5:10], []
    for order in (np.arange(count), rng.permutation(count)):
        cohort = fl.from_arrays(x[order], label=label[order], patient=patient[order])
        split = split_cohort(cohort, fl.Settings(seed=seed))
        for column in ("patient", "fingerprint"):
            assert not set(split.test.table[column]) & set(split.development.table[column])
        tested.append(set(split.test.table["patient"]))
    assert tested[0] == tested[1] != set()
