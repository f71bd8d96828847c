"""Small pictures of many items, for the private pages."""

import base64
import io

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.windows import Rows
from fewlabel.report.pictures import picture

DEVIATIONS_APART = 7
THICKER_FROM = 440  # pixels across


def pixels(part: Part, row: int, contract: Contract) -> NDArray[np.uint8]:
    return _middle(part, row, contract).permute(1, 2, 0).contiguous().numpy()


def _middle(part: Part, row: int, contract: Contract) -> torch.Tensor:
    windows = Part(part.table[:0], [part.signals[row]]).windows(contract)
    return windows.take(torch.tensor([len(windows) // 2]))[0]


def tiles(part: Part, rows: Rows, contract: Contract, px: int) -> list[str]:
    # In the files' order, so that each slide is opened once.
    drawn = {row: picture(pixels(part, row, contract), px) for row in np.sort(rows)}
    return [drawn[row] for row in rows]


def traces(part: Part, rows: Rows, contract: Contract, channels: int, size: tuple[int, int]) -> list[str]:
    """The first `channels` of each item's middle window, on one scale for all."""

    def centred(row: int) -> NDArray[np.float32]:
        signal = _middle(part, row, contract)[:channels].numpy()
        return signal - signal.mean(1, keepdims=True)

    deviation = np.quantile([centred(row).std(1) for row in rows], 0.9, axis=0)
    return [_trace(centred(row) / np.where(deviation > 0, deviation, 1)[:, None], *size) for row in rows]


def _trace(signal: NDArray[np.floating], width: int, height: int) -> str:
    """`signal` is (channels, time), in deviations. By Pillow, since matplotlib would take minutes over thousands."""
    image, file = Image.new("1", (width, height), 1), io.BytesIO()
    x = np.linspace(0, width - 1, signal.shape[1])
    for level, values in enumerate(signal):
        y = (level + 0.5 - values / DEVIATIONS_APART) * height / len(signal)
        ImageDraw.Draw(image).line(
            np.column_stack([x, y.clip(-1, height)]).ravel().tolist(), fill=0, width=1 + (width >= THICKER_FROM)
        )
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
