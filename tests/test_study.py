import numpy as np
import pandas as pd
import pytest
from helpers import cli, page_text, tones, write_edf
from sklearn import metrics as oracle

import fewlabel as fl
from fewlabel.core.books import merged
from fewlabel.data.task import Task
from fewlabel.measure.scored import Scored
from fewlabel.measure.scores import Answers
from fewlabel.measure.tidy import tidy_scores
from fewlabel.models import experiment, pretrainer
from fewlabel.models.grid import StudyBook

pytestmark = pytest.mark.usefixtures("_few_plots")

KIND = np.arange(150) % 3
RECIPE = """
[common]
pretraining = { epochs = 2, batch_size = 16 }
supervised = { epochs = 4, least_steps = 0, batch_size = 16 }

[grids.main]
method = ["simclr", "byol"]
label_fraction = [0.2, 1]
curves = true

[grids.again]
protocol = "probe"
"""


def cohort(seed=0, names=("low", "mid", "high"), people="secret", **columns):
    patients = [f"{people}{n // 3}" for n in range(150)]
    x = tones(4 + 6 * KIND, seed, samples=64)
    return fl.from_arrays(x, label=np.array(names)[KIND], patient=patients, rate=64, **columns)


def study(text, data, folder, **options):
    (folder / "mine.toml").write_text(text)
    output = fl.study(folder / "mine.toml", data, out=folder / "out", device="cpu", quiet=True, **options)
    return output, pd.read_csv(output.folder / "results.csv")


@pytest.fixture
def pretrainings(monkeypatch):
    """The source of each pretraining that took a step."""
    sources, train = [], pretrainer.train

    def counted(objective, source, schedule, **options):
        return train(
            objective, source, schedule, **options, monitors=[lambda step: step == 1 and sources.append(source)]
        )

    monkeypatch.setattr(pretrainer, "train", counted)
    return sources


def test_a_study_pretrains_each_encoder_once_and_resumes_to_the_same_table(
    tmp_path, pretrainings, monkeypatch, readable
):
    output, table = study(RECIPE, cohort(), tmp_path)
    assert len(pretrainings) == 2
    f1 = table[table["metric"].eq("macro_f1") & table["grid"].eq("main")].set_index(
        ["method", "protocol", "label_fraction"]
    )
    assert len(f1) == 16
    assert f1["labels"].unique().tolist() == [18, 96]
    assert f1["value"]["simclr", "probe", 1] > 0.9
    gains = (
        pd.DataFrame(output.results["grids"]["main"]["scores"])
        .query("metric == 'macro_f1'")
        .set_index(f1.index.names)["gain"]
    )
    assert gains["byol", "finetune", 0.2] == pytest.approx(
        f1["value"]["byol", "finetune", 0.2] - f1["value"]["byol", "scratch", 0.2]
    )
    page = page_text(output.report)
    assert all(text in page for text in ("Labels", "Epoch", "Pretraining loss", "Each class", "high"))
    assert "secret" not in page + (output.folder / "results.json").read_text()

    run, calls = experiment.Experiment.run, []

    def interrupted(self, checkpoints):
        calls.append(self.key)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return run(self, checkpoints)

    monkeypatch.setattr(experiment.Experiment, "run", interrupted)
    (tmp_path / "b").mkdir()
    with pytest.raises(KeyboardInterrupt):
        study(RECIPE, cohort(), tmp_path / "b")
    pd.testing.assert_frame_equal(study(RECIPE, cohort(), tmp_path / "b")[1], table)
    assert len(pretrainings) == 4
    assert len(calls) == 12 + 1  # the two methods share their four controls, and the second grid is a part of the first
    readable(output.report)


def test_sources_sizes_and_strengths_each_make_an_encoder_and_other_sets_are_scored_on_shared_classes(
    tmp_path, pretrainings
):
    grids = """
    [grids.sources]
    data = "a"
    protocol = "probe"
    pretrain_on = ["each", "all"]
    pretrain_fraction = [0.5, 1]
    [grids.strict]
    data = "a"
    protocol = "probe"
    strength = [1, 0.5]
    test_on = "sets"
    """
    sets = {"a": cohort(), "b": cohort(1, ("low", "mid", "other"), "stranger")}
    _, table = study(RECIPE.partition("[grids")[0] + grids, sets, tmp_path)
    assert [len(source.pool) for source in pretrainings] == [48, 96, 48, 96, 96, 192, 96]
    elsewhere = table[table["test_on"].eq("b") & table["strength"].eq(1)]
    assert set(elsewhere["class"].dropna()) == {"low", "mid"}
    assert elsewhere.set_index("metric")["value"]["accuracy"] > 0.9


