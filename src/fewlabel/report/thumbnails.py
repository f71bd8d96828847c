"""The middle window of each of many items, for the private pages."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.windows import Rows
from fewlabel.report.pictures import picture


def pixels(part: Part, row: int, contract: Contract) -> NDArray[np.uint8]:
    return _middle(part, row, contract).permute(1, 2, 0).contiguous().numpy()


def _middle(part: Part, row: int, contract: Contract) -> torch.Tensor:
    windows = Part(part.table[:0], [part.signals[row]]).windows(contract)
    return windows.take(torch.tensor([len(windows) // 2]))[0]


def tiles(part: Part, rows: Rows, contract: Contract, px: int) -> list[str]:
    # In the files' order, so that each slide is opened once.
    drawn = {row: picture(pixels(part, row, contract), px) for row in np.sort(rows)}
    return [drawn[row] for row in rows]


def signals(part: Part, rows: Rows, contract: Contract, channels: int) -> Iterator[NDArray[np.floating]]:
    """The first `channels` of each, centred, and in deviations that are the same for all."""

    def centred(row: int) -> NDArray[np.float32]:
        signal = _middle(part, row, contract)[:channels].numpy()
        return signal - signal.mean(1, keepdims=True)

    deviation = np.quantile([centred(row).std(1) for row in rows], 0.9, axis=0)
    return (centred(row) / np.where(deviation > 0, deviation, 1)[:, None] for row in rows)
