"""The scikit-learn estimators, and MNE's Epochs."""

import copy
import pickle

import mne
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from helpers import BRIEF, tones
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import fewlabel as fl
from fewlabel.workflows import estimators
from fewlabel.workflows.estimators_labels import Classes

KIND, PEOPLE = np.arange(48) % 3, np.arange(48) // 6
X, NEW, MORE = (tones(3 + 6 * KIND, seed, samples=48) for seed in range(3))
Y = np.array(["none", "AF", "af"])[KIND]  # a sheet would read these otherwise
OPTIONS = {"settings": BRIEF, "device": "cpu"}


def epochs_of(x, names=("Cz", "Iz", "EOG", "STI"), kinds=("eeg", "eeg", "eog", "stim"), event_id=None):
    events = np.column_stack([100 * np.arange(len(x)), np.zeros(len(x), int), KIND[: len(x)] + 1])
    info, event_id = mne.create_info(list(names), 48, list(kinds)), event_id or {"slow": 1, "mid": 2, "fast": 3}
    return mne.EpochsArray(1e-5 * np.hstack([x, x]), info, events, event_id=event_id, verbose=False)


@pytest.fixture(scope="module")
def classifier():
    return fl.Classifier(**OPTIONS).fit(X, Y, groups=PEOPLE, unlabelled=MORE)


@pytest.fixture(scope="module")
def regressor():
    y = np.where(np.arange(48) < 44, 1000.125 + KIND, np.nan)
    return fl.Regressor(**OPTIONS).fit(X, y)


@pytest.fixture(scope="module")
def embedder():
    return fl.Embedder(**OPTIONS).fit(X, Y, groups=PEOPLE, unlabelled=MORE)


@pytest.fixture
def jobs(monkeypatch, classifier):
    """The job of each fit, which then trains nothing, and answers as `classifier` does."""
    found, model = [], classifier.model_
    coded = fl.Model(
        model.manifest.replaced(task=model.task.replaced(classes=["0", "1", "2"])), model.predictors, model.gauge
    )
    monkeypatch.setattr(estimators, "describe", lambda job: found.append(job) or "")
    monkeypatch.setattr(estimators, "develop", lambda *_: type("Developed", (), {"model": coded}))
    return found


def test_it_is_the_model_that_fit_makes_of_the_same_data_and_its_plan_repeats_it(
    classifier, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    again = fl.Classifier(settings=classifier.settings_).fit(X, Y, groups=PEOPLE, unlabelled=MORE)
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])
    np.testing.assert_array_equal(again.predict_proba(NEW), classifier.predict_proba(NEW))

    for page in ("write_report", "write_examples"):
        monkeypatch.setattr(f"fewlabel.workflows.fit.{page}", lambda *_, **__: None)
    cohort = fl.from_arrays(X, label=np.unique(Y, return_inverse=True)[1], patient=PEOPLE, split=["train"] * 48)
    run = fl.fit(cohort, out="run", unlabelled=fl.from_arrays(MORE), quiet=True, **OPTIONS)
    table = run.model.predict(fl.from_arrays(NEW))
    np.testing.assert_allclose(table.filter(like="p_"), classifier.predict_proba(NEW), atol=1e-6)


def test_labels_come_back_as_given_and_the_saved_model_has_their_names(classifier, tmp_path):
    assert classifier.classes_.tolist() == ["AF", "af", "none"]
    assert classifier.predict(NEW).tolist() == classifier.classes_[classifier.predict_proba(NEW).argmax(1)].tolist()
    assert classifier.score(NEW, Y) == 1
    classifier.save(tmp_path)
    table = fl.predict(tmp_path, fl.from_arrays(NEW), quiet=True)
    np.testing.assert_allclose(table[["p_AF", "p_af", "p_none"]], classifier.predict_proba(NEW), atol=1e-6)
    with pytest.raises(fl.UserError, match="exists"):
        classifier.save(tmp_path)


