"""Cross-validation, for cohorts too small to spare a test part."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, cli, page_text, quick_fit, tone_cohort, tones
from sklearn.metrics import f1_score

import fewlabel as fl
from fewlabel.models.memory import recalled, remembering
from fewlabel.models.pretrainer import Pretrainer
from fewlabel.models.weights import random_start
from fewlabel.nets.image_encoder import ImageEncoder, Sight
from fewlabel.workflows.job import Job
from fewlabel.workflows.job_summary import census, describe

AUTO = BRIEF.model_copy(update={"folds": None})
LABEL = np.array(["low", "mid", "high"])[np.arange(60) % 3]


def job_for(cohort, unlabelled=(), **options):
    return Job.of(cohort, None, unlabelled, AUTO, "cpu", options)


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    """20 labelled patients, and 30 who never are."""
    cohort = tone_cohort(0, count=150, label=[*LABEL, *[None] * 90])
    with pytest.MonkeyPatch.context() as patch:
        pools, run = [], Pretrainer.run
        patch.setattr(Pretrainer, "run", lambda self, *given: pools.append(len(self.windows)) or run(self, *given))
        return cohort, quick_fit(cohort, tmp_path_factory.mktemp("runs") / "run", settings=AUTO, folds=3), pools


@pytest.mark.parametrize(
    ("patients", "options", "folds"), [(149, {}, 5), (150, {}, 0), (150, {"folds": 3}, 3), (20, {"folds": 1}, 0)]
)
def test_it_is_the_default_where_a_test_part_would_be_under_thirty_patients(patients, options, folds):
    split = job_for(tone_cohort(0, count=3 * patients), **options).split
    assert (split.folds, len(split.test) > 0) == (folds, not folds)


def test_a_stated_split_is_kept_and_impossible_folds_are_refused():
    stated = tone_cohort(0, split=["train"] * 45 + ["test"] * 15)
    assert job_for(stated).split.folds == 0
    for cohort, folds, message in ((stated, 3, "split column"), (tone_cohort(0), 21, "only 20 labelled patients")):
        with pytest.raises(fl.UserError, match=message):
            _ = job_for(cohort, folds=folds).split


def test_folds_that_could_learn_nothing_are_not_made_and_a_class_of_one_fold_is_named():
    assert job_for(tone_cohort(0, label=np.repeat(["a", "b"], 30), patient=np.arange(60) // 30)).split.folds == 0
    assert census(job_for(tone_cohort(0, label=["rare"] * 3 + [*LABEL[3:]])))["in_one_fold"] == ["rare"]
    with pytest.raises(fl.UserError, match="Without the patients of fold 1"):
        describe(job_for(tone_cohort(0, count=6, patient=np.arange(6)), folds=2))


def test_each_label_is_tested_once_by_a_fold_that_holds_nothing_of_its_patient_or_of_a_copy():
    x = tones(np.tile([3, 10, 25], 20))
    x[59] = 1.001 * x[0]
    label = np.where(np.arange(60) % 7, LABEL, None)
    job = job_for(fl.from_arrays(x, label=label, patient=np.arange(60) // 3), folds=20)
    assert (
        sorted(row for _, test in job.folds for row in test.table["row"]) == np.flatnonzero(np.arange(60) % 7).tolist()
    )
    for data, test in job.folds:
        (patient,) = set(test.table["patient"])
        absent = {"0", "19"} if patient in ("0", "19") else {patient}
        assert set(data.part.table["patient"]) == set(map(str, range(20))) - absent
        assert len(data.pool) == len(data.part)


def test_a_tested_patient_in_an_unlabelled_folder_is_not_pretrained_on():
    job = job_for(tone_cohort(0), [tone_cohort(1, count=150, labelled=False)])
    assert len(job.development.pool) == 90
    assert job.split.causes() == {"test patient": 60}


def test_the_pooled_score_is_that_of_the_predictions_and_the_model_has_learnt_from_everyone(folded):
    _, run, pools = folded
    predictions, split = (pd.read_csv(run.folder / f"{name}.csv") for name in ("predictions", "split"))
    assert predictions["row"].tolist() == list(range(60))
    assert run.results["test"]["macro_f1"]["value"] == f1_score(LABEL, predictions["prediction"], average="macro") > 0.9
    assert split["fold"].value_counts().sort_index().tolist() == [21, 21, 18]
    assert split.groupby("patient")["fold"].nunique().max() == 1
    assert run.results["data"]["development"]["labelled"] == 60
    assert pools == [90]
    assert run.results["constant"]["macro_auroc"] == 0.5
    assert "pools 3 folds" in page_text(run.report)


def test_its_encoder_may_score_the_labelled_patients_again_but_its_model_may_not(folded, tmp_path):
    cohort, run, _ = folded
    more = tone_cohort(0, count=150, label=np.tile(LABEL, 3)[:150])
    assert set(job_for(more, encoder=run.folder).split.scored.table["row"]) == set(range(60))
    with pytest.raises(fl.UserError, match="seen"):
        fl.evaluate(run.folder, cohort, out=tmp_path, quiet=True)


@pytest.mark.usefixtures("_no_examples")
def test_labels_that_only_tell_people_apart_show_no_skill(tmp_path):
    rng = np.random.default_rng(0)
    pitch, label = rng.permutation(24) * 2 + 3, np.arange(24) % 2
    np.savez(tmp_path / "x.npz", x=tones(pitch.repeat(5)), label=label.repeat(5), patient=np.arange(24).repeat(5))
    (tmp_path / "quick.toml").write_text(AUTO.to_toml())
    done = cli(
        "fit", tmp_path / "x.npz", "--folds", 2, "--settings", tmp_path / "quick.toml", "--out", tmp_path / "run"
    )
    assert "2-fold cross-validation; it pretrains in each fold" in done.stdout + done.stderr
    assert "does not show that the model is any better than guessing" in done.stdout


def test_a_frozen_encoder_works_out_each_tile_once_until_its_weights_change():
    encoder = ImageEncoder(Sight(backbone=random_start("resnet18").backbone, depth=2), 32).eval().requires_grad_(False)
    x, sizes = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8), []
    expected = encoder(x)
    encoder.body.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    with remembering():
        for tiles in (slice(3), slice(1, 4), slice(4)):
            with recalled(encoder):
                torch.testing.assert_close(encoder(x[tiles]), expected[tiles], atol=1e-4, rtol=1e-4)
        next(encoder.parameters()).mul_(2)
        with recalled(encoder):
            encoder(x)
    assert sizes == [3, 1, 4]
