"""Files whose format reveals that they are damaged, and headers that claim too much."""

import base64
import os
import re
import zlib

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import wfdb
from helpers import noise, write_record
from images import filled, texture, write_image, write_slide
from writers import twelve_leads, write_edf, write_muse, write_table, write_ts, write_wfdb

import fewlabel as fl
from fewlabel.data.contract import Contract
from fewlabel.readers.formats import source_of
from fewlabel.readers.source import Region

CONTRACT = Contract(kind="ecg", channels=("I", "II"), units=("mV", "mV"), rate=100, samples=300)


def problem(path):
    return fl.inspect(path, quiet=True).files["problem"][0]


def altered(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    return path


def overwritten(path, at, content):
    with path.open("r+b") as file:
        file.seek(at, os.SEEK_END if at < 0 else os.SEEK_SET)
        file.write(content)
    return path


@pytest.mark.parametrize("form", ["16", "212", "24"])
def test_a_wfdb_signal_must_match_its_checksum_unless_that_is_zero(form, tmp_path):
    wfdb.write_signals(
        tmp_path / "a", noise(0), fs=100, kind="physical", formats=form, channel_names=["I", "II"], units=["mV"] * 2
    )
    assert not problem(tmp_path)
    overwritten(tmp_path / "a.dat", 60, bytes(12))
    assert "a.dat does not match its header's checksums" in problem(tmp_path)
    header = tmp_path / "a.hea"
    header.write_text(re.sub(r"-?\d+ 0 (I+)", r"0 0 \1", header.read_text()))
    assert not problem(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"a 12", b"a 14", "promises 14 signals, and lists 12"),
        (b" 100 1000", b" 100 4000000000", "4,000,000,000 values, and the limit is"),
        (b" 100 1000", b" 100 0", "length of 0"),
        (b".dat 16 ", b".dat 16:2000000000 ", "skew"),
    ],
)
def test_a_wfdb_header_that_cannot_be_true_is_refused(old, new, cause, tmp_path):
    assert cause in problem(altered(write_wfdb(tmp_path / "a.hea", twelve_leads()), old, new))


def test_a_rate_that_would_be_upsampled_without_end_is_refused(tmp_path):
    altered(write_wfdb(tmp_path / "a.hea", twelve_leads()), b" 100 1000", b" 0.0001 1000")
    assert fl.load(tmp_path).decoded(CONTRACT)[1]["problem"][0].startswith("too slow: it claims 0.0001 Hz")


@pytest.mark.parametrize(
    ("second", "cause"),
    [({"gain": 2000}, ""), ({"unit": "uV"}, "unit"), ({"rate": 200}, "rate"), ({"names": ("II", "I")}, "no layout")],
)
def test_segments_may_differ_in_gain_and_in_nothing_else(second, cause, tmp_path):
    write_record(tmp_path / "s1", noise(0)), write_record(tmp_path / "s2", noise(1), **second)
    (tmp_path / "a.hea").write_text("a/2 2 100 600\ns1 300\ns2 300\n")
    part, lost = fl.load(tmp_path / "a.hea").decoded(CONTRACT)
    if cause:
        assert cause in lost["problem"][0]
    else:
        np.testing.assert_allclose(part.signals[0].stretches[0].values, np.r_[noise(0), noise(1)], atol=1e-6)


@pytest.mark.parametrize("layout", ["", "layout 0\n~ 100\n"])
def test_each_segment_must_match_its_checksums(layout, tmp_path):
    write_record(tmp_path / "s1", noise(0))
    write_record(tmp_path / "s2", noise(1), names=("II", "I") if layout else ("I", "II"), gain=2000)
    (tmp_path / "layout.hea").write_text("layout 2 100 0\n~ 0 1000/mV 16 0 0 0 0 I\n~ 0 1000/mV 16 0 0 0 0 II\n")
    (tmp_path / "a.hea").write_text(f"a/{'4 2 100 700' if layout else '2 2 100 600'}\n{layout}s1 300\ns2 300\n")
    assert not problem(tmp_path / "a.hea")
    overwritten(tmp_path / "s2.dat", 60, bytes(2))
    assert "s2.dat does not match" in problem(tmp_path / "a.hea")


