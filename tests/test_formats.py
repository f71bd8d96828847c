import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pydicom
import pytest
import wfdb
from writers import (
    HAR_CHANNELS,
    LEADS,
    STORED_LEADS,
    WRITERS,
    twelve_leads,
    write_aecg,
    write_arrays,
    write_dicom,
    write_edf,
    write_har,
    write_mat73,
    write_muse,
    write_table,
    write_tracings,
    write_ts,
    write_wfdb,
)

import fewlabel as fl
from fewlabel.data.contract import Contract
from fewlabel.data.matching import FileMatcher
from fewlabel.data.survey import read_problems
from fewlabel.readers.discover import discover
from fewlabel.readers.formats import source_of
from fewlabel.readers.formats.clock import clock_of
from fewlabel.readers.formats.wfdb import WfdbRecord
from fewlabel.readers.formats.wfdb_alike import alike
from fewlabel.readers.source import Channel, Header

ECG = twelve_leads()
PAIR = ECG[:200, :2]


def read(path):
    """The header, and the (records, time, channels) values."""
    source = source_of(path)
    header = source.describe()
    values = np.stack(source.read(range(len(header.channels))), axis=-1)
    assert values.shape[:2] == (header.records or 1, header.samples)
    return header, values


def names(header):
    return tuple(channel.name for channel in header.channels)


