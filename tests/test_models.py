import json
import shutil
import time

import numpy as np
import pytest
import torch
from helpers import QUICK, heartbeats
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression, Ridge
from test_export import STORED
from torch import nn

import fewlabel as fl
from fewlabel.data.task import Task
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.scores import Answers
from fewlabel.models import linear
from fewlabel.models.assess import compare
from fewlabel.models.blend import blend_weights
from fewlabel.models.candidates import CANDIDATES
from fewlabel.models.decision import choose_thresholds, decide
from fewlabel.models.develop import develop
from fewlabel.models.model import Member, Model
from fewlabel.models.planner import Planner
from fewlabel.nets.layers import ConvBody
from fewlabel.workflows.job import Job

LABEL = np.arange(60) % 2
BEATS = QUICK.replaced(beat_scratch_steps=24, beat_pretrain_steps=12, beat_finetune_steps=24, scratch_steps=40)


def ecgs_of(label, seed=0):
    rng = np.random.default_rng(seed)
    starts, gaps = rng.uniform(0, 0.7, len(label)), rng.uniform(0.7, 1, len(label))
    return np.stack(
        [heartbeats(starts[at] + gaps[at] * np.arange(7), 0.5 - it, 400, seed + at) for at, it in enumerate(label)]
    )


def bench_for(label):
    facts = {"patient": np.arange(60), "split": ["train"] * 60, "channels": ["I", "II"], "rate": 100, "unit": "mV"}
    job = Job.of(fl.from_arrays(ecgs_of(LABEL) + 2, label=label, **facts), None, (), BEATS, "cpu", {})
    return job.bench(Planner(job.settings, 1, time.monotonic(), lambda settings: None), None)[0]


@pytest.fixture(scope="module")
def bench():
    return bench_for(LABEL)


@pytest.fixture(scope="module")
def developed(bench):
    return develop(bench, CANDIDATES.items())


@pytest.mark.parametrize("name", CANDIDATES)
def test_every_candidate_learns_saves_and_loads(name, developed, tmp_path):
    predictor = developed.fitted[name].predictor
    member = Member(candidate=name, weight=1, architecture=predictor.architecture)
    model = Model(
        developed.model.manifest.replaced(members=[member], offset=[0, 0]), [predictor], developed.model.gauge
    )
    x = torch.from_numpy(ecgs_of(LABEL[:10], seed=100) + 2)
    expected = model(x).detach()
    assert expected[LABEL[:10] == 1, 1].min() > expected[LABEL[:10] == 0, 1].max()
    model.save(tmp_path)
    assert torch.equal(fl.load_model(tmp_path)(x), expected)


def test_every_candidate_is_made_of_parts_whose_export_is_tested(developed):
    def parts(modules):
        return {type(part) for it in modules for part in it.modules() if not isinstance(part, ConvBody)}

    assert parts(it.predictor for it in developed.fitted.values()) <= parts([fl.load_model(STORED)])


def test_a_probe_leaves_the_encoder_as_it_was_and_fine_tuning_does_not(bench, developed):
    pretrained = bench.pretrained.state_dict()
    torch.testing.assert_close(developed.fitted["probe"].predictor.features.state_dict(), pretrained, atol=0, rtol=0)
    for name in ("random_probe", "finetune"):
        weights = developed.fitted[name].predictor.features.state_dict()
        assert not torch.equal(weights["body.layers.0.0.weight"], pretrained["body.layers.0.0.weight"])


@pytest.fixture(scope="module")
def meaningless():
    bench = bench_for(np.random.default_rng(0).permutation(LABEL))
    bench.planner.settings = bench.settings.replaced(held_out_folds=5)
    return bench


@pytest.mark.parametrize("name", CANDIDATES)
def test_held_out_outputs_show_no_skill_on_labels_that_mean_nothing(name, meaningless):
    bench = meaningless
    outputs = CANDIDATES[name].fit(bench, name).held_out
    assert outputs.isfinite().all()
    assert (outputs.argmax(1) == bench.development.targets.argmax(1)).float().mean() < 0.7


@pytest.mark.parametrize("kind", ["class", "multilabel", "number"])
def test_linear_heads_agree_with_scikit_learn(kind, monkeypatch):
    monkeypatch.setattr(linear, "PENALTIES", (0.1,))
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (300, 20)) @ rng.normal(size=(20, 20))
    scaled = (x - x.mean(0)) / (x.std(0, ddof=1) + 0.02 * x.std(0, ddof=1).mean()) / np.sqrt(20)
    score = 5 * scaled[:, :3] + rng.normal(size=(300, 3))
    if kind == "class":
        targets = np.eye(3)[score.argmax(1)]
        expected = LogisticRegression(C=10, tol=1e-8, max_iter=1000).fit(scaled, score.argmax(1)).predict_proba(scaled)
    elif kind == "multilabel":
        targets = score > 0
        expected = np.stack(
            [
                LogisticRegression(C=10, tol=1e-8, max_iter=1000).fit(scaled, y).predict_proba(scaled)[:, 1]
                for y in targets.T
            ],
            1,
        )
    else:
        targets = score[:, :1]
        expected = Ridge(alpha=0.05).fit(scaled, targets).predict(scaled).reshape(-1, 1)
    features = torch.tensor(x, dtype=torch.float32)
    fit = linear.LinearFit(features.clone(), torch.tensor(targets).float(), torch.arange(300) % 5, kind)
    activation = {"class": nn.Softmax(1), "multilabel": nn.Sigmoid(), "number": nn.Identity()}[kind]
    np.testing.assert_allclose(activation(fit.heads[-1](features)).detach(), expected, atol=0.01)
    # A head on some of the rows is the same, whether they are called a fold's or fewer.
    (fewer,) = fit.on_fewer(torch.arange(300)[:, None] % 5 != 2)
    torch.testing.assert_close(activation(fewer(features[2::5])), activation(fit.held_out[2::5]), atol=0.02, rtol=0)