@pytest.mark.parametrize(
    ("y", "values", "codes"),
    [
        (np.array([10, -1, 2], np.int8), np.array([-1, 2, 10], np.int8), ["2", "0", "1"]),
        ([True, False, None], np.array([False, True]), ["1", "0", ""]),
        (np.array([2.0, np.nan, 1.0]), np.array([1.0, 2.0]), ["1", "", "0"]),
        (pd.Series([2, None, 1], dtype="Int64"), np.array([1, 2]), ["1", "", "0"]),
        (["NA", np.nan, "a;b", ""], np.array(["NA", "a;b"], object), ["0", "", "1", ""]),
        (pd.Categorical(["z", "a"], ["z", "a", "unused"]), np.array(["a", "z"], object), ["1", "0"]),
        ([[1, 1], [0, 0], [np.nan, np.nan], [0, 1]], np.arange(2), ["0;1", "none", "", "1"]),
    ],
)
def test_classes_keep_their_type_and_blanks_are_unlabelled(y, values, codes):
    classes = Classes.of(y)
    np.testing.assert_array_equal(classes.values, values, strict=True)
    assert classes.codes == codes


def test_several_labels_keep_their_columns_even_one_that_nobody_has():
    y = pd.DataFrame({"slow": KIND == 0, "never": False, "not fast": KIND < 2})
    fitted = fl.Classifier(**OPTIONS).fit(X[:, 0], y)
    np.testing.assert_array_equal(fitted.predict(NEW[:, 0]), y.astype(int))
    assert not fitted.predict_proba(NEW[:, 0])[:, 1].any()
    assert fitted.model_.task.classes == ("slow", "not fast")


def test_a_number_is_in_its_own_unit_even_if_it_looks_like_a_class(regressor):
    assert regressor.score(NEW, 1000.125 + KIND) > 0.9


@pytest.mark.parametrize(
    ("name", "method"), [("classifier", "predict_proba"), ("regressor", "predict"), ("embedder", "transform")]
)
def test_each_keeps_scikit_learns_conventions(name, method, request):
    fitted = request.getfixturevalue(name)
    for check in ("no_attributes_set_in_init", "set_params", "get_params_invariance", "estimator_repr"):
        getattr(estimator_checks, f"check_{check}")(name, clone(fitted))
    with pytest.raises(NotFittedError):
        getattr(clone(fitted), method)(NEW)
    answers, rows = getattr(fitted, method)(NEW), [40, 3, 3, 17]
    for other in (pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted)):
        np.testing.assert_allclose(getattr(other, method)(NEW[rows].tolist()), answers[rows], rtol=1e-4, atol=1e-4)
    for wrong in (NEW[:, :1], NEW[..., :40], NEW.mT, NEW[0, 0], NEW[:0]):
        with pytest.raises(fl.UserError, match=r"fitted on \(2, 48\)|shape"):
            getattr(fitted, method)(wrong)
    holed = NEW[:3].copy()
    holed[0, 0, 5], holed[2] = np.nan, np.nan
    with pytest.raises(fl.UserError, match="Rows 2 of X cannot be used"):
        getattr(fitted, method)(holed)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (fl.Classifier, (X, None), "requires y"),
        (fl.Classifier, (X, KIND / 7), "continuous"),
        (fl.Classifier, (X, ["a", 1] * 24), "cannot be sorted"),
        (fl.Classifier, (X, np.ones(48)), "one class"),
        (fl.Classifier, (X, Y[:40]), "48"),
        (fl.Classifier, (X, 2 * np.eye(3)[KIND]), "0 and 1"),
        (fl.Classifier, (X, Y, [None, *PEOPLE[1:]]), "groups has no value in rows 0"),
        (fl.Classifier, (X, Y, PEOPLE, MORE[:, :1]), "unlabelled: missing channel"),
        (fl.Regressor, (X, Y), "one number"),
        (fl.Regressor, (X, np.full(48, np.inf)), "infinite"),
    ],
)
def test_bad_input_is_refused(estimator, arguments, message):
    with pytest.raises(fl.UserError, match=message):
        estimator(**OPTIONS).fit(*arguments)


def test_all_labels_train_but_for_unusable_items_which_are_listed(jobs):
    holed = X.copy()
    holed[7] = np.nan
    with pytest.warns(UserWarning, match=r"such as X\[7\]"):
        fitted = fl.Classifier(settings=BRIEF.replaced(folds=3)).fit(holed, Y, unlabelled=X[:5])
    assert fitted.left_out_[["array", "row"]].to_numpy().tolist() == [["X", 7]]
    assert (len(jobs[0].development.labelled), jobs[0].development.folded_by) == (47, "blocks of items")


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_unlabelled_items_reach_each_fit_of_a_search_over_a_pipeline(routing, jobs):
    pipeline = make_pipeline(FunctionTransformer(np.negative), fl.Classifier(**OPTIONS))
    search = GridSearchCV(pipeline, {"classifier__random_state": [5]}, cv=GroupKFold(2), scoring="roc_auc_ovr")
    given = {"unlabelled": MORE[:9]} if routing else {"classifier__groups": PEOPLE, "classifier__unlabelled": MORE[:9]}
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, Y, groups=PEOPLE, **given)
    found = [(len(set(it.development.person)), len(it.development.pool), it.settings.seed) for it in jobs]
    assert found == [(4, 33, 5), (4, 33, 5), (8, 57, 5)]
    assert search.best_score_ > 0.9


