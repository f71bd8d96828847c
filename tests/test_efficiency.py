"""What labels and unlabelled data are worth, and how the time is spent."""

import time

import numpy as np
import pytest
import torch
from helpers import QUICK, page_text, quick_fit, tone_cohort

import fewlabel as fl
from fewlabel.measure.efficiency import efficiency, labels_for
from fewlabel.measure.scores import Answers
from fewlabel.models import candidates
from fewlabel.models.planner import Planner
from fewlabel.models.student import surest
from fewlabel.report.verdict import helped, more_labels
from fewlabel.workflows.job import Job

LABELS = np.array([25.0, 50, 100, 200, 400])


def curve_of(errors):
    truth = np.random.default_rng(0).normal(size=(80, 1))
    return [[Answers(truth, truth * (1 + it), truth)] for it in errors]


def test_the_labels_for_a_score_are_read_off_the_curve_from_where_it_stays_there():
    assert labels_for(0.75, LABELS, np.array([0.5, 0.6, 0.7, 0.8, 0.9])) == 141
    assert labels_for(0.75, LABELS, np.array([0.8, 0.6, 0.7, 0.8, 0.9])) == 141
    assert labels_for(0.95, LABELS, np.array([0.5, 0.6, 0.7, 0.8, 0.9])) is None


@pytest.mark.parametrize(("last", "more"), [(0.2, "still rising"), (0.3, "levelled off")])
def test_the_verdict_counts_pretraining_in_labels_only_where_it_helped(last, more):
    curves = {"without": curve_of([0.9, 0.8, 0.7, 0.6, 0.4]), "with": curve_of([0.6, 0.5, 0.4, 0.3, last])}
    score = {"value": 0.2, "low": 0.1, "high": 0.3}
    (weak,), (strong,) = curve_of([0.5, 0.1])
    assert efficiency("mae", LABELS, curves, strong, np.arange(80))["same_score"] is None
    results = {
        "efficiency": efficiency("mae", LABELS, curves, weak, np.arange(80)),
        "metric": "mae",
        "test": {"mae": score},
    }
    results |= {"encoder": {"health": None}, "candidates": {}, "baseline": {"test": score}}
    for outcome in ("better", "no clear difference"):
        results["pretraining"] = {"baseline": "baseline", "difference": score, "outcome": outcome}
        assert ("worth about 300 labels" in helped(results).detail) == (outcome == "better")
    assert more in more_labels(results)[0].headline


def test_fewer_labels_are_nested_and_keep_every_class():
    data = Job.of(tone_cohort(0, count=300), None, (), QUICK, "cpu", {}).development
    assert data.fewer.sum(-1).tolist() == [[it] * 3 for it in (15, 30, 60, 120)]
    assert (data.fewer[:-1] <= data.fewer[1:]).all()
    assert (data.fewer @ data.truth).min() == 5
    assert (data.fewer[0, 0] != data.fewer[0, 1]).any()


def test_the_report_has_the_curve_and_it_rises(ecg_run):
    curve = fl.Run(ecg_run).results["efficiency"]
    assert curve["labels"][-1] == fl.Run(ecg_run).results["data"]["development"]["labelled"]
    for points in (curve["curves"]["with"], curve["curves"]["without"]):
        assert points[0]["value"] < points[-1]["value"]
        assert all(it["low"] <= it["value"] <= it["high"] for it in points)
    assert "Without pretraining" in page_text(ecg_run / "report.html")


def test_self_training_takes_the_same_share_of_a_hard_class_as_of_an_easy_one():
    outputs = torch.cat(
        [torch.tensor([[5.0, 0]]) * torch.arange(1, 11)[:, None], torch.tensor([[0, 0.1]]).repeat(5, 1)]
    )
    kept = surest(outputs / 5)
    assert sorted(kept[kept < 10].tolist()) == list(range(2, 10))
    assert (kept >= 10).sum() == 4


def test_a_student_learns_from_unlabelled_items_and_joins_the_model(tmp_path):
    run = quick_fit(tone_cohort(0, count=450), tmp_path, label_fraction=0.04, settings=QUICK.replaced(student_steps=30))
    student = run.results["candidates"]["self_trained"]
    assert student["share"] > 0.2
    assert student["test"]["value"] > 0.95
    assert student["held_out"] is None


def test_a_usable_model_is_there_before_any_network_trains(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setitem(candidates.CANDIDATES, "scratch", candidates.Candidate("", interrupt))
    with pytest.raises(KeyboardInterrupt):
        quick_fit(tone_cohort(0), tmp_path, minutes=10)
    assert fl.predict(tmp_path, tone_cohort(1), quiet=True)["prediction"].tolist() == ["low", "mid", "high"] * 20
    with pytest.raises(fl.UserError, match="unfinished"):
        fl.evaluate(tmp_path, tone_cohort(0), out=tmp_path / "scored", quiet=True)


def test_a_plan_that_is_repeated_gets_its_part_of_the_time_and_shared_work_is_paid_once(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    planner = Planner(QUICK, 10, 0, lambda settings: None, {"pretrain": 0.5, "report": 0.5}, repeats=6)
    assert planner.seconds_for("pretrain") == 50
    with planner.once():
        clock[0] += 300
    assert planner.seconds_left == pytest.approx(50)