def test_a_class_that_one_fold_holds_alone_does_not_weaken_the_head():
    torch.manual_seed(0)
    label = torch.arange(120) % 2 + 2 * (torch.arange(120) < 40)
    targets, fold = torch.eye(4)[label], torch.arange(120) // 40
    features = 4 * targets + torch.randn(120, 4) / 2
    assert linear.learnable("class", targets, fold).tolist() == (label < 2).tolist()
    head = linear.LinearFit(features.clone(), targets, fold, "class").heads[-1]
    assert (head(features).softmax(1) * targets).sum(1).mean() > 0.95


def test_the_blend_drops_noise_tempers_overconfidence_and_stays_even_on_few_patients():
    torch.manual_seed(0)
    logit, noise = 2 * torch.randn(2, 2000, 1)
    targets, outputs, base = torch.bernoulli(logit.sigmoid()), torch.stack([2 * logit, noise]), torch.zeros(1)
    assert blend_weights(outputs, base, targets, "multilabel", 2000).tolist() == pytest.approx([0.5, 0], abs=0.05)
    assert blend_weights(outputs[:, :4], base, targets[:4], "multilabel", 4).tolist() == pytest.approx(
        [0.5, 0.5], abs=0.3
    )


def test_fifty_labels_do_not_make_the_blend_pick_a_winner_among_equals():
    for seed in range(10):
        torch.manual_seed(seed)
        logit = 2 * torch.randn(50, 1)
        outputs = logit + torch.randn(6, 50, 1)
        weights = blend_weights(outputs, torch.zeros(1), torch.bernoulli(logit.sigmoid()), "multilabel", 50)
        assert weights.max() < 0.4 * weights.sum()


def test_a_candidate_that_held_out_few_rows_does_not_keep_the_others_from_using_theirs():
    torch.manual_seed(0)
    logit, noise = 2 * torch.randn(2, 2000, 1)
    outputs = torch.stack([logit, noise, logit.masked_fill(torch.arange(2000)[:, None] >= 5, torch.nan)])
    weights = blend_weights(outputs, torch.zeros(1), torch.bernoulli(logit.sigmoid()), "multilabel", 2000)
    assert (weights[1], weights.sum()) == (0, pytest.approx(1, abs=0.15))


def test_the_blend_of_numbers_follows_the_better_candidate_even_when_both_are_good():
    torch.manual_seed(0)
    targets = torch.randn(200, 1)
    outputs = targets + torch.tensor([0.02, 0.1])[:, None, None] * torch.randn(2, 200, 1)
    assert blend_weights(outputs, torch.zeros(1), targets, "number", 200)[0] > 0.9


@pytest.mark.parametrize("kind", ["multilabel", "class"])
@pytest.mark.parametrize("items", [150, 3000])
def test_thresholds_find_a_rare_class_that_never_reaches_one_half(kind, items):
    rare = (np.arange(items) % 25 == 0).astype(float)
    probability = 0.01 + 0.25 * rare + np.random.default_rng(0).uniform(0, 0.02, items)
    truth, values = np.c_[1 - rare, rare], np.c_[1 - probability, probability]
    task = Task(kind=kind, classes=("usual", "rare"))
    thresholds = choose_thresholds(task, values, truth, truth.mean(0))
    assert decide(task, values, thresholds)[:, 1].tolist() == rare.tolist()


def test_a_gain_from_pretraining_must_hold_against_every_baseline():
    truth = np.random.default_rng(0).normal(size=(50, 1))
    answers = {
        name: Answers(truth, truth + error, truth) for name, error in {"model": 2, "a": 4, "b": 3, "c": 1}.items()
    }
    for baselines, expected in ((["a", "b"], ("a", "better")), (["a", "c"], ("c", "worse"))):
        comparison = compare("mae", answers, baselines, Bootstrap(np.arange(50)))
        assert (comparison["baseline"], comparison["outcome"]) == expected


def test_a_damaged_foreign_or_newer_model_is_refused(ecg_run, tmp_path):
    folder = shutil.copytree(ecg_run / "model", tmp_path / "model")
    manifest, weights = json.loads((folder / "model.json").read_text()), load_file(folder / "model.safetensors")
    weights.popitem()
    save_file(weights, folder / "partial")
    (folder / "partial").replace(folder / "model.safetensors")
    foreign = [manifest["members"][0] | {"architecture": {"name": "os.system"}}]
    for change, message in [
        ({}, "model.safetensors is damaged"),
        ({"format": 2}, "format version 2.*Upgrade"),
        ({"members": foreign}, "no network named 'os.system'"),
        ({"thresholds": [0.5]}, "do not agree"),
    ]:
        (folder / "model.json").write_text(json.dumps(manifest | change))
        with pytest.raises(fl.UserError, match=message):
            fl.load_model(folder)
