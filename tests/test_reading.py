import os
import sys

import numpy as np
import pytest
import wfdb
from helpers import noise, write_record, write_records

import fewlabel as fl
from fewlabel.data import workers
from fewlabel.data.contract import Contract, infer_contract
from fewlabel.readers.formats.wfdb import WfdbRecord

CONTRACT = Contract(kind="ecg", channels=("I", "II"), units=("mV", "mV"), rate=100, samples=300)


def values_of(recording):
    (stretch,) = recording.stretches
    return stretch.values


def decoded(data, contract=CONTRACT, **options):
    part, lost = fl.load(data, **options).decoded(contract)
    return dict(zip(part.table["file"], map(values_of, part.signals), strict=True)), dict(
        zip(lost["file"], lost["problem"], strict=True)
    )


def contract_of(cohort, **settings):
    return infer_contract([listing.header for listing in cohort.stated()], fl.Settings(**settings))


def test_unit_channel_order_and_spelling_change_nothing(tmp_path):
    signal = noise(0)
    write_record(tmp_path / "plain", signal)
    write_record(tmp_path / "micro", signal * 1000, unit="uV", gain=1)
    write_record(tmp_path / "volts", signal / 1000, unit="V", gain=1e6)
    write_record(tmp_path / "other", np.c_[noise(1), signal[:, ::-1]], names=("V1", "RESP", "lead ii", "ECG I"))
    signals, _ = decoded(tmp_path)
    assert len(signals) == 4
    for values in signals.values():
        np.testing.assert_array_equal(values, signal.astype(np.float32))


@pytest.mark.parametrize("rate", [257, 360, 500])
def test_resampling_keeps_a_slow_tone_and_does_not_fold_a_fast_one(tmp_path, rate):
    time = np.arange(3 * rate) / rate
    write_record(tmp_path / "a", np.c_[np.sin(2 * np.pi * 10 * time) + 20, np.sin(2 * np.pi * 70 * time)], rate=rate)
    slow, fast = decoded(tmp_path)[0]["a"][20:-20].T
    np.testing.assert_allclose(slow, np.sin(2 * np.pi * 10 * np.arange(300) / 100)[20:-20] + 20, atol=0.01)
    assert np.abs(fast).max() < 0.01


def test_a_faster_channel_is_filtered_rather_than_averaged(tmp_path):
    fast = np.sin(2 * np.pi * 70 * np.arange(1200) / 400)
    options = {"kind": "physical", "formats": "16", "channel_names": ["I", "II"], "units": ["mV", "mV"]}
    wfdb.write_signals(tmp_path / "a", [noise(0)[:, 0], fast], fs=100, samples_per_frame=[1, 4], **options)
    signal = decoded(tmp_path)[0]["a"]
    np.testing.assert_allclose(signal[:, 0], noise(0)[:, 0], atol=1e-3)
    assert np.abs(signal[20:-20, 1]).max() < 0.01


def test_a_missing_sample_is_bridged_and_touches_nothing_else(tmp_path):
    signal = noise(0)
    signal[100, 0] = np.nan
    write_record(tmp_path / "a", signal)
    signal[100, 0] = (signal[99, 0] + signal[101, 0]) / 2
    np.testing.assert_allclose(decoded(tmp_path)[0]["a"], signal, atol=1e-6)


def test_each_unusable_file_has_its_cause_and_the_rest_go_on(tmp_path):
    write_records(tmp_path, ["good", "cut", "orphan", "garbled", "gainless"])
    os.truncate(tmp_path / "cut.dat", 100)
    (tmp_path / "orphan.dat").unlink()
    (tmp_path / "garbled.hea").write_bytes(b"\x00\xff not a header")
    (tmp_path / "gainless.hea").write_text(
        "gainless 2 100 300\n" + "".join(f"gainless.dat 16 0(0)/mV 16 0 0 0 0 {name}\n" for name in ("I", "II"))
    )
    write_record(tmp_path / "one_lead", noise(0), names=("I", "V5"))
    write_record(tmp_path / "twice", noise(0, channels=3), names=("I", "II", "ii"))
    write_record(tmp_path / "pressure", noise(0), unit="mmHg")
    write_record(tmp_path / "short", noise(0, 100))
    write_record(tmp_path / "flat", np.zeros((300, 2)))
    write_record(tmp_path / "huge", noise(0) * 1000, gain=1)
    write_record(tmp_path / "holes", np.where(np.arange(300)[:, None] % 3 < [1, 0], np.nan, noise(0)))
    signals, problems = decoded(tmp_path)
    assert list(signals) == ["good"]
    assert {file: problem.partition(":")[0] for file, problem in problems.items()} == {
        "cut": "unreadable",
        "orphan": "unreadable",
        "garbled": "unreadable",
        "gainless": "uncalibrated",
        "one_lead": "missing channel",
        "twice": "ambiguous channel",
        "pressure": "wrong unit",
        "short": "too short",
        "flat": "flat",
        "huge": "implausible amplitude",
        "holes": "missing samples",
    }
    assert "orphan.dat is missing" in problems["orphan"]
    assert "I, V5" in problems["one_lead"]


def test_another_lead_stands_in_only_through_a_channel_map(tmp_path):
    write_record(tmp_path / "a", noise(0), names=("I", "MLII"))
    assert not decoded(tmp_path)[0]
    np.testing.assert_allclose(decoded(tmp_path, channel_map={"II": "mlii"})[0]["a"], noise(0), atol=1e-6)


