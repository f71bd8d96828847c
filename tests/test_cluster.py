"""`cluster`: k-means, the elbow, representative samples, and the command on signals and slides."""

import json
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import page_text, tone_cohort, tones
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import fewlabel as fl
from fewlabel.cli.main import main
from fewlabel.measure import kmeans
from fewlabel.measure.clusters import Clusters
from fewlabel.measure.labelling import Labelling
from fewlabel.measure.retrieval import unit_length
from fewlabel.report import cluster_examples
from fewlabel.workflows.spool import spooled

QUIET = {"device": "cpu", "quiet": True}


def blobs(group, seed=0, width=24, spread=0.05):
    noise = np.random.default_rng(seed).normal(0, spread, (len(group), width))
    return unit_length(np.eye(width)[group] + noise).astype(np.float16)


def alike(kinds, seed=0):
    """Signals so close to one of three that any encoder groups them, however little it was trained."""
    return tones([3, 10, 25])[kinds] + np.random.default_rng(seed).normal(0, 0.01, (len(kinds), 2, 128))


@pytest.fixture(scope="module")
def encoder(tone_run):
    return fl.load_encoder(tone_run.folder)


@pytest.mark.parametrize("count", [2, 7, 13])
def test_the_elbow_finds_the_number_of_well_separated_blobs(count):
    found = kmeans.elbow(blobs(np.arange(260) % count), np.arange(260), seed=0)
    assert (found.chosen, found.clear) == (count, True)


@pytest.mark.parametrize("width", [3, 40])
def test_one_cloud_has_no_clear_bend(width):
    cloud = unit_length(np.random.default_rng(0).normal(3, 1, (300, width)))
    assert not kmeans.elbow(cloud, np.arange(300), seed=0).clear


def test_centres_are_as_good_as_full_k_means_and_chunks_assign_as_brute_force(monkeypatch):
    vectors = blobs(np.arange(3000) % 5, spread=0.2)
    centres = kmeans.fit_centres(vectors, np.arange(3000), 12, seed=0)
    monkeypatch.setattr(kmeans, "VALUES_AT_ONCE", 24 * 700)
    found, distances = kmeans.assign(vectors, centres), cdist(vectors, centres)
    np.testing.assert_allclose(distances[np.arange(3000), found.cluster], distances.min(1), atol=1e-6)
    np.testing.assert_allclose(found.distance, distances.min(1), atol=1e-6)
    assert found.inertia < 1.03 * KMeans(12, random_state=0).fit(vectors.astype(float)).inertia_ / 3000


def test_rows_that_are_not_fitted_move_no_centre():
    vectors, fitted = blobs(np.arange(200) % 4), np.arange(0, 200, 3)
    others = np.where(np.arange(200)[:, None] % 3 == 0, vectors, blobs(np.full(200, 9)))
    first, second = (Clusters.of(it, fitted, None, seed=0) for it in (vectors, others))
    assert first.elbow == second.elbow
    np.testing.assert_array_equal(first.found.distance[fitted], second.found.distance[fitted])


def test_sampling_gives_exactly_so_many_and_reaches_a_rare_class_more_often_than_chance():
    group, rows, reached = np.where(np.arange(1000) < 10, 4, np.arange(1000) % 4), np.arange(1000), 0
    for seed in range(5):
        found = Clusters.of(blobs(group, seed), rows, 10, seed)
        picked = found.representatives(rows, 13)
        assert len(picked) == len(set(picked)) == 13
        reached += 4 in group[picked]
    assert reached == 5  # random picks do so 12% of the time
    cluster, distance = found.found
    assert cluster[picked].tolist() == [*range(10), 0, 1, 2]
    assert (np.diff(np.bincount(cluster)) <= 0).all()
    assert distance[picked[:10]].tolist() == [distance[cluster == number].min() for number in range(10)]
    assert sorted(found.representatives(rows, 1000)) == rows.tolist()


def test_equal_items_leave_no_empty_cluster():
    found = Clusters.of(np.eye(3, dtype=np.float16)[np.arange(30) % 3], np.arange(30), 6, seed=0)
    assert found.count == 3
    assert np.bincount(found.found.cluster).tolist() == [10, 10, 10]


@pytest.mark.parametrize("labels", [["a", "b", "A.", "", "cc", "CC", "b"], [str(it / 7) for it in range(40)]])
def test_agreement_with_labels_is_that_of_counting_pairs(labels):
    rng = np.random.default_rng(0)
    text, cluster = pd.Series(rng.choice(labels, 60)), rng.integers(0, 3, 60)
    found = Clusters(kmeans.Assignment(cluster, np.zeros(60, np.float32)), np.arange(60), 3, None)
    figures = found.figures(np.arange(60), Labelling.of(text))["labels"]
    cluster, text = cluster[text != ""], text[text != ""].replace("CC", "cc").to_numpy()
    numbers = figures["kind"] == "number"
    pairs = np.subtract.outer(*[text.astype(float)] * 2) ** 2 if numbers else text[:, None] == text
    other = ~np.eye(len(text), dtype=bool)
    for name, among in (("within", other & (cluster[:, None] == cluster)), ("chance", other)):
        assert figures[name] == pytest.approx(((pairs * among).sum(1) / among.sum(1)).mean() ** (0.5 if numbers else 1))


