"""What to label next."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, cli, quick_fit, tone_cohort, tones

import fewlabel as fl
from fewlabel.measure.coverage import covering


def suggested(run, cohort, count, **options):
    return fl.suggest(run.folder, cohort, count=count, device="cpu", quiet=True, **options)


def test_coverage_is_the_plain_greedy_choice():
    torch.manual_seed(0)
    points, weights = torch.nn.functional.normalize(torch.randn(62, 4), dim=1), torch.rand(60)
    distances = torch.cdist(points, points[:60]).square()
    nearness, expected = (-distances / (0.5 * distances[:60].median())).exp(), [60, 61]
    for _ in range(8):
        expected.append(max(range(60), key=lambda row: nearness[[*expected, row]].amax(0) @ weights))
    assert covering(points[:60], points[60:], weights, np.arange(60), 8) == expected[2:]


def test_with_no_labels_a_rare_kind_is_found_and_no_patient_gives_many(tone_run):
    pitch = np.where(np.arange(200) % 20 == 7, 25, np.where(np.arange(200) % 2, 3, 10))
    sheet = suggested(
        tone_run, fl.from_arrays(tones(pitch, 5), patient=np.arange(200) // 25, channels=["a", "b"], rate=64), 5
    )
    assert set(pitch[sheet["row"].to_numpy(int)]) == {3, 10, 25}
    assert sheet["patient"].is_unique
    assert sheet["label"].eq("").all()


def test_with_labels_it_asks_where_the_classes_meet(tone_run):
    pitch = np.random.default_rng(0).uniform(2, 30, 400)
    label = np.where((np.arange(400) < 120) & (abs(pitch - 16) > 3), np.where(pitch > 16, "high", "low"), None)
    facts = {"patient": np.arange(400), "split": ["train"] * 400, "channels": ["a", "b"], "rate": 64}
    rows = suggested(tone_run, fl.from_arrays(tones(pitch, 5), label=label, **facts), 6)["row"].to_numpy(int)
    assert not label[rows].any()
    assert (abs(pitch[rows] - 16) < 4).sum() >= 5


@pytest.mark.parametrize(("people", "advice"), [("q", "reuses its pretraining"), ("p", "leave out --encoder")])
def test_a_test_part_is_drawn_kept_from_and_written_down(tone_run, tmp_path, capsys, people, advice):
    label = np.where(np.arange(60) % 3, None, np.array(["low", "high"])[np.arange(60) // 3 % 2])
    seen = fl.load_encoder(tone_run.folder).seen.patients[:20]
    cohort = tone_cohort(9, label=label, patient=np.repeat([it.replace("p", people) for it in seen], 3))
    sheet = fl.suggest(tone_run.folder, cohort, count=30, out=tmp_path / "next.csv", device="cpu")
    assert advice in "".join(capsys.readouterr())
    rest = pd.read_csv(tmp_path / "next-rest.csv")
    tested = set(rest.loc[rest["split"].eq("test"), "patient"])
    assert len(tested) == 4
    assert not tested & set(sheet["patient"])
    assert sorted([*sheet["row"], *rest["row"]]) == list(range(60))


@pytest.mark.usefixtures("_no_examples")
def test_the_filled_sheet_goes_to_fit_which_pretrains_no_more(ecg_run, ecgs, tmp_path, readable):
    out, given = tmp_path / "next.csv", pd.read_csv(ecgs / "labels.csv", dtype=str)
    arguments = "suggest", ecg_run, ecgs, "--labels", ecgs / "labels.csv", "--count", 6, "--out", out
    assert cli(*arguments).returncode == 0
    sheet = pd.read_csv(out, dtype=str)
    assert len(sheet) == 6
    assert not set(sheet["patient"]) & set(given.loc[given["split"].eq("test"), "patient"])
    assert all(name in (tmp_path / "next-items.html").read_text() for name in sheet["file"])

    sheet.assign(label="none").to_csv(out, index=False)
    filled = out.read_text()
    assert "may hold labels" in cli(*arguments).stderr
    assert out.read_text() == filled
    least = QUICK.replaced(scratch_steps=1, finetune_steps=1, held_out_folds=1, rocket_features=84, rocket_stride=16)
    run = quick_fit(ecgs, tmp_path / "run", labels=[out, tmp_path / "next-rest.csv"], encoder=ecg_run, settings=least)
    before, after = fl.Run(ecg_run).results, run.results
    assert after["data"]["development"]["labelled"] == before["data"]["development"]["labelled"] + 6
    assert after["data"]["test"] == before["data"]["test"]
    assert after["subgroups"]
    filled_in = fl.load(ecgs, [ecgs / "labels.csv", out]).table
    assert filled_in["label"].ne("").sum() == given["label"].count() + 6
    assert "Pretraining" not in after["curves"]
    readable(tmp_path / "next-items.html")


@pytest.mark.parametrize(("count", "message"), [(0, "from 1 to"), (10**6, "from 1 to"), (61, "Only 60 items")])
def test_a_count_that_cannot_be_met_is_refused(tone_run, count, message):
    with pytest.raises(fl.UserError, match=message):
        suggested(tone_run, tone_cohort(3, people="q", labelled=False), count)
