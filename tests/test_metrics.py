import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import metrics as oracle

from fewlabel.measure import metrics, scores
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.calibration import calibration
from fewlabel.measure.scores import Answers


def answers(seed, items=80, signal=1.0):
    rng = np.random.default_rng(seed)
    truth = (rng.random((items, 3)) < 0.3).astype(float)
    values = (signal * truth + rng.normal(size=truth.shape)).round(1)  # with ties
    return Answers(truth, values, (values > 0.5).astype(float))


@pytest.mark.parametrize("seed", range(5))
def test_weighted_metrics_agree_with_scikit_learn(seed, monkeypatch):
    monkeypatch.setattr(metrics, "STEPS_AT_ONCE", 2 + 20 * seed)
    it, weights = answers(seed), np.random.default_rng(seed).integers(0, 4, (3, 80)).astype(float)
    for ours, theirs, second in [
        (metrics.auroc, oracle.roc_auc_score, it.values),
        (metrics.f1, oracle.f1_score, it.chosen),
        (metrics.precision, oracle.precision_score, it.chosen),
        (metrics.recall, oracle.recall_score, it.chosen),
    ]:
        expected = [theirs(it.truth, second, average=None, sample_weight=row) for row in weights]
        np.testing.assert_allclose(ours(weights, it.truth, second), expected)
    for ours, theirs, first, second in [
        (metrics.accuracy, oracle.accuracy_score, it.truth, it.chosen),
        (metrics.mean_absolute_error, oracle.mean_absolute_error, it.truth[:, :1], it.values[:, :1]),
    ]:
        np.testing.assert_allclose(
            ours(weights, first, second), [theirs(first, second, sample_weight=w) for w in weights]
        )


def test_the_plotted_curves_enclose_the_areas_that_scikit_learn_gives():
    it, grid = answers(0, 500), np.linspace(0, 1, 2001)
    truth, score = it.truth[:, 0], it.values[:, 0]
    roc, precision = metrics.ranking_curves(truth, score, grid)
    assert roc.mean() == pytest.approx(oracle.roc_auc_score(truth, score), abs=0.002)
    assert precision.mean() == pytest.approx(oracle.average_precision_score(truth, score), abs=0.002)


def test_a_class_without_cases_is_undefined_and_left_out_of_the_mean():
    it = answers(0)
    it.truth[:, 2] = 0
    bootstrap = Bootstrap(np.arange(80))
    assert scores.by_class(("a", "b", "c"), it, bootstrap)[2]["auroc"] == {"value": None, "low": None, "high": None}
    expected = oracle.roc_auc_score(it.truth[:, :2], it.values[:, :2])
    assert scores.score("macro_auroc", it, bootstrap)["value"] == pytest.approx(expected)


def test_a_perfect_score_on_few_patients_is_not_called_certain():
    truth = np.repeat([[1.0], [0.0]], [4, 16], axis=0)
    it, bootstrap = Answers(truth, truth, truth), Bootstrap(np.arange(20))
    exact = binomtest(4, 4).proportion_ci().low
    assert scores.score("macro_auroc", it, bootstrap) == pytest.approx({"value": 1, "low": exact, "high": 1})
    assert scores.by_class(("a",), it, bootstrap)[0]["precision"]["low"] == pytest.approx(exact)


def test_repeating_each_patients_items_does_not_narrow_the_interval():
    it, tenfold = answers(0), np.repeat(np.arange(80), 10)
    once = scores.score("macro_auroc", it, Bootstrap(np.arange(80)))
    assert scores.score("macro_auroc", it[tenfold], Bootstrap(tenfold)) == pytest.approx(once)


def test_drawing_many_patients_in_groups_gives_the_interval_of_drawing_each(monkeypatch):
    truth = np.sort(answers(0, 1500).truth[:, :1], axis=0)  # in an order that groups must not follow
    it, widths = Answers(truth, truth, 0 * truth), []
    for units in (1500, 500):
        monkeypatch.setattr("fewlabel.measure.bootstrap.MOST_UNITS", units)
        found = scores.score("accuracy", it, Bootstrap(np.arange(1500)))
        widths.append(found["high"] - found["low"])
    assert widths[1] == pytest.approx(widths[0], rel=0.15)


def test_intervals_hold_the_true_score_about_95_times_in_100():
    true, bootstrap = scores.point_score("macro_auroc", answers(0, 200_000)), Bootstrap(np.arange(40))
    intervals = [scores.score("macro_auroc", answers(seed, 40), bootstrap) for seed in range(1, 201)]
    assert 0.9 <= np.mean([it["low"] <= true <= it["high"] for it in intervals]) <= 0.99


def test_a_paired_gain_is_clear_where_the_separate_intervals_overlap():
    better, worse, bootstrap = answers(0, signal=1.2), answers(0), Bootstrap(np.arange(80))
    assert (
        scores.score("macro_auroc", better, bootstrap)["low"] < scores.score("macro_auroc", worse, bootstrap)["value"]
    )
    assert scores.gain("macro_auroc", better, worse, bootstrap)["low"] > 0
    exact = Answers(worse.truth, worse.truth, worse.chosen)
    assert scores.gain("mae", exact, worse, bootstrap)["low"] > 0


def test_subgroups_band_ages_merge_spellings_and_hide_small_groups():
    table = pd.DataFrame(
        {
            "person": np.arange(80) // 2,
            "subgroup:age": ["39"] * 40 + ["40"] * 32 + ["95"] * 8,
            "subgroup:sex": ["Male"] * 30 + ["male"] * 10 + [""] * 40,
        }
    )
    rows = scores.by_subgroup("macro_auroc", answers(0), table)
    assert [(row["group"], row["patients"]) for row in rows] == [("18 to 39", 20), ("40 to 59", 16), ("Male", 20)]
    assert rows[0]["score"]["value"] == pytest.approx(scores.point_score("macro_auroc", answers(0)[:40]))


def test_the_figures_at_the_thresholds_are_those_of_the_confusion_table():
    truth, chosen = (np.random.default_rng(0).random((2, 200, 1)) < [[[0.3]], [[0.6]]]).astype(float)
    (row,) = scores.by_class(("a",), Answers(truth, chosen, chosen), Bootstrap(np.arange(200)))
    cleared, false_alarms, missed, _ = oracle.confusion_matrix(truth, chosen).ravel()
    assert row["specificity"]["value"] == pytest.approx(cleared / (cleared + false_alarms))
    assert row["negative_predictive_value"]["value"] == pytest.approx(cleared / (cleared + missed))
    assert row["specificity"]["low"] < row["specificity"]["value"] < row["specificity"]["high"]


@pytest.mark.parametrize("kind", ["class", "multilabel"])
@pytest.mark.parametrize(
    ("factor", "patients", "outcome"),
    [(1, 3000, "about right"), (4, 3000, "too sure"), (0.3, 3000, "too cautious"), (4, 20, "too few patients")],
)
def test_probabilities_are_judged_by_how_often_they_come_true(kind, factor, patients, outcome):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, 3000)
    truth, stated = (np.c_[it, 1 - it] for it in (1.0 * (rng.random(3000) < expit(logits)), expit(factor * logits)))
    assert calibration(kind, Answers(truth, stated, truth), Bootstrap(np.arange(3000) % patients))["outcome"] == outcome