def test_clusters_that_follow_patients_are_counted_unless_one_has_nearly_everything():
    found = Clusters(kmeans.Assignment(np.repeat([0, 1], [6, 4]), np.zeros(10, np.float32)), np.arange(10), 2, None)
    figures = found.figures(np.array([0, 0, 0, 0, 0, 1, 1, 1, 2, 3]), None)
    assert [(it["patients"], it["top_patient_share"]) for it in figures["clusters"]] == [(2, 0.8333), (3, 0.5)]
    assert figures["in_dominated_clusters"] == 0.6
    assert found.figures(np.arange(10) // 9, None)["in_dominated_clusters"] is None


def test_a_stopped_run_embeds_only_what_it_lacks(tmp_path):
    vectors, asked = np.random.default_rng(0).normal(size=(9, 4)), []
    spooled(tmp_path / "f", 5, 4, lambda _: [vectors[:5]])
    with (tmp_path / "f").open("ab") as file:
        file.write(b"cut")
    stored = spooled(tmp_path / "f", 9, 4, lambda first: asked.append(first) or [vectors[first:]])
    assert asked == [5]
    np.testing.assert_allclose(stored, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), atol=1e-3)


def test_the_command_clusters_files_and_keeps_test_patients_and_names_out(tone_run, tmp_path, monkeypatch, capsys):
    data, out, kinds = tmp_path / "data", tmp_path / "out", np.arange(45) % 3
    data.mkdir()
    names = [f"secret{item:02}.csv" for item in range(45)]
    for name, x in zip(names, alike(kinds), strict=True):
        pd.DataFrame(x.T, columns=["a", "b"]).to_csv(data / name, index=False)
    shutil.copy(data / names[0], data / names[44])  # a test recording, under a training patient's name
    pd.DataFrame({"a": [1.0] * 4, "b": 2.0}).to_csv(data / "short.csv", index=False)
    sheet = pd.DataFrame({"file": names, "label": np.array(["low", "mid", "<b>high"])[kinds]})
    sheet = sheet.assign(
        patient=[f"person{item // 3}" for item in range(45)], split=["test", "", "", "val"] + [""] * 41
    )
    sheet.to_csv(tmp_path / "labels.csv", index=False)
    line = (
        f"fewlabel cluster {tone_run.folder} {data} --labels {tmp_path}/labels.csv --out {out} --rate 64 --device cpu"
    )

    def run(more):
        monkeypatch.setattr(sys, "argv", f"{line} {more}".split())
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    assert run("--clusters 3 --count 38")[0] == 0
    table, picked = pd.read_csv(out / "clusters.csv"), pd.read_csv(out / "representatives.csv")
    assert table["file"].tolist() == [*names, "short.csv"]
    assert table["cluster"].isna().tolist() == table["problem"].notna().tolist() == [False] * 45 + [True]
    assert adjusted_rand_score(kinds[:44], table["cluster"][:44]) == 1
    assert sorted(picked["file"]) == names[6:44]
    assert fl.load(data, out / "representatives.csv", rate=64).table["label"].ne("").sum() == 38

    results = json.loads((out / "results.json").read_text())
    assert (results["data"]["fitted"], results["labels"]["items"], results["labels"]["within"]) == (38, 38, 1)
    assert results["in_dominated_clusters"] == 0
    assert {name for row in results["clusters"] for name in row["labels"]} == set(sheet["label"])
    shared = page_text(out / "report.html") + (out / "results.json").read_text()
    assert not any(word in shared for word in ("secret", "person1", "short.csv"))
    assert "secret" in (out / "examples.html").read_text()
    assert "<b>" not in (out / "examples.html").read_text() + (out / "report.html").read_text()

    (out / "representatives.csv").write_text("filled in")
    assert run("--clusters 3 --count 38")[0] == 0
    for more, cause in (("--clusters 4", "another run"), ("--count 39", "only 38"), (f"--out {data}", "other files")):
        code, text = run(more)
        assert code == 2
        assert cause in text
    assert (out / "representatives.csv").read_text() == "filled in"


def test_what_the_model_set_aside_is_assigned_but_never_sampled(tone_run, encoder, tmp_path):
    tested = pd.read_csv(tone_run.folder / "split.csv").query("split == 'test'")["row"]
    cohort = tone_cohort(0, count=120, labelled=False)
    found = fl.cluster(encoder, cohort, out=tmp_path / "all", clusters=3, count=120 - len(tested), **QUIET)
    assert set(pd.read_csv(found.representatives)["row"]) == set(range(120)) - set(tested)
    assert pd.read_csv(found.assignments)["cluster"].notna().sum() == 120
    with pytest.raises(fl.UserError, match="set aside"):
        fl.cluster(encoder, replace(cohort, table=cohort.table.iloc[tested]), out=tmp_path / "test", **QUIET)
    assert not (tmp_path / "test").exists()