def test_no_encoder_learns_from_another_sets_copy_of_a_held_out_patient(tmp_path, pretrainings):
    text = (
        RECIPE.partition("[grids")[0]
        + '[grids.a]\ndata = "a"\nprotocol = "probe"\npretrain_on = ["a", "same-ids", "copies"]'
    )
    everyone = {"split": ["train"] * 150}
    sets = {"a": cohort(split=["test"] * 75 + ["val"] * 15 + ["train"] * 60), "same-ids": cohort(1, **everyone)}
    study(text, sets | {"copies": cohort(people="alias", **everyone)}, tmp_path)
    assert len(pretrainings[0].pool) == 60
    assert [30 < len(source.pool) <= 60 for source in pretrainings[1:]] == [True, True]


def test_a_held_out_patients_unlabelled_recording_is_withheld_too(tmp_path, pretrainings):
    x, label = tones(4 + 6 * KIND, samples=64), np.where(np.arange(150) % 5, KIND.astype(str), "")
    home = fl.from_arrays(
        x, label=label, patient=np.arange(150) // 5, split=["test"] * 50 + ["val"] * 50 + ["train"] * 50
    )
    other = fl.from_arrays(x[::5], label=KIND[:30], patient=range(100, 130), split=["train"] * 29 + ["val"])
    study(
        RECIPE.partition("[grids")[0] + '[grids.a]\ndata = "a"\nprotocol = "probe"\npretrain_on = "b"',
        {"a": home, "b": other},
        tmp_path,
    )
    assert len(pretrainings[0].pool) == 9


def test_long_names_numbers_beside_classes_and_a_setting_given_twice_are_all_reported(tmp_path, readable):
    names = [f"second degree atrioventricular block type {kind}" for kind in ("I", "II", "III")]
    sets = {"classes": cohort(names=names), "numbers": cohort(1, (0.5, 1.5, 2.5), "other")}
    output, table = study('[grids.a]\nprotocol = "random"\nencoder = ["", "compact"]\ntest_on = "sets"', sets, tmp_path)
    assert table.query("metric in ('mae', 'macro_f1')")[["data", "test_on"]].to_numpy().tolist() == [
        [it, it] for it in sets
    ]
    assert all(text in page_text(output.report) for text in (*names, "Test macro F1", "Test mean absolute error"))
    readable(output.report)


def test_what_a_users_file_states_holds_for_every_kind_of_signal(tmp_path):
    (tmp_path / "mine.toml").write_text("common.crop.share = 1\nviews.ours.transforms.jitter = 0.3\n[grids.a]")
    recipe = StudyBook.read(str(tmp_path / "mine.toml"), quick=False).recipe("simclr", "ecg")
    assert (recipe.crop.seconds, recipe.views.transforms) == (None, {"jitter": (0.3,)})