def text_file(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def rows(pattern, signal=PAIR):
    """A line for each sample, from a pattern with the fields i, t (at 50 Hz), ms, a and b."""
    return "".join(pattern.format(i=i, t=i / 50, ms=20 * i, a=a, b=b) + "\n" for i, (a, b) in enumerate(signal))


def patch(path, at, content):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(content)


@pytest.mark.parametrize("name", WRITERS)
def test_one_signal_loads_equal_from_every_format(tmp_path, name):
    WRITERS[name](tmp_path / name, ECG)
    contract = Contract(kind="ecg", channels=LEADS, units=("mV",) * 12, rate=100, samples=1000)
    cohort = fl.load(tmp_path)
    assert [listing.header.rate for listing in cohort.listings.values()] == [100]
    part, _ = cohort.decoded(contract)
    np.testing.assert_allclose([it.stretches[0].values for it in part.signals], [ECG], atol=1e-6)
    assert part.table["row"].isna().all()


@pytest.mark.parametrize("name", [name for name in WRITERS if name[-3:] not in ("hea", "csv", "tsv", "txt")])
def test_a_file_that_is_cut_short_is_a_problem(tmp_path, name):
    path = WRITERS[name](tmp_path / name, ECG)
    os.truncate(path, path.stat().st_size * 2 // 3)
    assert read_problems(list(fl.load(path).listings.values()))[0].startswith("unreadable")


# EDF and BDF


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
def test_edf_channels_keep_their_own_rates(tmp_path, suffix):
    fast, slow = ECG[:, 0], ECG[:125, 1]
    source = source_of(write_edf(tmp_path / f"a{suffix}", [fast, slow], [100, 12.5], ["EEG", "Resp"]))
    assert source.describe() == Header((Channel("EEG", "mV", 100), Channel("Resp", "mV", 12.5)), 125)
    np.testing.assert_allclose(source.read([1]), [[slow]], atol=1e-9)


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
@pytest.mark.parametrize(
    ("onsets", "gaps"),
    [
        ([0.5, 1.5, 602.5, 603.5, 605], ((2, 600), (4, 0.5))),
        ([0, 1, 2.001, 2.999, 4], ()),
    ],
)
def test_edf_gaps_come_from_the_onsets(tmp_path, suffix, onsets, gaps):
    header, values = read(write_edf(tmp_path / f"a{suffix}", ECG[:500], onsets=onsets))
    assert header.gaps == gaps
    np.testing.assert_allclose(values[0], ECG[:500], atol=1e-9)


def test_edf_records_out_of_order_are_refused(tmp_path):
    with pytest.raises(ValueError, match="run backward"):
        read(write_edf(tmp_path / "a.edf", ECG[:300], onsets=[0, 5, 1]))


def test_an_edf_of_annotations_alone_has_no_channels(tmp_path):
    path = write_edf(tmp_path / "a.edf", [], names=(), annotations=[(0, 30, "W"), (30, 60, "N1")])
    assert source_of(path).describe() == Header((), 0, annotations=2)


@pytest.mark.parametrize("micro", ["µV".encode("latin-1"), "µV".encode()])
def test_cosmetic_edf_faults_and_a_dummy_channel_are_tolerated(tmp_path, micro):
    path = write_edf(tmp_path / "a.edf", PAIR, names=("I", "dummy"))
    patch(path, 8, "Müller".encode())
    patch(path, 168, b"99.99.99no time!0       ")
    patch(path, 236, b"-1\0\0\0\0\0\0001,0     ")
    patch(path, 256 + 96 * 2, micro)
    patch(path, 256 + 104 * 2, b"-32,0   ?       ")
    header, values = read(path)
    assert header.channels == (Channel("I", "µV", 100), Channel("dummy", "uncalibrated", 100))
    np.testing.assert_allclose(values[0, :, 0], PAIR[:, 0], atol=1e-9)


def test_an_edf_may_be_named_rec(tmp_path):
    write_edf(tmp_path / "a.rec", ECG)
    np.testing.assert_allclose(read(discover(tmp_path).sources["a.rec"].path)[1][0], ECG, atol=1e-9)


def test_biosemi_triggers_are_not_a_channel(tmp_path):
    assert names(read(write_edf(tmp_path / "a.bdf", PAIR, names=("Cz", "Status")))[0]) == ("Cz",)


# Tables

NAMED, NAMELESS = (("a", ""), ("b", "")), (("", ""),) * 2
WITH_UNITS = (("a", "g"), ("b", "µV"))
TABLES = {
    "no time": ("a,b\n" + rows("{a},{b}"), NAMED, None),
    "no header": (rows("{a},{b}"), NAMELESS, None),
    "no header, time": (rows("{t} {a}  {b}"), NAMELESS, 50),
    "no header, counter": (rows("{i},{a},{b}"), NAMELESS, None),
    "numbered header": (",0,1\n" + rows("{i},{a},{b}"), NAMELESS, None),
    "index": (",Sample #,a,b\n" + rows("{i},{i},{a},{b}"), NAMED, None),
    "row names": ('"a" "b"\n' + rows('"{i}" {a} {b}'), NAMED, None),
    "milliseconds": ("time_ms,a (g),b [µV]\n" + rows("{ms},{a},{b}"), WITH_UNITS, 50),
    "time of no unit": ("time,a,b\n" + rows("{ms},{a},{b}"), NAMED, None),
    "epoch": ("timestamp,a,b\n" + rows("170000000{ms:04}000000,{a},{b}"), NAMED, 50),
    "iso": ("when,a,b\n" + rows("2024-01-31T10:00:{t:06.3f}+01:00,{a},{b}"), NAMED, 50),
    "clock": ("Date,Time,a,b\n" + rows("31/01/2024,10:00:{t:06.3f},{a},{b}"), NAMED, 50),
    "units row": ("'Elapsed time','a','b'\n'hh:mm:ss.mmm','g','µV'\n" + rows("'0:{t:06.3f}',{a},{b}"), WITH_UNITS, 50),
    "no units": ("a,b\n-,-\n" + rows("{a},{b}"), NAMED, None),
    "european": ("Zeit;a;b\n" + rows("{t};{a};{b}").replace(".", ","), NAMED, 50),
    "spaces and commas": (rows("{a} {b}").replace(".", ","), NAMELESS, None),
    "quoted commas": ("a,b\n" + rows('"{a}";"{b}"').replace(".", ",").replace(";", ","), NAMED, None),
    "spaced units": ("# t (s)  a (g)  b (µV)\n" + rows("  {t}  {a}  {b}"), WITH_UNITS, 50),
    "titles": ('Jane "Doe\nRate:,50\n\n,,\nt,a,b,\n' + rows("{t},{a},{b},") + "\n\nEnd\n", NAMED, 50),
    "titles over dates": ("Export,,\nRate,50,1\nt,a,b\n" + rows("2024-01-31 10:00:{t:06.3f},{a},{b}"), NAMED, 50),
    "filtered index": (",recording,time,a,b\n" + rows("{i}{i},r1,{t},{a},{b}"), NAMED, 50),
    "title alone": ("Jane Doe\n" + rows("{a},{b}"), NAMELESS, None),
    "windows": ("t, a, b\r\n" + rows("{t}, {a}, {b}\r"), NAMED, 50),
    "labels": ("subject_id,a,note,b,activityID,Label,y,empty\n" + rows("7,{a},ok,{b},{i},2,1,"), NAMED, None),
    "empatica": ("1495437325.0, 1495437325.0\n32.0, 32.0\n" + rows("{a},{b}"), NAMELESS, 32),
    "unnamed codes": (rows("1600,{t},{a},{b},3;"), NAMELESS, None),
    "oddly named codes": ("who,t,a,b,exercise\n" + rows("4,{t},{a},{b},0"), NAMED, 50),
    "oddly named clocks": ("ticks,X_Value,a,b,uptime (ms)\n" + rows("{i},{t},{a},{b},{ms}"), NAMED, 50),
    "bracketed units": ("t,a,b\ns,m/(s^2),[µV]\n" + rows("{t},{a},{b}"), (("a", "m/s^2"), ("b", "µV")), 50),
    "not time": ("T3,T (°C)\n" + rows("{a},{b}"), (("T3", ""), ("T", "°C")), None),
}


@pytest.mark.parametrize("variant", TABLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_tables_in_many_styles(tmp_path, variant, encoding):
    text, channels, rate = TABLES[variant]
    header, values = read(text_file(tmp_path / "a.csv", text, encoding))
    assert header == Header(tuple(Channel(*channel, rate) for channel in channels), len(PAIR))
    np.testing.assert_allclose(values[0], PAIR, atol=1e-12)
    assert list(discover(tmp_path).sources) == ["a.csv"]


@pytest.mark.parametrize(("title", "name"), [("", ""), ("ECG\n", "ECG"), ("0\n", ""), ("Patient: Doe\n", "")])
@pytest.mark.parametrize("decimal", ".,")
def test_a_single_column(tmp_path, title, name, decimal):
    header, values = read(text_file(tmp_path / "a.TXT", title + rows("{a}\r").replace(".", decimal)))
    assert names(header) == (name,)
    np.testing.assert_allclose(values[0], PAIR[:, :1])


def test_blank_and_rare_garbled_cells_are_missing(tmp_path):
    cells = PAIR.astype(object)
    cells[0, 1], cells[5, 0], cells[90, 1] = "", "NaN", "ERR"
    values = read(text_file(tmp_path / "a.csv", "a,b\n" + rows("{a},{b}", cells)))[1][0]
    assert np.argwhere(np.isnan(values)).tolist() == [[0, 1], [5, 0], [90, 1]]
    np.testing.assert_allclose(values[91:], PAIR[91:])


def test_a_slow_nameless_channel_is_not_taken_for_time(tmp_path):
    signal = np.sin(np.arange(5000)[:, None] / [500, 20])
    np.savetxt(tmp_path / "a.txt", signal)
    np.testing.assert_allclose(read(tmp_path / "a.txt")[1][0], signal)


def test_dropouts_keep_true_time(tmp_path):
    seconds = np.r_[0:50, 53:103, 30103:30203] / 50
    pd.DataFrame({"time": seconds, "a": PAIR[:, 0]}).to_csv(tmp_path / "a.csv", index=False)
    header, values = read(tmp_path / "a.csv")
    assert (header.rate, header.gaps) == (50, ((2.06, 600),))
    np.testing.assert_allclose(values.ravel(), np.insert(PAIR[:, 0], 50, [np.nan] * 3))


@pytest.mark.parametrize("name", ["a.csv", "a.npz"])
def test_dropouts_keep_true_time_where_it_has_no_unit(tmp_path, name):
    columns = {"time": 5123 + 20 * np.r_[0:50, 350:500], "a": PAIR[:, 0]}
    if name == "a.csv":
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
    else:
        write_arrays(tmp_path / name, **columns)
    header, values = read(tmp_path / name)
    assert header.rate is None
    np.testing.assert_allclose(values.ravel(), np.insert(PAIR[:, 0], 50, [np.nan] * 300))


@pytest.mark.parametrize("columns", ["I,aVF", "acc_x,acc_z", "ch7,ch8", "a,b (g)", "a,SpO2"])
def test_a_dead_or_slow_sensor_is_not_taken_for_a_code(tmp_path, columns):
    path = text_file(tmp_path / "a.csv", f"{columns}\n" + rows("{a},97" if "SpO2" in columns else "{a},0"))
    assert len(read(path)[0].channels) == 2


def test_clock_times_pass_midnight(tmp_path):
    times = pd.date_range("2024-01-31 23:59:58", periods=200, freq="20ms").strftime("%d.%m.%Y %H:%M:%S.%f")
    pd.DataFrame({"time": times, "a": PAIR[:, 0]}).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv")[0] == Header((Channel("a", "", 50),), 200)


@pytest.mark.parametrize("rate", [1 / 30, 25, 51.2, 104, 125, 128, 173.61, 256, 360, 700, 1024])
@pytest.mark.parametrize("count", [3000, 50_000])
def test_rounded_timestamps_give_the_exact_rate(rate, count):
    clock = clock_of((12.3456 + np.arange(count) / rate).round(3), 1)
    assert (clock.rate, clock.gaps) == (rate, ())
    np.testing.assert_array_equal(clock.slots, np.arange(count))


@pytest.mark.parametrize("seed", range(6))
def test_jitter_drift_and_lost_samples_leave_the_rate_and_true_time(seed):
    rng = np.random.default_rng(seed)
    jitter, lost = [(0.45, 0), (0.05, 0.03), (0.3, 0.002)][seed % 3]
    kept = np.flatnonzero(rng.random(20_000) >= lost)
    seconds = (kept + rng.uniform(-jitter, jitter, len(kept))) / 50 * rng.uniform(0.998, 1.002)
    clock = clock_of(seconds, 1)
    assert (clock.rate, clock.gaps) == (50, ())
    np.testing.assert_allclose(clock.slots / 50, seconds - seconds[0], atol=0.06)


@pytest.mark.parametrize("rate", [30, 62.5, 100, 125, 256, 512])
def test_devices_of_one_nominal_rate_get_that_rate(rate):
    assert {clock_of(np.arange(5000) / rate * drift, 1).rate for drift in (0.9992, 1.0001, 1.0007)} == {rate}


def test_rows_may_share_a_coarse_timestamp():
    clock = clock_of(1_700_000_000 + np.r_[20:1000, 4000:5030] // 50, None)
    assert (clock.rate, clock.samples) == (50, 2010)
    np.testing.assert_allclose(clock.gaps, [(19.6, 60)], atol=0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("Some words\nand more\n", "no column of numbers"),
        ("time,label\n" + rows("{t},{i}"), "no column is a channel: time, label"),
        ("time (s),a\n" + rows("0,{a}") + "1.5,1\n", "too few distinct timestamps"),
        ("1" * 300_000 + "x\n", "no column of numbers"),
        ("time,a\n" + rows("{t},{a}") * 2, "time runs backward at sample 201"),
        ("time,a\n" + rows("{ms},{a}") + "900000,1\n", "long gaps and no unit"),
        ("time,a\n" + "".join(f"{i // 5 / 10 + i % 5 / 1e4},1\n" for i in range(500)), "too irregular"),
        ("time,a\n" + rows("10:{i:02},{a}", PAIR[:50]), "not all ISO times"),
        ("subject,a\n" + rows("1,{a}") + rows("2,{a}"), "names 2 people"),
        ("t,sensor,a\n" + rows("{t},acc,{a}\n{t},gyro,{b}"), "take turns by sensor"),
        ("a,b\n" + rows("{a},{b}") + "1,2,3\n" + rows("{a},{b}"), "line 202 has more than 2 cells"),
        ("a,b\n" + rows("{a},{b}") + "1,high\n" * 9 + rows("{a},{b}"), "9 cells of b are not numbers"),
        ("a,b\n" + rows("{a},{b},{a},{b}"), "Give each column one name"),
        (rows("{a},{b}," * 50), "if the rows are recordings"),
    ],
    ids=lambda value: value[:20],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(text_file(tmp_path / "a.csv", text))


# Arrays

ARRAY_FILES = pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.h5"])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (ECG[:, 0], ECG[None, :, :1]),
        (ECG, ECG[None]),
        (ECG.T, ECG[None]),
        (ECG.reshape(5, 200, 12), ECG.reshape(5, 200, 12)),
        (ECG.reshape(5, 200, 12).swapaxes(1, 2), ECG.reshape(5, 200, 12)),
        (np.rec.fromarrays(PAIR.T, names="a,b"), PAIR[None]),
    ],
)
def test_time_is_the_longer_axis(tmp_path, stored, expected):
    np.save(tmp_path / "a.npy", stored)
    np.testing.assert_array_equal(read(tmp_path / "a.npy")[1], expected)
    assert len(fl.load(tmp_path)) == len(expected)


def test_an_npy_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}] * 20))
    with pytest.raises(ValueError, match="never unpickled"):
        read(tmp_path / "a.npy")