def test_a_long_recording_goes_by_window_and_spans_only_lend_their_labels(encoder, tmp_path, monkeypatch, readable):
    monkeypatch.setattr(cluster_examples, "MOST_PICTURES", 2)
    kinds = np.repeat([0, 2, 1], [8, 6, 4])
    pd.DataFrame(np.hstack(alike(kinds)).T, columns=["a", "b"]).to_csv(tmp_path / "night.csv", index=False)
    sheet = pd.DataFrame({"file": "night.csv", "start": [0, 16], "end": [6.5, 28], "label": ["slow", "fast"]})
    found = fl.cluster(encoder, tmp_path / "night.csv", sheet, out=tmp_path / "out", count=3, rate=64, **QUIET)
    table = pd.read_csv(found.assignments, keep_default_na=False)
    assert table["start"].tolist() == list(range(0, 36, 2))
    assert table["cluster"].tolist() == [1] * 8 + [2] * 6 + [3] * 4
    assert table["label"].tolist() == ["slow"] * 3 + [""] * 5 + ["fast"] * 6 + [""] * 4
    assert [row["labels"] for row in found.results["clusters"]] == [None] * 3  # they are one person's
    page = found.examples.read_text()
    assert (page.count("<figure><img"), re.findall("<li.*?>(.*?)<", page)) == (
        2,
        ["Cluster 1", "Cluster 2", "Cluster 3", "fast", "slow"],
    )
    readable(found.report, found.examples)


def test_slides_are_clustered_mapped_searched_and_embedded_by_tile(tmp_path, readable):
    tifffile = pytest.importorskip("tifffile")
    pytest.importorskip("timm")
    data, stains = tmp_path / "slides", np.array([(235, 140, 190), (70, 30, 140)])
    (data / "ward").mkdir(parents=True)
    for seed, name in enumerate(["a.tif", "ward/a.tif"]):
        pixels = np.full((512, 768, 3), 250.0)
        pixels[128:384, 128:640] = stains[np.arange(512) // 256] + np.random.default_rng(seed).normal(
            0, 3, (256, 512, 3)
        )
        scale = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER"}
        with tifffile.TiffWriter(data / name) as file:
            for step in (1, 4):
                file.write(pixels[::step, ::step].astype(np.uint8), tile=(128, 128), subfiletype=int(step > 1), **scale)
    settings = fl.Settings(pretrain_steps=2, pretrain_batch_size=8)
    options = {"encoder": "test_resnet", "weights": "random", "size": 32, "mpp": 2, "settings": settings}
    model = fl.load_encoder(fl.pretrain(data, out=tmp_path / "encoder", **options, **QUIET).folder)

    found = fl.cluster(model, data, out=tmp_path / "out", clusters=2, count=4, **QUIET)
    table = pd.read_csv(found.assignments)
    assert table.groupby("file").size().to_dict() == {"a.tif": 32, "ward/a.tif": 32}
    assert adjusted_rand_score(table["x"] < 384, table["cluster"]) == 1
    tiles = json.loads((found.folder / "maps/ward/a.tif.geojson").read_text())["features"]
    assert [(it["geometry"]["coordinates"][0][2], it["properties"]["classification"]["name"]) for it in tiles] == [
        ([it.x + 64, it.y + 64], f"Cluster {it.cluster}") for it in table[32:].itertuples()
    ]
    drawn = np.asarray(Image.open(found.folder / "maps/ward/a.tif.png"), float)
    colour = np.array(tiles[0]["properties"]["classification"]["color"])
    assert (drawn[:100] == 250).all()
    np.testing.assert_allclose(drawn[130:190, 130:190].mean((0, 1)), 0.59 * colour + 0.41 * stains[0], atol=3)
    for it in pd.read_csv(found.representatives).itertuples():
        patch = np.asarray(Image.open(found.folder / "representatives" / it.image))
        np.testing.assert_allclose(patch.mean((0, 1)), stains[int(it.x >= 384)], atol=5)

    near = fl.similar(model, data, like=data / "a.tif", at=(500, 200), count=16, **QUIET)
    assert set(near["file"]) == {"ward/a.tif"}
    assert near["x"].min() == 384
    with pytest.raises(fl.UserError, match="no tissue tile at 5,5"):
        fl.similar(model, data, like=data / "a.tif", at="5,5", **QUIET)

    whole, tiled = fl.embed(model, data, **QUIET), fl.embed(model, data, timeline=True, out=tmp_path / "e.npz", **QUIET)
    np.testing.assert_allclose(whole.vectors, tiled.vectors.reshape(2, 32, -1).mean(1), rtol=1e-4, atol=1e-5)
    assert np.load(tmp_path / "e.npz")["x"].tolist() == table["x"].tolist()
    readable(found.examples)
