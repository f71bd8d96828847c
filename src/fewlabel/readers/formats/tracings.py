"""The ECGs of the CODE study: an HDF5 dataset `tracings` of shape (exams, 4096, 12), at 400 Hz, padded with zeros.

Its releases order aVR, aVL and aVF differently, and their notes give the unit both as 1e-4 V and as V / 1,000. So both
are told from the signals.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.formats.leads import FROM_I_AND_II
from fewlabel.readers.source import Channel, Header, require_holdable

SHAPE = (4096, 12)
RATE = 400.0
EXAMS_AT_ONCE = 128
MOST_MISFIT = 0.25  # of the power of leads I and II
# The millivolts in each possible unit, and what a typical lead then spans.
SPANS = {1000.0: (1e-4, 6e-3), 1.0: (0.1, 6.0), 0.1: (6.0, 60.0), 0.001: (100.0, 6000.0)}


def describe(dataset: Any) -> Header:
    require_holdable(dataset.size)
    sample = _sample(dataset)
    _millivolts(sample)
    names = ["I", "II", *_limb_leads(sample), *(f"V{number}" for number in range(1, 7))]
    lengths = tuple(len(exam) for exam in _exams(dataset))
    channels = tuple(Channel(name, "mV", RATE) for name in names)
    return Header(channels, max(lengths), records=len(lengths), lengths=lengths if len(set(lengths)) > 1 else ())


def read(dataset: Any, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
    values = np.full((len(channels), len(dataset), SHAPE[0]), np.nan, np.float32)
    longest = 0
    for index, exam in enumerate(_exams(dataset)):
        values[:, index, : len(exam)] = exam.T[list(channels)]
        longest = max(longest, len(exam))
    values *= _millivolts(_sample(dataset))
    return list(values[..., :longest])


def _exams(dataset: Any) -> Iterator[NDArray[Any]]:
    for start in range(0, len(dataset), EXAMS_AT_ONCE):
        yield from map(_unpadded, dataset[start : start + EXAMS_AT_ONCE])


def _unpadded(exam: NDArray[Any]) -> NDArray[Any]:
    """(time, leads). An exam of zeros alone stays whole, to be reported as flat."""
    live = exam.ravel() != 0
    return exam[live.argmax() // SHAPE[1] : len(exam) - live[::-1].argmax() // SHAPE[1]]


def _sample(dataset: Any) -> list[NDArray[np.float64]]:
    """Exams from all over the file, less each lead's mean."""
    exams = [_unpadded(exam).astype(np.float64) for exam in dataset[:: max(1, len(dataset) // 32)]]
    if not (exams := [exam - exam.mean(0) for exam in exams if np.ptp(exam[:, :2], axis=0).min() > 0]):
        raise ValueError("its tracings are flat or missing")
    return exams


def _limb_leads(exams: list[NDArray[np.float64]]) -> list[str]:
    """The names of columns 2 to 5: for each, the combination of I and II that it is nearest to."""
    weights = np.array(list(FROM_I_AND_II.values())).T
    misfits = np.median(
        [
            np.square(exam[:, 2:6, None] - (exam[:, :2] @ weights)[:, None]).sum(0) / np.square(exam[:, :2]).sum()
            for exam in exams
        ],
        axis=0,
    )
    names = [list(FROM_I_AND_II)[index] for index in misfits.argmin(1)]
    if len(set(names)) < 4 or misfits.min(1).max() > MOST_MISFIT:
        raise ValueError(
            "the first six leads of its tracings are not I, II and the four that follow from them. Rename the "
            "dataset to `signal`, and add `channels`, `rate` and `unit`"
        )
    return names


def _millivolts(exams: list[NDArray[np.float64]]) -> float:
    span = np.nanmedian([np.ptp(exam, axis=0) for exam in exams])
    for millivolts, (low, high) in SPANS.items():
        if low <= span < high:
            return millivolts
    raise ValueError(f"a typical lead of its tracings spans {span:.3g}, which fits no usual unit. Scale them to mV")