@ARRAY_FILES
def test_vectors_of_one_length_are_channels(tmp_path, name):
    seconds = np.r_[0:100, 600:700] / 50
    path = write_arrays(tmp_path / name, a=PAIR[:, 0], b=PAIR[:, 1], t=seconds, labels=np.ones(200), rpm=1797)
    header, values = read(path)
    assert header == Header((Channel("a", "", 50), Channel("b", "", 50)), 200, gaps=((2, 10),))
    np.testing.assert_array_equal(values[0], PAIR)


@ARRAY_FILES
@pytest.mark.parametrize("shape", [(3, 2, 40), (3, 40)])
def test_a_cohort_in_any_array_format(tmp_path, name, shape):
    x = np.random.default_rng(0).normal(size=shape)
    path = write_arrays(tmp_path / name, x=x, label=[1, 2, 1], patient=["007", "7", "b"], rate=50)
    assert fl.load(path).table[["label", "patient"]].to_numpy().tolist() == [["1", "007"], ["2", "7"], ["1", "b"]]
    np.testing.assert_array_equal(read(path)[1], x.reshape(3, -1, 40).swapaxes(1, 2))


@ARRAY_FILES
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"raw": ECG, "filtered": ECG}, r"could be the signal: .*raw \(1000, 12\)"),
        ({"ecg": ECG[:, 0], "resp": ECG[:, 1], "peaks": np.arange(20)}, "could be the signal"),
        ({"fs": 100}, "no array of samples, only: fs"),
        ({"data": ECG[:12]}, "either axis"),
        ({"data": ECG.T, "labels": np.arange(12)}, "many records"),
        ({"data": ECG, "fs": 100, "rate": 250}, "disagree"),
        ({"data": ECG, "fs": 100, "time": np.arange(1000) / 250}, "its times give 250 Hz"),
    ],
)
def test_ambiguous_arrays_are_refused(tmp_path, name, arrays, message):
    with pytest.raises(ValueError, match=message):
        read(write_arrays(tmp_path / name, **arrays))