def test_an_edf_file_that_disagrees_with_its_header_is_refused(tmp_path):
    def edf(name):
        return write_edf(tmp_path / f"{name}.edf", twelve_leads(), annotations=[(0, None, "start")])

    assert not problem(edf("sound"))
    assert "larger than its header says" in problem(altered(edf("fewer"), b"100     ", b"10      "))
    assert "never written" in problem(overwritten(edf("zeros"), -3000, bytes(3000)))
    padded = altered(edf("padded"), b"3584    ", b"3840    ")
    padded.write_bytes(padded.read_bytes()[:3584] + bytes(256) + padded.read_bytes()[3584:])
    assert "larger than its header says" in problem(padded)


def test_cut_beat_annotations_are_refused(tmp_path):
    write_record(tmp_path / "a", noise(0, 3000))
    (tmp_path / "a.atr").write_bytes(np.full(20, 1 << 10 | 100, "<u2").tobytes() + bytes(2))
    assert fl.load(tmp_path).table["label"].tolist() == ["N"] * 20
    os.truncate(tmp_path / "a.atr", 20)
    assert "cut short" in fl.load(tmp_path).table["problem"][0]


def test_a_muse_lead_must_match_its_checksum(tmp_path):
    text = (path := write_muse(tmp_path / "a.xml", twelve_leads())).read_text()
    for change in (0, 1):

        def stated(match, change=change):
            return f"{match[0]}<LeadDataCRC32>{zlib.crc32(base64.b64decode(match[1])) + change}</LeadDataCRC32>"

        path.write_text(re.sub("<WaveFormData>([^<]*)</WaveFormData>", stated, text))
        assert ("checksum" in problem(path)) == bool(change)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((1, 10**9, 10**9), "limit"), ((10**8, 1, 10), "records, and the limit"), ((4, 2, 100), "never written")],
)
def test_an_array_that_was_never_written_is_refused_whatever_it_claims(shape, cause, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", shape, "f4", chunks=(1, 1, 10))[0, 0, :10] = 1
    assert cause in problem(tmp_path / "a.h5")


def test_one_long_record_cannot_pad_all_the_others(tmp_path):
    assert "times as long" in problem(write_ts(tmp_path / "a.ts", [np.ones((1, 1))] * 999 + [np.ones((1000, 1))]))


def test_images_that_disagree_with_themselves_are_refused(tmp_path):
    slide = write_slide(tmp_path / "a.svs", texture(512, 512), compression="zlib")
    with tifffile.TiffFile(slide, mode="r+") as file:
        file.pages.first.tags["ImageWidth"].overwrite(300)
    assert "number of tiles" in problem(slide)
    assert problem(overwritten(write_image(tmp_path / "a.png", texture(40, 40)), -14, b"xx")).startswith("unreadable")


def test_white_is_zero_inverts_no_alpha_and_a_name_that_holds_macro_is_no_overview(tmp_path):
    grey = np.dstack([np.full((32, 32), 55, np.uint8), np.full((32, 32), 255, np.uint8)])
    tifffile.imwrite(tmp_path / "a.tif", grey, photometric="miniswhite", extrasamples=["unassalpha"])
    assert (source_of(tmp_path / "a.tif").pixels(Region(0, 0, 32, 32), 32, 32) == 200).all()
    with tifffile.TiffWriter(tmp_path / "b.ome.tif", ome=True) as file:
        file.write(texture(256, 256), metadata={"Name": "macrophages"})
        file.write(filled(64, 64), metadata={"Name": "spot"})
    assert source_of(tmp_path / "b.ome.tif").describe().width == 256


def test_zero_bytes_inside_a_table_are_damage_and_after_it_padding(tmp_path):
    path = write_table(tmp_path / "a.csv", twelve_leads())
    path.write_bytes(path.read_bytes() + bytes(500))
    assert not problem(path)
    assert "zero bytes" in problem(overwritten(path, 5003, bytes(2)))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_mask_that_is_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    write_image(tmp_path / "a.png", texture(40, 40))
    os.mkfifo(tmp_path / "pipe")
    cohort = fl.load(tmp_path, pd.DataFrame({"file": ["a"], "mask": "pipe"}))
    assert cohort.table["problem"][0].startswith("unusable mask: pipe is not a plain file")
