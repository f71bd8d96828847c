"""Patients' own images for the private pages: with their evidence, their masks or their heat maps."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.core.geojson import colour_of
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.picture import Picture
from fewlabel.data.tiles import Tiles, with_objects
from fewlabel.models.evidence import Evidence
from fewlabel.models.model import Model
from fewlabel.readers.marks import UNMARKED
from fewlabel.report.exhibits import Exhibit
from fewlabel.report.heat import heat_map
from fewlabel.report.pictures import picture

PATCH_PX, TILES_ACROSS = 384, 3
MOST_FADED, TINT = 0.85, 0.6


def patch(image: Tensor) -> str:
    """An address for `image` (3, h, w), in levels from 0 to 255."""
    return picture(image.movedim(0, -1).clamp(0, 255).to("cpu", torch.uint8).numpy(), PATCH_PX)


def some_tiles(item: Part, contract: Contract, count: int) -> dict[str, str]:
    return {f"Tile {at}": patch(it) for at, it in enumerate(item.thinned(count).windows(contract).sample, 1)}


def spotlit(found: Evidence) -> dict[str, str]:
    """An image, and the same with all that the answer did not rest on faded."""
    light = functional.interpolate(found.places[None, None], found.x.shape[1:], mode="bilinear")[0]
    return {"Image": patch(found.x), "Evidence": patch(found.x.lerp(torch.tensor(255.0), MOST_FADED * (1 - light)))}


def answered(caption: str, item: Part, model: Model, device: torch.device) -> Exhibit:
    """One test item with its true and its predicted mask, or a slide with its heat map."""
    (own,) = item.pictures
    if model.task.kind == "mask":
        return _masks(caption, own, model, device)
    if not own.is_slide:
        return Exhibit(caption, some_tiles(item, model.contract, TILES_ACROSS))
    pixels, key = heat_map(model.answer(item, device).tiles, own.source, model.task)
    return Exhibit(caption, {"": picture(pixels)}, key=key, layout="whole")


def _masks(caption: str, own: Picture, model: Model, device: torch.device) -> Exhibit:
    """Of the tile that has the most marked."""
    task, side = model.task, model.contract.samples

    def marked(mask: Tensor) -> Tensor:
        return (mask != UNMARKED) & (mask >= task.has_background)

    places = np.flatnonzero(with_objects(own, task, side))
    x = Tiles([(own.at(places) if len(places) else own).thinned(16)], side, task).sample
    x = x[int(marked(x[:, 3]).sum((1, 2)).argmax())]
    masks = {"Labelled": x[3], "Predicted": torch.from_numpy(model.segmenter(device).classes_of(x[None, :3])[0])}
    palette = torch.tensor([colour_of(it) for it in range(256)]).float()
    tinted = {
        title: patch(x[:3].float().lerp(palette[mask.long()].movedim(-1, 0), TINT * marked(mask)))
        for title, mask in masks.items()
    }
    shown = torch.cat([mask[marked(mask)].long() for mask in masks.values()]).unique().tolist()
    return Exhibit(caption, {"Image": patch(x[:3])} | tinted, key=[(task.classes[it], colour_of(it)) for it in shown])