def test_channel_names_do_not_carry_the_files_number(tmp_path):
    a, b = PAIR.T[..., None]
    write_arrays(tmp_path / "97.mat", X097_DE_time=a, X097_FE_time=b, X097RPM=1796)
    write_arrays(tmp_path / "99.mat", X098_DE_time=b, X098_FE_time=b, X099_DE_time=a, X099_FE_time=b)
    write_arrays(tmp_path / "B028_0.mat", X048_DE_time=a)
    for name, count in {"97.mat": 2, "99.mat": 2, "B028_0.mat": 1}.items():
        header, values = read(tmp_path / name)
        assert names(header) == ("DE_time", "FE_time")[:count]
        np.testing.assert_array_equal(values[0], PAIR[:, :count])
    with pytest.raises(ValueError, match="could be the signal"):
        read((tmp_path / "99.mat").rename(tmp_path / "normal.mat"))


def test_a_matlab_struct(tmp_path):
    struct = {"data": PAIR.T, "srate": 250, "age": 60, "sex": "F", "leads": np.array(["I", "aVR"], object)}
    header, values = read(write_arrays(tmp_path / "a.mat", ECG=struct))
    assert header.channels == (Channel("I", "", 250), Channel("aVR", "", 250))
    np.testing.assert_array_equal(values[0], PAIR)


