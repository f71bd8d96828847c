"""What a cohort of images means as people really save it: masks' conventions, copies, scales and slides' labels."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from images import PINK, disc, filled, texture, write_image, write_slide
from PIL import Image

import fewlabel as fl
from fewlabel.core.geojson import write_regions
from fewlabel.core.maps import picture_paths, replacing
from fewlabel.data.label_map import LabelMap
from fewlabel.data.scaling import step_for
from fewlabel.data.task import Task
from fewlabel.data.tiles import true_classes
from fewlabel.models.bags import MOST_TAUGHT_TILES, _telling
from fewlabel.readers.marks import UNMARKED, read_marks
from fewlabel.readers.source import RGB, Header, Region
from fewlabel.workflows.job import Job
from fewlabel.workflows.job_summary import describe

SPOT = disc(64, 64, 30, 30, 12)


def job_for(folder, sheet, unlabelled=(), **options):
    return Job.of(folder, pd.DataFrame(sheet), unlabelled, None, "cpu", {"weights": "random"} | options)


def shape(low, high, **properties):
    ring = [[low, low], [high, low], [high, high], [low, high]]
    return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}


def marked_job(folder, masks, **options):
    """Each of `masks` is pixels, shapes, or a cell's text. The last patient is the test part."""
    rows = []
    for seed, mask in enumerate(masks):
        write_image(folder / f"{seed}.png", texture(64, 64, seed))
        if isinstance(mask, list):
            (folder / f"{seed}.geojson").write_text(json.dumps(mask))
        elif not isinstance(mask, str):
            write_image(folder / f"masks/{seed}.png", mask.astype(np.uint8))
        cell = mask if isinstance(mask, str) else f"{seed}.geojson" if isinstance(mask, list) else f"masks/{seed}.png"
        rows.append({"file": f"{seed}.png", "patient": seed, "mask": cell, "split": "train"})
    rows[-1]["split"] = "test"
    return job_for(folder, rows, **options)


def truth_of(job, item=0):
    return true_classes(job.split.development.pictures[item], job.development.task, 0, 0, 64, 64)


@pytest.mark.parametrize("stray", [{}, {"name": "Mrs Smith recut"}, {"classification": "Region*"}])
def test_a_stray_shape_is_no_class_and_leaves_the_background_scored(tmp_path, stray):
    tumour = shape(10, 20, classification={"name": "Tumor"})
    first = [tumour, shape(0, 40, **stray), shape(50, 60, classification="Ignore*")]
    job = marked_job(tmp_path, [first, [tumour], [shape(5, 9, name="tumor")], [], "None", [tumour]])
    assert job.development.task.classes == ("background", "Tumor")
    assert truth_of(job).diagonal()[[15, 30, 45, 55]].tolist() == [1, 0, 0, UNMARKED]
    assert (truth_of(job, 2).sum(), truth_of(job, 4).sum()) == (16, 0)
    assert len(job.development.labelled) == 5


def test_several_drawn_classes_need_a_word_on_what_lies_outside_them(tmp_path):
    both = [shape(0, 10, classification="Stroma"), shape(20, 30, classification="Tumor")]
    with pytest.raises(fl.UserError, match="--undrawn background"):
        describe(marked_job(tmp_path, [both] * 6))
    for undrawn, expected in {"background": [1, 0, 2], "unknown": [0, UNMARKED, 1]}.items():
        job = marked_job(tmp_path, [both] * 4 + [[], both], undrawn=undrawn)
        assert truth_of(job).diagonal()[[5, 15, 25]].tolist() == expected
        assert len(job.development.labelled) == 4 + (undrawn == "background")
    assert marked_job(tmp_path, [both] * 4 + ["none", both]).development.task.has_background


def test_white_is_the_background_of_colours_where_there_is_no_black(tmp_path):
    job = marked_job(tmp_path, [np.where(SPOT[..., None], (255, 0, 0), 255)] * 6)
    assert job.development.task.has_background
    np.testing.assert_array_equal(truth_of(job), SPOT)
    assert "all but #ffffff are scored" in describe(job)


def test_numbered_objects_are_one_class_but_one_such_mask_changes_no_other(tmp_path):
    numbers = np.kron(np.arange(16).reshape(4, 4), np.ones((16, 16), int))
    few_colours = np.where(SPOT[..., None], (200, 15, 0), 0)
    job = marked_job(tmp_path, [few_colours, numbers, numbers, SPOT * 7, numbers])
    assert job.development.task.classes == ("0", "object")
    np.testing.assert_array_equal(truth_of(job), SPOT)
    job = marked_job(tmp_path, [SPOT + SPOT.T * (np.arange(64) > 30)] * 2 + [SPOT * 2] * 9 + [numbers])
    assert job.development.task.classes == ("0", "1", "2")
    assert "numbered objects" in job.split.left_out["problem"].item()


def test_masks_of_other_classes_are_named_or_refused():
    task = Task(kind="mask", classes=("background", "Stroma", "Tumor"))
    assert LabelMap.of(task, ["undrawn;Stroma;Tumour"], {}).facts()["only_sheet"] == ["Tumour"]
    with pytest.raises(fl.UserError, match=r"#ff0000.*match none"):
        LabelMap.of(task, ["0;#ff0000"], {}).require_some("The labels")


def test_a_small_lesion_is_not_lost_among_a_slides_tiles(tmp_path):
    for seed in range(5):
        write_slide(tmp_path / f"{seed}.svs", filled(1024, 1024, np.add(PINK, seed)), compression="zlib")
        (tmp_path / f"{seed}.geojson").write_text(json.dumps([shape(520, 530)]))
    sheet = [{"file": f"{it}.svs", "patient": it, "mask": f"{it}.geojson", "split": "train"} for it in range(5)]
    data = job_for(tmp_path, sheet, size=32).development
    assert (len(data.windows), len(data.masked)) == (5 * 1024, 5 + 500)
    assert data.masked.sample[:, 3].sum() == 5 * 100


