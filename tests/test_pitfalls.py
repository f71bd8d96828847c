"""What goes wrong in other tools, where no other file's tests already cover it."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
import writers
from helpers import (
    encoder_and_views,
    noise,
    page_text,
    quick_fit,
    source_of,
    tone_cohort,
    tones,
    write_edf,
    write_record,
)
from images import PINK, disc, filled, spoil_tile, write_image, write_slide
from test_reading import CONTRACT, decoded
from test_tiles import IMAGES, tissue

import fewlabel as fl
from fewlabel.data.channels import channel_key
from fewlabel.data.split import split_cohort
from fewlabel.data.stain import DENSITY, USUAL_DENSITY
from fewlabel.measure.collapse import health, variety
from fewlabel.measure.tidy import COLUMNS, over_seeds
from fewlabel.objectives import PRETRAINING
from fewlabel.report.verdict import helped, quality
from fewlabel.train.loop import train
from fewlabel.train.schedule import Schedule


def split_of(data, **options):
    return split_cohort(fl.load(data, one_file_per_patient=True, **options), fl.Settings())


def test_known_and_unknown_units_are_not_mixed_until_the_user_gives_one(tmp_path, tone_run):
    for number in range(12):
        table = pd.DataFrame(noise(number), columns=["I (mV)", "II (mV)"] if number else ["I", "II"])
        table.to_csv(tmp_path / f"{number}.csv", index=False)
    with pytest.raises(fl.UserError, match=r"some do not. 0.csv.*--unit"):
        split_of(tmp_path)
    assert len(split_of(tmp_path, unit="mV").development) == 12
    assert "no stated unit" in tone_run.results["data"]["input"]


@pytest.mark.parametrize(("gain", "told"), [(1000, "1,000 times too large"), (1e-3, "1,000 times too small")])
def test_a_file_that_is_a_thousand_times_off_its_cohort_is_flagged_with_the_factor(gain, told, tmp_path):
    for number, x in enumerate(tones([5] * 10, channels=1)):
        write_edf(tmp_path / f"{number}.edf", x[0] * (50 * gain if number == 3 else 5 + 20 * number))
    lost = split_of(tmp_path).left_out
    assert lost["file"].tolist() == ["3.edf"]
    assert told in lost["problem"].iloc[0]


def test_rest_is_not_taken_for_a_wrong_gain():
    x = tones([5] * 20) * np.where(np.arange(20) < 3, 1e-3, 1)[:, None, None]
    assert split_cohort(fl.from_arrays(x, patient=range(20)), fl.Settings()).left_out.empty


def test_spellings_of_a_derivation_are_one_channel_and_the_user_can_add_more(tmp_path):
    assert len(set(map(channel_key, ["C4-A1", "C4-M1", "EEG C4-M1", "c4_a1", "C4:M1", "C4M1"]))) == 1
    assert len(set(map(channel_key, ["C4-M1", "C4-M2", "C4", "C3-M1", "EEG", "Fp1", "F-P1", "Fpz-Cz", "Cz-Fpz"]))) == 9
    for name in ("MLII", "second"):
        write_record(tmp_path / name, noise(0), names=("I", name))
    assert len(decoded(tmp_path, channel_map={"II": ["MLII", "second"]})[0]) == 2


def test_an_unused_fast_channel_changes_nothing(tmp_path):
    writers.write_edf(tmp_path / "a.edf", list(noise(0).T), 100, ["I", "II"])
    writers.write_edf(tmp_path / "b.edf", [*noise(0).T, noise(1, 1200)[:, 0]], [100, 100, 400], ["I", "II", "X"])
    np.testing.assert_array_equal(*decoded(tmp_path)[0].values())


def test_time_with_the_sensor_off_is_left_out_and_counted_by_patient_and_class(tmp_path):
    x = 50 * tones([40] * 6, channels=1, samples=64 * 60)[:, 0]
    x[0, 64 * 20 : 64 * 40] = 7
    for number, signal in enumerate(x):
        write_edf(tmp_path / f"data/{number}.edf", signal)
    rows = [(str(it), f"p{it}", 10 * at, 10 * at + 10, "ab"[at % 2]) for it in range(6) for at in range(6)]
    sheet = pd.DataFrame(rows, columns=["file", "patient", "start", "end", "label"])
    fl.Run(tmp_path).write_split(split_cohort(fl.load(tmp_path / "data", sheet), fl.Settings()))
    excluded = pd.read_csv(tmp_path / "excluded.csv")
    assert excluded[["patient", "label", "lost_seconds"]].to_numpy().tolist() == [["p0", "a", 10], ["p0", "b", 10]]


def test_memory_does_not_grow_with_the_signal_and_another_contract_is_decoded_anew(tmp_path):
    peaks = []
    for count in (1, 3, 12):
        for number in range(count):
            write_record(tmp_path / f"{count}/r{number}", noise(100 * count + number, 30_000))
        cohort = fl.load(tmp_path / str(count))
        tracemalloc.start()
        cohort.decoded(CONTRACT)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
    assert len(decoded(tmp_path / "1", CONTRACT.replaced(rate=50))[0]["r0"]) == 15_000


@pytest.mark.parametrize(
    ("times", "expected"),
    [(["0:00:00", "00:00:01,5"], [0, 1.5]), (["22:30:00", "22:30:01"], None), (["00:00", "00:01"], None)],
)
def test_clock_times_of_spans_are_read_only_where_they_cannot_be_times_of_day(times, expected, tmp_path):
    write_record(tmp_path / "a", noise(0))
    sheet = pd.DataFrame({"file": ["a"], "start": times[0], "end": times[1], "label": "x"})
    if expected:
        assert fl.load(tmp_path, sheet).table.loc[0, ["start", "end"]].tolist() == expected
    else:
        with pytest.raises(fl.UserError, match="may be a time of day or the time since"):
            fl.load(tmp_path, sheet)


def test_a_run_accounts_for_its_items_patients_versions_and_baselines(ecg_run):
    results, page = fl.Run(ecg_run).results, page_text(ecg_run / "report.html")
    data, patients = results["data"], pd.read_csv(ecg_run / "patients.csv")
    parts = sum(data[it]["items"] for it in ("development", "test", "held_out"))
    assert data["found"] == parts + sum(data["left_out"].values()) == len(pd.read_csv(ecg_run / "split.csv"))
    assert (len(patients), patients["items"].sum()) == (data["test"]["patients"], data["test"]["items"])
    assert {"fewlabel", "torch", "numpy"} <= set(results["versions"])
    assert pd.read_parquet(ecg_run / "home/source.parquet")["fingerprint"].str.len().eq(32).all()
    assert all(it in page for it in ("linear probe", "fine-tuned", "from scratch", "Untrained encoder", "Hand-made"))
    results["candidates"]["scratch"]["hurried"] = True
    for outcome in ("better", "worse"):
        results["pretraining"]["outcome"] = outcome
        assert ("cut short" in helped(results).detail) == (outcome == "better")
    results["test"]["macro_auroc"]["value"] = None
    assert "cannot be worked out" in quality(results).headline


def test_each_patient_has_a_score_beside_that_of_the_commonest_class(tone_run):
    patients = pd.read_csv(tone_run.folder / "patients.csv")
    assert patients["accuracy"].mean() == pytest.approx(tone_run.results["test"]["accuracy"]["value"], abs=1e-3)
    assert tone_run.results["constant"]["accuracy"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(("data", "seed"), [(1, 0), (0, 1)])
def test_a_run_is_not_resumed_on_other_data_or_settings(data, seed, tone_run):
    with pytest.raises(fl.UserError, match="holds another run"):
        quick_fit(tone_cohort(data, count=120), tone_run.folder, seed=seed)


def test_upsampled_or_louder_input_is_warned_of_and_home_data_are_not(tone_run, capsys):
    def said(x, rate):
        fl.predict(tone_run.folder, fl.from_arrays(x, rate=rate, channels=["a", "b"]))
        return capsys.readouterr().err

    home, slow, loud = (
        said(tones([3] * 20, 5), 64),
        said(tones([3] * 20, samples=32), 16),
        said(9 * tones([3] * 20), 64),
    )
    assert ["slower than the model's 64 Hz" in it for it in (home, slow, loud)] == [False, True, False]
    assert ["Check their gain, unit and rate" in it for it in (home, slow, loud)] == [False, True, True]


def test_no_steps_is_an_error():
    with pytest.raises(fl.UserError, match="at least one step"):
        train(PRETRAINING["simclr"](*encoder_and_views()), source_of(tones([1, 2])), Schedule(steps=0, rate=1))


@pytest.mark.parametrize("method", PRETRAINING)
def test_losses_are_float32_under_mixed_precision(method):
    objective = PRETRAINING[method](*encoder_and_views(name="transformer" if method == "mae" else "shallow"))
    (source := source_of(tones(range(8)))).fill(0)
    with torch.autocast("cpu", torch.bfloat16):
        assert objective(source.batch).dtype == torch.float32


@torch.no_grad()
def test_swav_with_one_prototype_in_use_has_collapsed():
    swav, x = PRETRAINING["swav"](*encoder_and_views()).eval(), torch.from_numpy(tones(range(1, 16), samples=32))
    before = {"compared": variety(swav.compared(x))}
    swav.prototypes.copy_(swav.prototypes[0].clone())
    assert health(before, {"compared": variety(swav.compared(x))})["collapsed"]


def test_a_studys_table_has_the_spread_between_seeds():
    rows = pd.DataFrame({"seed": [0, 1], "value": [0.5, 0.7], "metric": "macro_f1", "labels": 9, "protocol": "probe"})
    table = rows.assign(low=np.nan, high=np.nan).reindex(columns=COLUMNS, fill_value="")
    assert over_seeds(table, {})["deviation"].tolist() == pytest.approx([0.1 * 2**0.5])


def test_a_run_records_where_each_scale_came_from_and_leaves_out_a_much_damaged_slide(tmp_path):
    for seed in range(6):
        write_slide(tmp_path / f"data/{seed}.svs", tissue(512, seed), 0.5 if seed > 1 else None, compression="zlib")
    for tile in range(0, 16, 2):
        spoil_tile(tmp_path / "data/5.svs", tile)
    sheet = pd.DataFrame({"file": list("012345"), "mpp": [0.5] + [None] * 5})
    cohort = fl.load(tmp_path / "data", sheet, mpp=0.5, one_file_per_patient=True)
    fl.Run(tmp_path).write_split(split_cohort(cohort, fl.Settings(size=128)))
    origins = pd.read_csv(tmp_path / "split.csv")["mpp_from"].tolist()
    assert origins[:2] == ["the sheet", "the option"]
    assert origins[2] == "vendor fields"
    assert pd.read_csv(tmp_path / "skipped.csv")["problem"][0].startswith(("damaged", "unreadable"))


def test_stain_is_normalised_for_each_image_on_its_tissue_or_else_left_with_a_note(tmp_path, capsys):
    pixels = filled(128, 128, (255, 255, 255))
    pixels[disc(128, 128, 64, 64, 40)] = PINK
    write_image(tmp_path / "a.png", pixels)
    write_image(tmp_path / "faded.png", (255 * (pixels / 255) ** [0.7, 0.5, 0.6]).round().astype(np.uint8))
    write_image(tmp_path / "white.png", filled(128, 128, (255, 255, 255)))
    contract = IMAGES.replaced(samples=128, side=128, stain=USUAL_DENSITY)
    for _ in ("decoded", "from the cache"):
        own, faded, white = fl.load(tmp_path).decoded(contract)[0].windows(contract).sample.numpy()
        np.testing.assert_allclose([DENSITY[it[:, 64, 64]] for it in (own, faded)], [USUAL_DENSITY] * 2, atol=0.01)
        assert (white == 255).all() & (faded[:, 0, 0] == 255).all()
        assert "1 images have too little or too faint tissue" in capsys.readouterr().err


def test_a_unit_that_a_tool_has_split_into_words_is_still_read(tmp_path):
    text = writers.write_table(tmp_path / "a.csv", noise(0), names=("I", "II")).read_text()
    (tmp_path / "b.csv").write_text(text.replace("mV", "M V", 1).replace("mV", "milli volts"))
    np.testing.assert_array_equal(*decoded(tmp_path)[0].values())


def test_full_width_forms_and_the_typographic_minus_read_as_ascii(tmp_path):
    text = writers.write_table(tmp_path / "a.csv", noise(0), names=("I", "II")).read_text()
    wide = {ord(it): ord(it) + 0xFEE0 for it in "0123456789()"}
    (tmp_path / "b.csv").write_text((text[:40].translate(wide) + text[40:]).replace("-", "\N{MINUS SIGN}"))
    np.testing.assert_array_equal(*decoded(tmp_path)[0].values())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_settings_file_as_windows_saves_it_reads_like_the_clean_one(encoding, ending, tmp_path):
    def read(pattern):
        text = f"\nminutes\xa0= 2.5 \n[data]\npatient_column = 'Numéro'\nexclude = {pattern}\n"
        (tmp_path / "a.toml").write_bytes(text.replace("\n", ending).encode(encoding))
        return fl.Settings.read(tmp_path / "a.toml")

    assert read(r"'ward\test'") == fl.Settings(minutes=2.5, data={"patient_column": "Numéro", "exclude": "ward/test"})
    for pattern in (r'"ward\test"', r'"ward\old"'):
        with pytest.raises(fl.UserError, match="single quotes"):
            read(pattern)