@pytest.mark.parametrize("write", [write_arrays, write_mat73])
def test_matlab_trials_are_not_taken_for_channels(tmp_path, write):
    with pytest.raises(ValueError, match="which axis"):
        read(write(tmp_path / "a.mat", data=np.zeros((8, 100, 30))))


def test_hdf5_attributes_belong_to_their_own_dataset(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["sampling_rate"] = 250
        file["night/a"], file["night/b"] = PAIR.T
        file["night/a"].attrs["units"] = "uV"
    assert read(tmp_path / "a.h5")[0].channels == (Channel("a", "uV", 250), Channel("b", "", 250))


@pytest.mark.parametrize("way", ["link", "virtual", "storage"])
def test_hdf5_never_reads_another_file(tmp_path, way):
    other = str(write_arrays(tmp_path / "other.h5", signal=ECG))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if way == "link":
            file["tracings"] = file["signal"] = h5py.ExternalLink(other, "signal")
        elif way == "virtual":
            layout = h5py.VirtualLayout(ECG.shape, float)
            layout[:] = h5py.VirtualSource(other, "signal", ECG.shape)
            file.create_virtual_dataset("signal", layout)
        else:
            file.create_dataset("signal", (100,), "u1", external=[(other, 0, 100)])
    with pytest.raises(ValueError, match=r"no array of samples|not followed"):
        read(tmp_path / "a.h5")


def test_a_huge_array_is_refused_before_it_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("signal", (10**10, 2), "f4", chunks=(1000, 2))
    with pytest.raises(ValueError, match="the limit is"):
        read(tmp_path / "a.h5")


@pytest.mark.parametrize("order", [LEADS, (*LEADS[:3], "aVL", "aVF", "aVR", *LEADS[6:])])
@pytest.mark.parametrize("scale", [1, 10, 1000])
def test_code_tracings_lose_their_padding_and_show_their_order_and_unit(tmp_path, order, scale):
    exams = [twelve_leads(2800), twelve_leads(4000, seed=1)]
    header, values = read(write_tracings(tmp_path / "a.hdf5", [exam * scale for exam in exams], order))
    assert header == Header(tuple(Channel(name, "mV", 400) for name in order), 4000, 2, lengths=(2800, 4000))
    np.testing.assert_allclose(values[0, :2800, [order.index(name) for name in LEADS]].T, exams[0], atol=1e-6)
    assert np.isnan(values[0, 2800:]).all()
    assert len(fl.load(tmp_path)) == 2


def test_tracings_in_an_unknown_order_are_refused(tmp_path):
    with pytest.raises(ValueError, match="first six leads"):
        read(write_tracings(tmp_path / "a.h5", [ECG], LEADS[::-1]))


# .ts and UCI HAR


def test_ts_records_of_unequal_length_with_missing_values(tmp_path):
    short = np.where(np.arange(20)[:, None] == 3, np.nan, PAIR[:20])
    header, values = read(write_ts(tmp_path / "Set_TRAIN.ts", [short, PAIR], ["Walk", "Run"]))
    assert header.lengths == (20, 200)
    np.testing.assert_array_equal(values, [np.r_[short, np.full((180, 2), np.nan)], PAIR])
    write_ts(tmp_path / "Set_TEST.ts", [PAIR], [0.25], "targetLabel")
    write_ts(tmp_path / "more.ts", [PAIR])
    text_file(tmp_path / "viewer.ts", "export const rate = 50;")
    found = fl.load(tmp_path).table[["label", "split"]].to_numpy().tolist()
    assert found == [["0.25", "test"], ["Walk", "train"], ["Run", "train"], ["", ""]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@data\n1,2:3,4\n1,2\n", "record 1 has 1 channels"),
        ("@equalLength true\n@data\n1,2,3\n1,2\n", "record 1 is not"),
        ("@data\n1,two\n", "neither a number"),
        ("@timeStamps true\n@data\n(0,1),(1,2)\n", "timestamps"),
        ("1,2,3\n", "no records"),
    ],
)
def test_a_malformed_ts_file_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(text_file(tmp_path / "a.ts", text))