def test_geojson_counts_from_the_scanned_area_as_qupath_does(tmp_path):
    write_regions(tmp_path / "a.geojson", SPOT.astype(int), ["", "a"], step=1, skip=[0], origin=(15, 10))
    assert read_marks(tmp_path / "a.geojson").bounds[:2] == (3, 8)
    read = read_marks(tmp_path / "a.geojson", (15, 10)).indexes(Region(0, 0, 64, 64), 64, 64, (64, 64))
    np.testing.assert_array_equal(read == 0, SPOT)


def test_copies_of_a_test_image_are_never_trained_on(tmp_path):
    for seed in range(8):
        write_image(tmp_path / f"data/P{seed}_a.png", texture(128, 128, seed))
    tested = Image.open(tmp_path / "data/P0_a.png")
    write_image(tmp_path / "data/P8_a.jpg", tested.rotate(90), quality=90)
    copies = {"a.jpg": tested, "b.png": tested.resize((200, 200)), "c.png": tested.transpose(Image.Transpose.TRANSPOSE)}
    for name, image in (copies | {"P0_b.png": texture(128, 128, 20), "new.png": texture(128, 128, 21)}).items():
        write_image(tmp_path / "more" / name, image)
    sheet = {"file": [f"P{it}_a" for it in range(9)], "label": list("ababababa"), "split": ["test"] + ["train"] * 8}
    split = job_for(tmp_path / "data", sheet, [tmp_path / "more"], patient_from=r"(P\d+)_").split
    assert set(split.left_out["file"]) == {"P8_a", "P0_b.png", *copies}
    assert len(split.development) == 8


def test_a_slide_is_known_again_with_another_label_image(tmp_path):
    for seed, name in [*((it, f"data/{it}") for it in range(6)), (0, "more/copy"), (9, "more/new")]:
        pixels = texture(256, 256, seed) // 4 + np.array([170, 90, 140], np.uint8)
        write_slide(tmp_path / f"{name}.svs", pixels, label=texture(32, 32, len(name)))
    sheet = {"file": range(6), "patient": range(6), "label": list("ababab"), "split": ["test"] + ["train"] * 5}
    assert job_for(tmp_path / "data", sheet, [tmp_path / "more"]).split.left_out["file"].tolist() == ["copy.svs"]


def test_one_padding_tile_links_no_patients_and_one_large_tiff_is_no_slide(tmp_path):
    for patient in range(10):
        write_image(tmp_path / f"{patient}/edge.png", filled(64, 64) * (np.arange(64) < 32)[:, None].astype(np.uint8))
        pixels = texture(*[1030 if patient == 0 else 64] * 2, patient)
        write_image(tmp_path / f"{patient}/a.tif", pixels, dpi=(50800, 50800))
    files = [f"{patient}/{name}" for patient in range(10) for name in ("edge.png", "a.tif")]
    job = job_for(tmp_path, {"file": files, "label": list("ab" * 10)}, patient_from="folder", folds=1)
    assert (len(job.split.test), len(job.split.development)) == (4, 16)
    assert not any(it.is_slide for part in (job.split.test, job.split.development) for it in part.pictures)


def test_a_patch_with_no_scale_is_only_taken_at_the_models_own_size():
    assert step_for(Header(RGB, 0, width=512, height=512), 512, 0.25, 0.3, None) == 1
    with pytest.raises(Exception, match=r"no scale.*--mpp"):
        step_for(Header(RGB, 0, width=1000, height=1000), 512, 0.25, 0.3, None)


def test_a_slide_that_has_gone_is_an_error_and_not_glass(tmp_path):
    for seed in range(4):
        write_slide(tmp_path / f"{seed}.svs", filled(256, 256, np.add(PINK, seed)))
    data = job_for(
        tmp_path, {"file": range(4), "patient": range(4), "label": list("abab"), "split": "train"}
    ).development
    (tmp_path / "2.svs").unlink()
    with pytest.raises(FileNotFoundError):
        data.windows.keep_on("cpu")


@pytest.mark.parametrize(("labels", "pooling"), [("aa" * 6 + "b", "slide"), ("aabb" * 4 + "b", "patient")])
def test_a_label_is_the_patients_only_if_their_slides_agree_too_well_for_chance(tmp_path, labels, pooling):
    for seed in range(len(labels)):
        write_slide(tmp_path / f"{seed}.svs", filled(256, 256, np.add(PINK, seed)))
    files = np.arange(len(labels))
    sheet = {"file": files, "patient": files // 2, "label": list(labels), "split": "train"}
    assert job_for(tmp_path, sheet).development.pooling == pooling


def test_a_large_bag_keeps_its_few_unusual_tiles():
    tiles = np.random.default_rng(0).normal(size=(20_000, 16))
    tiles[[7, 12_345], 0] = 9
    kept = _telling(tiles)
    assert (len(np.unique(kept, axis=0)), (kept[:, 0] == 9).sum()) == (MOST_TAUGHT_TILES, 2)


def test_a_corrected_map_is_never_overwritten(tmp_path):
    def write():
        with replacing(tmp_path / "maps"):
            (path,) = picture_paths(tmp_path / "maps", ["a.svs"])
            path.write_text("predicted")
        return path

    path = write() and write()
    os.utime(path, (path.stat().st_mtime + 60,) * 2)
    with pytest.raises(fl.UserError, match=r"a\.png was changed"):
        write()
