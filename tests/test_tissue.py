"""Tissue detection, tiling, pictures of slides, and what `inspect` says of images."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
from images import GLASS, PALE, PINK, PURPLE, disc, filled, texture, write_image, write_slide
from PIL import Image

import fewlabel as fl
from fewlabel.core.errors import UnusableFile
from fewlabel.data import tissue
from fewlabel.data.tissue import Tissue, all_tiles, find_tissue, tiles_on
from fewlabel.data.tissue_colour import stained
from fewlabel.readers.formats import source_of
from fewlabel.readers.source import RGB, Header
from fewlabel.report.pictures import painted, picture, thumbnail

DISC = disc(200, 240, 100, 90, 60)


def noisy(pixels):
    return (pixels + np.random.default_rng(0).normal(0, 1.5, pixels.shape)).clip(0, 255).astype(np.uint8)


def with_disc(colour=PINK, glass=GLASS):
    pixels = filled(200, 240, glass)
    pixels[DISC] = colour
    return pixels


def opened(path):
    return source_of(path), source_of(path).describe()


def tile(source, header, side):
    return tiles_on(find_tissue(source, header), header, side)


def overlap(found, expected):
    return (found & expected).sum() / (found | expected).sum()


@pytest.mark.parametrize(
    ("colour", "glass"),
    [(PINK, GLASS), (PALE, GLASS), (PALE, 255), ((150, 160, 195), GLASS), (PURPLE, (240, 236, 218))],
    ids=["eosin", "pale", "on white", "counterstain", "yellowed glass"],
)
def test_a_disc_of_tissue_is_found(colour, glass):
    assert overlap(stained(noisy(with_disc(colour, glass)), 16), DISC) > 0.97


def test_tissue_is_found_in_a_grey_slide():
    assert overlap(stained(with_disc(150), 16), DISC) > 0.97


@pytest.mark.parametrize(
    "ink", [(15, 15, 20), (50, 50, 55), (20, 30, 130), (60, 130, 210), (30, 140, 90), (220, 20, 25)]
)
def test_pale_tissue_is_kept_beside_dark_tissue_and_pen_is_not(ink):
    pixels, expected = with_disc(PALE), DISC.copy()
    pixels[:, 152:175] = ink
    pixels[:, 190:], expected[:, 190:] = PURPLE, True
    found = stained(noisy(pixels), 16)
    assert overlap(found, expected) > 0.97
    assert not found[:, 152:175].any()


def test_enclosed_fat_is_kept_but_not_a_wide_hole_or_a_speck():
    pixels, hole = with_disc(), disc(200, 240, 100, 90, 40)
    pixels[hole], pixels[20:25, 200:205] = GLASS, PURPLE
    assert stained(pixels, 16)[hole].mean() < 0.03
    assert not stained(pixels, 16)[20:25, 200:205].any()
    pixels[hole] = (242, 236, 240)
    assert stained(pixels, 16)[hole].all()


@pytest.mark.parametrize(
    ("colours", "tiles"),
    [([GLASS], 0), ([255], 0), ([(243, 238, 230)], 0), ([0], 0), ([PALE], 12), ([PINK, PURPLE], 12)],
)
def test_a_blank_slide_gives_no_tile_and_a_full_one_all(tmp_path, colours, tiles):
    pixels = filled(205, 250, colours[0])
    pixels[100:] = colours[-1]
    source, header = opened(write_slide(tmp_path / "a.tif", noisy(pixels), mpp=2))
    tiling = tile(source, header, 62)
    grid = [[x, y] for y in (0, 62, 124) for x in (0, 62, 124, 186)]
    assert (tiling.places.tolist(), sum(tiling.rejected.values())) == (grid[:tiles], 12 - tiles)
    assert all_tiles(header, 62).places.tolist() == grid


def test_tiles_are_kept_by_their_share_of_the_mask_at_full_resolution():
    pixels = with_disc()
    pixels[:, 200:] = (20, 30, 130)
    tiling = tiles_on(Tissue(pixels, DISC, 4), Header(RGB, 0, width=960, height=800), 70)
    shares = np.kron(DISC, np.ones((4, 4)))[:770, :910].reshape(11, 70, 13, 70).mean(axis=(1, 3))
    assert tiling.places.tolist() == (70 * np.argwhere(shares >= 0.5)[:, ::-1]).tolist()
    sparse = ((shares > 0) & (shares < 0.5)).sum()
    assert tiling.rejected == {"glass": (shares == 0).sum() - 22, "too little tissue": sparse, "pen or dirt": 22}


def test_one_tissue_at_two_scales_gives_the_same_tiles(tmp_path):
    coarse = tile(*opened(write_slide(tmp_path / "a.svs", with_disc(), mpp=8)), 28)
    fine = tile(*opened(write_slide(tmp_path / "b.tif", with_disc().repeat(2, 0).repeat(2, 1), 4, [1])), 56)
    assert len(coarse.places) > 10
    assert fine.places.tolist() == (2 * coarse.places).tolist()


def test_the_thumbnail_of_a_vast_slide_is_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(tissue, "MOST_THUMBNAIL_PIXELS", 3000)
    assert find_tissue(*opened(write_slide(tmp_path / "a.tif", with_disc(), mpp=8))).mask.shape == (50, 60)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA"])
def test_a_users_mask_replaces_detection(tmp_path, mode):
    source, header = opened(write_slide(tmp_path / "a.ome.tif", with_disc(), mpp=4))
    mask = np.zeros((10, 12), np.uint8)
    mask[:2, 8:] = 255 if mode == "1" else 1
    write_image(tmp_path / "a.tissue.png", Image.fromarray(mask).convert(mode))
    assert tile(source, header, 40).places.tolist() == [[160, 0], [200, 0]]


def test_a_mask_of_another_shape_is_refused(tmp_path):
    write_image(tmp_path / "a.tissue.png", np.ones((120, 100), bool))
    with pytest.raises(UnusableFile, match=r"a.tissue.png is 100 x 120"):
        tile(*opened(write_slide(tmp_path / "a.tif", with_disc())), 40)


def test_tiles_are_painted_where_they_lie(tmp_path):
    pixels, step = thumbnail(*opened(write_slide(tmp_path / "a.tif", filled(200, 240, 100))), 60)
    expected = filled(50, 60, 100)
    expected[5:15, 30:40], expected[40:, :10] = (255, 0, 0), (80, 80, 120)
    colours = np.array([[255, 0, 0, 255], [0, 0, 200, 51]], np.uint8)
    assert (painted(pixels, step, np.array([[120, 20], [0, 160]]), 40, colours) == expected).all()
    shown = Image.open(io.BytesIO(base64.b64decode(picture(expected, 30).removeprefix("data:image/jpeg;base64,"))))
    assert shown.size == (30, 25)


def test_inspect_lists_each_images_problem_and_draws_the_slides(tmp_path, readable):
    data, out = tmp_path / "data", tmp_path / "x.csv"
    speck = filled(600, 600)
    speck[:28, :56] = PINK
    for name, pixels, mpp in [("<b>.tif", with_disc(), 4), ("blank.tif", filled(99, 99), 4), ("speck.tif", speck, 4)]:
        write_slide(data / name, pixels, mpp)
    write_slide(data / "unscaled.svs", with_disc(), None, power=20)
    cut = [write_image(data / name, texture(64, 64)) for name in ("cut.jpg", "cut2.png", "cut3.tif")]
    for path in [*cut, write_slide(data / "cut4.svs", with_disc(), 4)]:
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    for _ in range(2):
        summary = fl.inspect(data, out=out, size=28, quiet=True).summary
    files = pd.read_csv(out, index_col="file")
    causes = files["problem"].fillna("").str.partition(":")[0].tolist()
    assert causes == ["", "no tissue", *["unreadable"] * 4, "nearly empty", "no scale"]
    assert files.loc["unscaled.svs", "problem"].endswith("Give --mpp, or an mpp column in the sheet")
    assert files.loc["speck.tif", ["width", "levels", "mpp", "tiles"]].tolist() == [600, 2, 4, 2]
    assert files.loc["<b>.tif", "tissue"] == pytest.approx(DISC.mean(), abs=0.03)
    assert "Nearly empty blank.tif, speck.tif" in summary
    page = (tmp_path / "x.tissue.html").read_text()
    assert (page.count("<img"), "<b>" in page, "&lt;b&gt;.tif" in page) == (3, False, True)
    stated = fl.inspect(data / "unscaled.svs", mpp=4, size=28, quiet=True).files.iloc[0]
    assert (stated["problem"], stated["tiles"]) == ("", files.loc["<b>.tif", "tiles"])
    readable(tmp_path / "x.tissue.html")


def test_inspect_keeps_a_page_that_is_not_its_own(tmp_path):
    (tmp_path / "x.tissue.html").write_text("mine")
    with pytest.raises(fl.UserError, match=r"x.tissue.html exists"):
        fl.inspect(write_slide(tmp_path / "a.tif", with_disc()), out=tmp_path / "x.csv", quiet=True)
    assert (tmp_path / "x.tissue.html").read_text() == "mine"