def test_uci_har_as_published(tmp_path):
    x = np.random.default_rng(0).normal(size=(12, 9, 128))
    paths = [write_har(tmp_path, x, part) for part in ("test", "train")]
    text_file(tmp_path / "features.txt", rows("{i} tBodyAcc-{i}"))
    cohort = fl.load(tmp_path)
    assert list(cohort.listings) == [path.relative_to(tmp_path).as_posix() for path in paths]
    assert len(cohort) == 24
    assert not any("Inertial" in name for name in cohort.ignored)
    header, values = read(paths[0])
    assert (names(header), header.rate) == (HAR_CHANNELS, 50)
    np.testing.assert_allclose(values, x.swapaxes(1, 2), atol=1e-6)
    np.savetxt(paths[0].with_name("total_acc_z_test.txt"), x[:5, 0])
    with pytest.raises(ValueError, match=r"total_acc_z_test\.txt does not hold the same windows"):
        read(paths[0])


# Hospital exports


@pytest.mark.parametrize(("name", "write"), [("a.xml", write_muse), ("a.xml", write_aecg), ("a.dcm", write_dicom)])
def test_limb_leads_are_derived_and_free_text_names_no_channel(tmp_path, name, write):
    header, values = read(write(tmp_path / name, ECG[:, [0, 1, *range(6, 12), 0]], names=(*STORED_LEADS, "Doe")))
    assert names(header) == (*STORED_LEADS, "", *LEADS[2:6])
    np.testing.assert_allclose(values[0, :, -4:], ECG[:, 2:6], atol=1e-9)


def test_a_negative_muse_gain_is_no_gain(tmp_path):
    text = write_muse(tmp_path / "a.xml", ECG).read_text("latin-1")
    header, values = read(text_file(tmp_path / "a.xml", text.replace(">0,5<", ">-10<")))
    assert {channel.unit for channel in header.channels} == {""}
    np.testing.assert_allclose(values[0, :, 0], 2000 * ECG[:, 0])


def test_the_inverted_lead_of_an_aecg_keeps_its_sign(tmp_path):
    assert names(read(write_aecg(tmp_path / "a.xml", PAIR, names=("V1", "AVRneg")))[0]) == ("V1", "-aVR")


def test_dicom_zeros_are_samples_and_late_leads_are_refused(tmp_path):
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "a.dcm", ECG))
    rhythm = dataset.WaveformSequence[1]
    rhythm.WaveformPaddingValue = b"\0\0"
    dataset.save_as(path)
    np.testing.assert_allclose(read(path)[1][0], ECG, atol=1e-9)
    rhythm.ChannelDefinitionSequence[3].ChannelOffset = 2.5
    dataset.save_as(path)
    with pytest.raises(ValueError, match="starts after the others"):
        read(path)


def test_dicom_padding_is_missing(tmp_path):
    signal = np.where(np.arange(1000)[:, None] < 10, np.nan, ECG)
    np.testing.assert_allclose(read(write_dicom(tmp_path / "a.dcm", signal))[1][0], signal, atol=1e-9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (">Rhythm<", ">Median<", "no rhythm strip"),
        (">Median<", ">Rhythm<", "2 rhythm strips"),
        (">1000<", ">999<", "number of samples"),
        (">100<", ">Müller<", "SampleBase is not a number$"),
        ('SYSTEM "restecg.dtd"', '[<!ENTITY name "text">]', "entities"),
        ("RestingECG", "restingecgdata", "neither GE MUSE XML nor HL7 aECG"),
    ],
)
def test_faulty_xml_is_refused(tmp_path, old, new, message):
    text = write_muse(tmp_path / "a.xml", ECG, patient="Müller").read_text("latin-1")
    with pytest.raises(ValueError, match=message):
        read(text_file(tmp_path / "a.xml", text.replace(old, new), "latin-1"))


