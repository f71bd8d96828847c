"""From files to the windows that networks see, and the parts that learn from masks and from bags of tiles."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from capture import require_capturable
from helpers import CPU
from images import PINK, disc, filled, spoil_tile, texture, write_image, write_slide
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score
from torch import nn

import fewlabel as fl
from fewlabel.augment.restyle import LogDensity, Restain
from fewlabel.data.batches import BatchSource
from fewlabel.data.contract import Contract
from fewlabel.data.picture import Picture
from fewlabel.data.pool import pretraining_windows
from fewlabel.data.split import pool_cohorts
from fewlabel.data.task import Task
from fewlabel.data.tiles import Tiles
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.scores import all_scores, pixel_answers
from fewlabel.models.bags import Bagged
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrainer import Pretrainer, recipe_architecture, views_for
from fewlabel.models.recipes import Book
from fewlabel.models.segmentation import Segmenter
from fewlabel.models.weights import random_start
from fewlabel.nets.attention import COMPONENTS, AttentionHead, pooled
from fewlabel.nets.backbones import ImageBody
from fewlabel.objectives.segmentation import Segmentation, mask_loss
from fewlabel.train.loop import train
from fewlabel.train.schedule import Schedule

IMAGES = Contract(kind="image", channels=("r", "g", "b"), units=("",) * 3, rate=None, samples=48)


def decoded(*folders, **settings):
    split = pool_cohorts([fl.load(it) for it in folders], fl.Settings(**settings))
    return split.development, split.contract


def tissue(side, seed=0):
    return texture(side, side, seed, grain=side // 16) // 4 + np.array([170, 90, 140], np.uint8)


def small_recipe(method="simclr"):
    changes = {"encoder": "test_resnet", "crop": {"pixels": 32}, "pretraining": {"batch_size": 8}}
    return Book.named("fewlabel").recipe(method, "image", changes)


def test_one_tissue_scanned_at_two_scales_gives_matching_tiles(tmp_path):
    fine = tissue(1024)
    write_slide(tmp_path / "fine.svs", fine, 0.25)
    write_slide(tmp_path / "usual.ome.tif", np.array(Image.fromarray(fine).reduce(2)), 0.5)
    part, contract = decoded(tmp_path, size=64, mpp=0.7)
    first, second = part.windows(contract).sample.float().chunk(2)
    assert len(first) == 25
    assert (first - second).abs().mean() < 2 < (first - second.roll(1, 0)).abs().mean() / 4
    table = part.tiles(contract).table
    assert table.groupby("file")["side"].first().to_dict() == {"fine.svs": 179, "usual.ome.tif": 90}
    x, y, side = table.loc[7, ["x", "y", "side"]]
    assert first[7].mean((1, 2)).numpy() == pytest.approx(fine[y : y + side, x : x + side].mean((0, 1)), abs=1)


def test_slides_with_no_scale_or_no_tissue_are_listed_with_their_cause(tmp_path):
    for seed in range(5):
        write_slide(tmp_path / f"{seed}.svs", tissue(512, seed), compression="zlib")
    write_slide(tmp_path / "glass.svs", filled(512, 512))
    write_slide(tmp_path / "unscaled.svs", tissue(512, 9), None)
    write_slide(tmp_path / "coarse.svs", tissue(512, 8), 4)
    part, lost = fl.load(tmp_path).decoded(IMAGES.replaced(samples=64, mpp=0.5, coarsest=0.6))
    problems = lost.set_index("file")["problem"]
    assert len(part) == 5
    assert problems.str.partition(":")[0].to_dict() == {
        "coarse.svs": "too coarse",
        "glass.svs": "no tissue",
        "unscaled.svs": "no scale",
    }
    assert "--mpp" in problems["unscaled.svs"]


def test_a_tile_that_cannot_be_read_is_glass_and_spoils_no_other(tmp_path):
    pixels = tissue(1024)
    spoil_tile(write_slide(tmp_path / "a.svs", pixels, compression="zlib"), 10)
    part, contract = decoded(tmp_path, size=128)
    tiles = part.windows(contract).sample.movedim(1, -1).numpy()
    expected = pixels.reshape(8, 128, 8, 128, 3).swapaxes(1, 2).reshape(64, 128, 128, 3).copy()
    expected[10] = 255
    np.testing.assert_array_equal(tiles, expected)
    assert part.lost_tiles() == {"a.svs": 1}


def test_caps_hold_for_pretraining_only_and_sources_are_drawn_by_the_root_of_their_size(tmp_path):
    write_slide(tmp_path / "slides/a.svs", tissue(512))
    for seed in range(50):
        write_image(tmp_path / f"patches/{seed}.png", texture(64, 64, seed))
    part, contract = decoded(tmp_path / "slides", tmp_path / "patches", size=64)
    windows = pretraining_windows(part, contract, fl.Settings(tiles_per_slide=4, images_per_source=36))
    assert (len(part.windows(contract)), len(windows)) == (64 + 50, 4 + 36)
    of_slide = np.array([it.is_slide for it in windows.pictures])[windows.item]
    assert windows.chances[of_slide].sum() == pytest.approx(2 / (2 + 6))
    source, drawn = BatchSource(windows, windows.items, 2, CPU, 0), []
    for step in range(400):
        source.fill(step)
        drawn += source.batch.index.tolist()
    assert of_slide[drawn].mean() == pytest.approx(0.25, abs=0.05)

    backwards = replace(part, table=part.table[::-1].reset_index(drop=True), signals=part.signals[::-1])
    again = pretraining_windows(backwards, contract, fl.Settings(tiles_per_slide=4, images_per_source=36))
    assert sorted(again.sample.sum((1, 2, 3)).tolist()) == sorted(windows.sample.sum((1, 2, 3)).tolist())


def test_a_slides_share_of_the_pool_is_divided_among_the_scales(tmp_path):
    write_slide(tmp_path / "a.svs", tissue(512))
    windows = pretraining_windows(*decoded(tmp_path, size=64), fl.Settings(tiles_per_slide=30, pool_mpp=(0.5, 1, 2)))
    assert [(it.region(0, 0, 64).width, len(it.places)) for it in windows.pictures] == [(64, 10), (128, 10), (256, 10)]


@pytest.mark.parametrize("method", ["simclr", "moco", "byol", "swav"])
def test_every_joint_embedding_objective_learns_from_images_and_never_involves_the_host(method, tmp_path):
    for seed in range(64):
        write_image(tmp_path / f"{seed}.png", texture(48, 48, seed, grain=48))
    part, contract = decoded(tmp_path)
    recipe = small_recipe(method).replaced(views={"transforms": {"turn": 1, "flip": 0.5}})
    quicker = {"moco": {"momentum": 0.8, "temperature": 0.05}, "swav": {"prototypes": 4}}
    recipe = recipe.replaced(options=quicker.get(method))
    objective, source = Pretrainer(recipe, contract, part.windows(contract), CPU, 0).prepare()
    losses = train(objective, source, Schedule(steps=30, rate=3e-3))
    assert losses.unfold(0, 3, 1).mean(1)[5:].min() < 0.85 * losses[:5].max()
    objective, source = Pretrainer(small_recipe(method), contract, part.windows(contract), CPU, 0).prepare()
    objective.size_for(8, 8)
    require_capturable(objective, x=source.batch.x)


def test_pretraining_leaves_the_frozen_stages_alone_unless_they_are_random():
    recipe, picture = (
        small_recipe().replaced(frozen_stages=2),
        Picture(None, (48, 48), 1, np.zeros((2, 2), np.int32), texture(48, 48)),
    )
    random = random_start("test_resnet")
    for start in (random, random._replace(weights=ImageBody(random.backbone).state_dict())):
        objective, _ = Pretrainer(recipe, IMAGES, Tiles([picture], 48), CPU, 0, start).prepare()
        frozen = {
            name.split(".")[0] for name, it in objective.encoder.body.net.named_parameters() if not it.requires_grad
        }
        assert frozen == ({"conv1", "bn1", "layer1"} if start.weights else set())


def test_learning_from_masks_and_from_bags_never_involves_the_host():
    recipe = small_recipe()
    network = Predictor(recipe_architecture(recipe, IMAGES).replaced(masks=True), IMAGES, 3)
    assert network(torch.zeros(2, 3, 45, 70)).shape == (2, 45, 70, 3)
    views = views_for(recipe.masks.views, network.features, IMAGES, 32)
    x = torch.zeros(8, 4, 48, 48, dtype=torch.uint8)
    require_capturable(Segmentation(network.features, network.head, views, "class"), x=x)
    require_capturable(Bagged(AttentionHead(10, 3), "class"), targets=True, x=torch.zeros(8, COMPONENTS, 20))


def test_the_mask_loss_is_cross_entropy_and_soft_dice_of_the_annotated_pixels():
    torch.manual_seed(0)
    outputs, classes = torch.randn(2, 9, 7, 3, requires_grad=True), torch.randint(3, (2, 9, 7))
    classes[0, :4] = 255
    known, truth = outputs[classes < 3], classes[classes < 3]
    dices = [
        (2 * p[truth == at].sum() + 1) / (p.sum() + (truth == at).sum() + 1) for at, p in enumerate(known.softmax(1).T)
    ]
    loss = mask_loss(outputs, classes.float())
    torch.testing.assert_close(loss, nn.CrossEntropyLoss()(known, truth) + 1 - sum(dices) / 3)
    assert not torch.autograd.grad(loss, outputs)[0][0, :4].any()


def test_overlapping_windows_give_a_whole_mask_whose_scores_are_scikit_learns(tmp_path):
    """The network answers from each pixel's colour, so any seam or shift between windows would show."""
    pixels, truth = texture(150, 101), (texture(150, 101, 1)[..., 0] // 76).astype(np.uint8)
    truth[disc(150, 101, 40, 40, 20)] = 255
    write_image(tmp_path / "a.png", pixels)
    write_image(tmp_path / "masks/a.png", truth)
    cohort = fl.load(tmp_path, pd.DataFrame({"file": ["a.png"], "mask": ["masks/a.png"]}))
    part, task = cohort.decoded(IMAGES)[0], Task(kind="mask", classes=("background", "1", "2"))
    network, decide = lambda x: x.movedim(1, -1) + torch.tensor([0.2, 0.1, 0]), lambda it: it.argmax(-1, keepdim=True)
    found = Segmenter(network, decide, task, 48, CPU)(part.pictures[0])
    np.testing.assert_array_equal(found.classes, pixels.argmax(2))
    scores = all_scores(task, pixel_answers(task, found.counts), Bootstrap(np.zeros(1)))
    for name, oracle in {"dice": f1_score, "iou": jaccard_score}.items():
        expected = oracle(truth[truth < 3], found.classes[truth < 3], labels=[1, 2], average="macro")
        assert scores[name]["value"] == pytest.approx(expected)


def test_attention_pools_each_bag_by_its_own_softmax():
    torch.manual_seed(0)
    judged, bag = 50 * torch.randn(30, 4), torch.randperm(30) % 3
    expected = [judged[bag == it, -1].softmax(0) @ judged[bag == it, :-1] for it in range(3)]
    torch.testing.assert_close(pooled(judged, bag, 3), torch.stack(expected))


def test_restaining_moves_images_towards_the_other_stain_and_leaves_glass_white():
    torch.manual_seed(0)
    pink, other = (torch.from_numpy(filled(8, 8, it)).movedim(-1, 0)[None] for it in (PINK, (180, 150, 200)))
    change = (LogDensity()(other) - LogDensity()(pink))[0]
    moved = Restain(change)(pink.expand(200, -1, -1, -1))
    assert (moved.float() - other).abs().amax((1, 2, 3)).min() <= 3
    assert Restain(change)(torch.full_like(pink, 255)).eq(255).all()