@pytest.mark.parametrize("name", ["ts-tcc", "simclr-vs-mae", "ecg-ood", "adast"])
def test_each_papers_study_runs_in_its_quick_form(name, tmp_path):
    text = f'extends = "{name}"\n[quick]\nmost_items = 24\nmost_batch_size = 8'
    text += "\nsupervised_scale = 0.02\npretraining_scale = 1e-5"
    text += "\ncommon.supervised.least_steps = 2" + '\ncommon.encoder = "compact"' * (name == "ecg-ood")
    fractions = [grid for grid, it in StudyBook.read(name, quick=False).grids.items() if len(it.label_fraction) > 1]
    text += "".join(f"\ngrids.{grid}.label_fraction = 0.5" for grid in fractions)
    data = {"data": cohort(domain=np.arange(150) // 75)} | (
        {"more": cohort(1, people="other")} if name == "ecg-ood" else {}
    )
    text += "\nmost_pairs = 1" * (name == "adast") + "\ngrids.distributions.method = 'byol'" * (name == "ecg-ood")
    output, table = study(text, data, tmp_path, quick=True)
    assert table["problem"].isna().all()
    assert list(output.results["grids"]) == list(StudyBook.read(name, quick=False).grids)
    if name == "ts-tcc":
        pairs = table.query("grid == 'transfer'")[["data", "test_on"]].drop_duplicates().to_numpy().tolist()
        assert pairs == [["data 0", "data 1"], ["data 1", "data 0"]]
    if name == "ecg-ood":
        overlaps = table.query("metric == 'overlap'").set_index(["pretrain_on", "data", "test_on"])["value"]
        assert len(overlaps.index.unique()) == 4
        assert overlaps.between(0.5, 1).all()
    if name == "adast":
        counts = table.query("metric == 'macro_f1'").groupby("grid").size()
        assert counts.to_dict() == {"methods": 10, "ablations": 9, "target-weight": 6, "penalty": 5}


def test_a_grid_may_have_the_name_of_a_setting():
    below, above = {"crop": {"seed": 1}}, {"crop": {"data": "a"}}
    assert merged({"grids": below, "common": below}, {"grids": above, "common": above}) == {
        "grids": {"crop": {"seed": 1, "data": "a"}},
        "common": above,
    }


def test_the_adast_study_pairs_the_papers_three_sets_and_averages_over_the_pairs(tmp_path):
    data, sheets = {}, {}
    for number, (name, channel, rate) in enumerate(
        [("sleep-edf", "EEG Fpz-Cz", 100), ("shhs1", "EEG", 125), ("shhs2", "EEG", 128)]
    ):
        people = [f"{name}-{it}" for it in range(3)]
        for seed, person in enumerate(people, start=3 * number):
            write_edf(
                tmp_path / name / f"{person}.edf",
                30 * tones([300, 40] * 2, seed, 1, 30 * rate).ravel(),
                rate=rate,
                name=channel,
            )
        rows = [(it, it, 30 * at, 30 * at + 30, ["W", "N3"][at % 2]) for it in people for at in range(4)]
        data[name], sheets[name] = (
            tmp_path / name,
            pd.DataFrame(rows, columns=["file", "patient", "start", "end", "label"]),
        )
    text = 'extends = "adast"\nmost_seeds = 1\nsupervised_scale = 0.01\ncommon.supervised.least_steps = 3\n[grids]\n'
    text += 'methods.method = ["source-only", "adast"]\n'
    text += "ablations.skip = true\ntarget-weight.skip = true\npenalty.skip = true"
    output, table = study(text, data, tmp_path, labels=sheets)
    scores = table.query("metric == 'macro_auroc'").pivot(index=["data", "test_on"], columns="method", values="value")
    assert len(scores) == 6
    means = (
        pd.DataFrame(output.results["grids"]["methods"]["scores"]).set_index(["data", "method", "metric"]).sort_index()
    )
    mean = means.loc[("mean of pairs", "adast", "macro_auroc")].squeeze()
    assert [mean["mean"], mean["gain"]] == pytest.approx(
        [scores["adast"].mean(), (scores["adast"] - scores["source-only"]).mean()]
    )


def test_the_command_lists_the_studies_and_prints_a_cost_without_writing(ecgs, tmp_path):
    assert [line.split()[0] for line in cli("study", "--list").stdout.splitlines()] == [
        "adast",
        "ecg-ood",
        "histopathology",
        "simclr-vs-mae",
        "ts-tcc",
    ]
    (tmp_path / "mine.toml").write_text(RECIPE)
    data = "--data", f"mine={ecgs}", "--labels", ecgs / "labels.csv"
    done = cli("study", tmp_path / "mine.toml", *data, "--dry-run", "--out", tmp_path / "out")
    assert "12 experiments on 2 new encoders: about 0:0" in done.stderr, done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grids.a]\nmethods = 'simclr'", "grids.a.methods: Extra inputs"),
        ("[grids.a]\nmethod = 'cpc'", "no method in the mine recipe named 'cpc'"),
        ("[grids.a]\nviews = 'wild'", "no set of views named 'wild'"),
        ("[grids.a]\npretrain_on = 'b'", "no set to pretrain on named 'b'"),
        ("[grids.a]\nlabel_fraction = 2", "less than or equal to 1"),
        ("[grids.a]\n[methods.simclr.options]\ntemprature = 1", "no option of simclr named 'temprature'"),
        ("[grids.a]\n[methods.simclr.options]\ntemperature = 0", "temperature: Input should be greater than 0"),
        ("[grids.a]\nprotocol = 'class-aware'", "No experiment can be run. the class-aware protocol needs TS-TCC"),
        ("data.data.label_fraction = 0.2\n[grids.a]", "no option of a data set named 'label_fraction'"),
        ("title = 'nothing'", "grids: Field required"),
    ],
)
def test_a_mistake_in_a_study_is_named_before_anything_is_written(text, message, tmp_path):
    with pytest.raises(fl.UserError, match=message):
        study(text, cohort(), tmp_path)
    assert not (tmp_path / "out").exists()


def test_a_studys_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=200)
    truth = np.eye(3)[label]
    values = (truth + rng.normal(size=truth.shape)).round(1)
    answers = Answers(truth, values, np.eye(3)[values.argmax(1)])
    rows = tidy_scores(Scored(Task(kind="class", classes=tuple("abc")), tuple("abc"), answers, np.arange(200)), answers)
    ours = {row["metric"]: row["value"] for row in rows if "class" not in row}
    precision, recall, f1, _ = oracle.precision_recall_fscore_support(label, values.argmax(1), average="macro")
    expected = [precision, recall, f1, oracle.average_precision_score(truth, values)]
    assert [ours[f"macro_{name}"] for name in ("precision", "recall", "f1", "auprc")] == pytest.approx(expected)