# Discovery

CLUTTER = {
    "README.txt": "Recordings of 12 people, made in 2020.\n" * 20,
    "LICENSE.txt": "1. Terms\n2. Conditions\n" * 20,
    "RECORDS.txt": "".join(f"{number}\n" for number in range(100, 140)),
    "notes.txt": "".join(f"Visit {number} went well\n" for number in range(20)),
    "sheet.csv": "file,label,age\n" + rows("r{i},1,{ms}"),
    "spans.csv": "start,end,score\n" + rows("{t},{ms},{a}"),
    "befunde.csv": "Aufnahme;Befund;Gewicht\n" + rows("r{i};AF;{a}"),
    "numbers.csv": "nr,befund\n" + rows("{i},1"),
    "people.tsv": "participant_id\tweight\n" + rows("{ms}\t{a}"),
    "out.csv": "file,prediction,p_a\n" + rows("r{i},a,{a}"),
    "one.csv": "file,row,prediction,p_a\n" + rows("x.npz,{i},a,{a}"),
    "results.csv": "method,metric,value,low,high,problem\n" + rows("simclr,f1,{a},{b},{a},"),
    "tape.rec": "%rec: Book\n",
    "settings.xml": "<settings/>",
}


@pytest.mark.parametrize("name", WRITERS)
def test_sheets_notes_and_a_stray_file_are_passed_over(tmp_path, name):
    wanted = [f"r{number}{Path(name).suffix}" for number in range(3)]
    for file in wanted:
        WRITERS[name](tmp_path / file, ECG)
    for file, text in CLUTTER.items():
        text_file(tmp_path / file, text)
    stray = "hdf5.h5" if name.endswith("df") else "edf.edf"
    WRITERS[stray](tmp_path / stray, ECG)
    found = discover(tmp_path)
    assert (list(found.sources), found.root) == (wanted, tmp_path)
    assert set(CLUTTER) < set(found.others)


def test_clutter_alone_is_no_data(tmp_path):
    for file, text in CLUTTER.items():
        text_file(tmp_path / file, text)
    with pytest.raises(fl.UserError, match="holds no recordings"):
        discover(tmp_path)


def test_wfdb_wins_over_copies_of_its_records(tmp_path):
    for name in "ab":
        write_wfdb(tmp_path / f"{name}.hea", ECG)
        write_table(tmp_path / f"{name}.csv", ECG)
    for name in "abc":
        write_arrays(tmp_path / f"{name}.mat", val=ECG)
    assert list(discover(tmp_path).sources) == ["a.hea", "b.hea"]
    for given, meant in {"a": "a.hea", "a.dat": "a.hea", "a.mat": "a.hea", "a.csv": "a.csv", "c": "c.mat"}.items():
        assert list(discover(tmp_path / given).sources) == [meant]
    assert list(discover(tmp_path, include=["*.csv"]).sources) == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("night{night}_{scorer}.txt", rows("{a}")),
        ("scores/{scorer}{night}.txt", "0\n1\n2\n5\n" * 200),
        ("scores/{scorer}{night}.csv", "epoch,stage\n" + rows("{i},W")),
        ("scores/{scorer}{night}.csv", "epoch,depth\n" + rows("{i},{a}", PAIR[:30])),
        ("night{night}-{scorer}.xml", "<PSGAnnotation><ScoredEvents/></PSGAnnotation>"),
    ],
    ids=range(5),
)
def test_nights_win_over_more_hypnograms(tmp_path, pattern, text):
    write_edf(tmp_path / "night1.EDF", ECG)
    write_edf(tmp_path / "night2.bdf", ECG)
    for night in (1, 2):
        for scorer in "abc":
            text_file(tmp_path / pattern.format(night=night, scorer=scorer), text)
    assert list(discover(tmp_path).sources) == ["night1.EDF", "night2.bdf"]


def test_hospital_exports_are_discovered_together(tmp_path):
    for name in ("aecg.xml", "dicom.dcm", "muse.xml"):
        WRITERS[name](tmp_path / name.upper(), ECG)
    assert list(discover(tmp_path).sources) == ["AECG.XML", "DICOM.DCM", "MUSE.XML"]