def test_an_embedder_learns_from_everything_follows_its_seed_and_remembers_whom_it_saw(embedder, tmp_path):
    features = embedder.transform(NEW)
    assert LogisticRegression().fit(embedder.transform(X), Y).score(features, Y) > 0.9
    assert len(embedder.get_feature_names_out()) == features.shape[1]
    torch.testing.assert_close(embedder.encoder_(torch.from_numpy(NEW)), torch.from_numpy(features))
    refitted = copy.deepcopy(embedder).fit(X, unlabelled=MORE)
    np.testing.assert_array_equal(refitted.transform(NEW), features)
    other = refitted.set_params(random_state=np.random.RandomState(0)).fit(X, unlabelled=MORE)
    assert not np.allclose(other.transform(NEW), features)

    embedder.save(tmp_path)
    seen = fl.load_encoder(tmp_path).seen
    assert (len(seen.patients), len(seen.recordings), seen.set_aside) == (8, 96, ())


def test_epochs_bring_their_rate_units_good_data_channels_and_events():
    epochs = epochs_of(X)
    cohort = fl.from_arrays(epochs[:4])
    assert cohort.channels() == {("Cz", "V", 48), ("EEG Iz", "V", 48)}
    assert cohort.table["label"].tolist() == ["slow", "mid", "fast", "slow"]
    assert {it.name for it in fl.from_arrays(epochs, channels=["EOG", "Cz"]).channels()} == {"EOG", "Cz"}
    pieces = [epochs[1], epochs[0]]
    pieces[1].info["bads"] = ["Iz"]
    assert fl.from_arrays(pieces).channels() == {("Cz", "V", 48)}
    assert fl.from_arrays(pieces).table["label"].tolist() == ["mid", "slow"]

    ecg = epochs_of(X[:1], ("I", "II", "V1", "STI"), ("ecg", "ecg", "ecg", "stim"), {"1": 1})
    assert {it.name for it in fl.from_arrays(ecg).channels()} == {"I", "II", "V1"}
    assert not fl.from_arrays(ecg).table["label"].any()
    for x, options in ((epochs, {"rate": 100}), (epochs, {"channels": ["Pz"]}), ([epochs, ecg], {})):
        with pytest.raises(fl.UserError, match=r"their own rate|no channel named 'Pz'|differ"):
            fl.from_arrays(x, **options)


def test_epochs_that_are_rejected_as_they_are_read_lose_their_labels_too():
    signal = 1e-5 * X[:6].transpose(1, 0, 2).reshape(2, -1)
    signal[0, 60] = 1
    raw = mne.io.RawArray(signal, mne.create_info(["Cz", "Pz"], 48, "eeg"), verbose=False)
    events = np.column_stack([48 * np.arange(4), np.zeros(4, int), [1, 2, 3, 4]])
    epochs = mne.Epochs(raw, events, tmin=0, tmax=0.9, baseline=None, reject={"eeg": 1e-3}, verbose=False)
    assert fl.from_arrays(epochs).table["label"].tolist() == ["1", "3", "4"]


def test_a_classifier_of_epochs_finds_its_channels_by_name_and_needs_them_good():
    fitted, new = fl.Classifier(**OPTIONS).fit(epochs_of(X)), epochs_of(NEW)
    assert fitted.model_.contract.describe() == "EEG, 2 channels (Cz, EEG Iz) in mV; windows of 1 s at 48 Hz"
    assert fitted.score(new) > 0.9
    reordered = new.copy().reorder_channels(["STI", "Iz", "Cz"])
    np.testing.assert_array_equal(fitted.predict_proba(reordered), fitted.predict_proba(new))
    new.info["bads"] = ["Cz"]
    with pytest.raises(fl.UserError, match="interpolate_bads"):
        fitted.predict(new)