def test_files_are_decoded_once_and_again_when_they_or_the_cache_change(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE", str(tmp_path / "cache"))
    data = write_records(tmp_path / "data", ["a", "b"])
    reads, read = [], WfdbRecord.read
    monkeypatch.setattr(WfdbRecord, "read", lambda self, index: reads.append(self.path.stem) or read(self, index))
    decoded(data)
    decoded(data.rename(data := tmp_path / "moved"))
    assert reads == ["a", "b"]

    write_record(data / "b", noise(9))
    np.testing.assert_allclose(decoded(data)[0]["b"], noise(9), atol=1e-6)
    assert reads[2:] == ["b"]

    for shard in (tmp_path / "cache").glob("*.bin"):
        os.truncate(shard, 10)
    np.testing.assert_allclose(decoded(data)[0]["a"], noise(0), atol=1e-6)
    assert reads[3:] == ["a", "b"]
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0

    (tmp_path / "cache" / "index.sqlite").write_text("damaged" * 100)
    with pytest.raises(fl.UserError, match=r"cannot be used.*cache --clear"):
        decoded(data)


def test_worker_processes_give_what_one_process_gives(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(workers, "WORTH_PROCESSES", 0)
    signals, _ = decoded(write_records(tmp_path / "data", "abcde"))
    np.testing.assert_allclose(list(signals.values()), [noise(seed) for seed in range(5)], atol=1e-6)


def test_discovery_follows_links_and_passes_over_clutter(tmp_path):
    data = write_records(tmp_path / "data", ["é x/a", "run/b", "skip/c"])
    (data / "run" / "run.json").write_text("{}")
    (data / "._a.hea").write_text("resource fork")
    (data / "notes.txt").write_text("")
    (data / "latest").symlink_to(data / "é x")
    (data / "loop").symlink_to(data)
    (data / "linked").symlink_to(write_records(tmp_path / "elsewhere", ["d"]))
    cohort = fl.load(data, exclude="skip")
    assert cohort.table["file"].tolist() == ["linked/d", "é x/a"]
    assert cohort.ignored == ["notes.txt", "run/", "skip/c.dat", "skip/c.hea"]


def test_a_link_into_a_hidden_folder_is_followed(tmp_path):
    (tmp_path / "records").symlink_to(write_records(tmp_path / ".store", ["a"]))
    assert fl.load(tmp_path).table["file"].tolist() == ["records/a"]


def test_the_segments_of_a_record_are_not_used_twice(tmp_path):
    write_records(tmp_path, ["s1", "s2"])
    (tmp_path / "whole.hea").write_text("whole/2 2 100 600\ns1 300\ns2 300\n")
    signals, problems = decoded(tmp_path)
    np.testing.assert_allclose(signals["whole"], np.r_[noise(0), noise(1)], atol=1e-6)
    assert problems == dict.fromkeys(["s1", "s2"], "segment: part of whole.hea")


def test_the_contract_follows_most_files(tmp_path):
    for seed in range(9):
        write_record(tmp_path / f"r{seed}", noise(seed, 6000, 3), rate=500, names=("V1", "AVR", "i"), unit="uV")
    write_record(tmp_path / "odd", noise(0, 3000), rate=250, names=("I", "X"))
    cohort = fl.load(tmp_path)
    expected = Contract(kind="ecg", channels=("I", "aVR", "V1"), units=("mV",) * 3, rate=100, samples=1000)
    assert contract_of(cohort) == expected
    chosen = contract_of(cohort, channels=["v1"], rate=250, window=2)
    assert (chosen.channels, chosen.rate, chosen.samples) == (("V1",), 250, 500)


def test_arrays_need_no_names_unit_or_rate():
    contract = contract_of(fl.from_arrays(np.zeros((2, 11, 50))))
    assert (contract.kind, contract.rate, contract.samples) == ("signal", None, 50)
    assert contract.channels == tuple(f"#{number}" for number in range(1, 12))


@pytest.mark.parametrize(
    ("names", "unit", "kind"),
    [
        (["Acc_X", "light", "acc_z", "acc_y"], "", "motion"),
        (["x", "y", "z"], "m/s^2", "motion"),
        (["x", "y", "z"], "", "motion"),
        (["vx", "vy", "vz"], "mV", "ecg"),
        (["V1", "V2", "V3"], "", "signal"),
    ],
)
def test_the_kind_of_signal_is_told_from_names_and_units(names, unit, kind):
    assert contract_of(fl.from_arrays(np.zeros((1, len(names), 50)), channels=names, unit=unit)).kind == kind


def test_acceleration_is_converted_to_g():
    cohort = fl.from_arrays(np.full((1, 20), 9.80665), unit="m/s²")
    np.testing.assert_allclose(values_of(cohort.decoded(contract_of(cohort))[0].signals[0]), 1)


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "c.npz", x=np.zeros((2, 1, 20)), label=np.array([{}, {}], dtype=object))
    assert "label is not an array of plain numbers or text" in fl.load(tmp_path / "c.npz").table["problem"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.zeros((2, 1000, 12))}, "Put time last"),
        ({"x": np.zeros(5)}, r"shape \(items, channels, time\)"),
        ({"x": np.zeros((2, 1, 20)), "label": [1, 2, 3]}, "x has 2 items"),
        ({"x": np.zeros((2, 20, 3)), "channels": ["x", "y", "z"]}, "x has 20 channels"),
        ({"x": np.zeros((2, 1, 20)), "rate": -1}, "rate must be a positive number"),
    ],
)
def test_malformed_arrays_are_refused(arguments, message):
    with pytest.raises(fl.UserError, match=message):
        fl.from_arrays(**arguments)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_file_name_that_is_not_utf8_is_refused(tmp_path):
    np.save(tmp_path / "caf\udce9.npy", noise(0))
    with pytest.raises(fl.UserError, match="not UTF-8"):
        fl.load(tmp_path)