def test_damaged_tables_are_kept_to_be_reported_and_known_sheets_are_not(tmp_path):
    for name in ("a", "sheet"):
        write_table(tmp_path / f"{name}.csv", ECG)
    write_table(tmp_path / "bare.csv", ECG[:0])
    text_file(tmp_path / "empty.csv", "")
    found = discover(tmp_path, sheets=[tmp_path / "." / "sheet.csv"])
    assert (list(found.sources), found.others) == (["a.csv", "bare.csv", "empty.csv"], [])


def test_a_sheet_of_numbers_is_told_by_the_files_that_it_lists(tmp_path):
    for number in range(100, 112):
        np.savetxt(tmp_path / f"{number}.csv", PAIR, delimiter=",")
    text_file(tmp_path / "liste.csv", "akte,alter\n" + "".join(f"{it},{it - 50}\n" for it in range(100, 112)))
    assert discover(tmp_path).others == ["liste.csv"]


def test_one_table_is_found_among_many_sheets(tmp_path):
    for number in range(300):
        text_file(tmp_path / f"{number}.csv", "start,end,label\n0,1,a\n")
    assert list(discover(write_table(tmp_path / "a.csv", ECG).parent).sources) == ["a.csv"]


def test_embeddings_are_not_recordings(tmp_path):
    write_arrays(tmp_path / "a.npz", signal=ECG)
    with zipfile.ZipFile(tmp_path / "features.npz", "w") as archive:
        for name in ("embedding", "file", "problem"):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, ECG)
    assert discover(tmp_path).others == ["features.npz"]


def test_labels_beside_arrays_are_not_recordings(tmp_path):
    for name in ("x_train", "y_train", "labels"):
        np.save(tmp_path / f"{name}.npy", ECG)
    assert list(discover(tmp_path).sources) == ["x_train.npy"]


def test_discovery_opens_no_wfdb_file_and_few_beside_them(tmp_path, monkeypatch):
    for number in range(300):
        for suffix in (".hea", ".mat", ".csv"):
            (tmp_path / f"{number}{suffix}").touch()
    opened, plain_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *mode: opened.append(path.suffix) or plain_open(path, *mode))
    assert len(discover(tmp_path).sources) == 300
    assert set(opened) == {".csv"}
    assert len(opened) < 100


def test_a_sheet_names_a_file_with_or_without_its_extension():
    matcher = FileMatcher(dict.fromkeys(["x/a.edf", "x/a.bdf", "x/b.TXT", "c.hea", "d.edf.npy", "e.1.csv"]))
    spellings = ["a.edf", "x/a.BDF", "b", "b.txt", "c.mat", "d.edf", "e.1", "b.csv"]
    assert [matcher.find(name) for name in spellings] == [0, 1, 2, 2, 3, 4, 5, None]
    with pytest.raises(fl.UserError, match=r"could be any of x/a\.edf, x/a\.bdf"):
        matcher.find("x/a")


def test_a_spoilt_cell_in_the_first_samples_does_not_make_them_the_header(tmp_path):
    rows = [f"{number / 50},{'#REF!' if number == 0 else 0.5},{number}.5,1.5" for number in range(200)]
    (tmp_path / "a.csv").write_text("\n".join(["time,a,b,c", *rows]))
    header, values = read(tmp_path / "a.csv")
    assert [(channel.name, channel.rate) for channel in header.channels] == [(name, 50) for name in "abc"]
    np.testing.assert_array_equal(values[0, 0], [np.nan, 0.5, 1.5])


def test_wfdb_records_that_share_a_kind_of_header_are_each_read_as_wfdb_reads_them(tmp_path):
    rng, usual = np.random.default_rng(0), 0
    for number in range(120):
        form, gain = (
            rng.choice(["16", "16", "16+24", "16x1+24", "16:1", "61"]),
            rng.choice(["200/mV", "50.5(-7)/uV", "0"]),
        )
        digital, zero = rng.choice([-32768, -300, 5, 900], (rng.choice([20, 21]), 2)).astype("<i2"), rng.choice([0, 9])
        (tmp_path / f"r{number}.dat").write_bytes(bytes(24 * ("+" in form)) + digital.tobytes())
        lines = [f"r{number}.dat {form} {gain} 16 {zero} {number} 0 0 lead {name}" for name in "ab"]
        text = [
            "# first",
            f"r{number} 2 {rng.choice([100, 250])} {len(digital)} 10:0{number % 10}:00",
            *lines,
            "#Age: 3",
        ]
        (path := tmp_path / f"r{number}.hea").write_bytes(rng.choice(["\n", "\r\n"]).join(text).encode())
        source, theirs = WfdbRecord(path), wfdb.read_record(path, layout="uniform")
        assert source.describe() == source._parse().header
        np.testing.assert_array_equal(np.vstack(source.read([1, 0])).T, theirs.signals.values[:, ::-1])
        usual += alike(path, source._parse) is not None
    assert 30 < usual < 90
