"""Finding the heartbeats in an ECG."""

import numpy as np
from numpy.typing import NDArray

from fewlabel.data.recording import Recording
from fewlabel.readers.labels.beats import AFTER, BEFORE

QRS_HZ = 5, 25
QRS_SECONDS, LEAST_SECONDS_APART, SECONDS_AROUND = 0.1, 0.25, 2.0
LEAST_HEIGHT = 0.3  # of the usual beat nearby


def find_beats(values: NDArray[np.float32], rate: float) -> NDArray[np.intp]:
    """The sample of each QRS complex in `values` (time, leads): peaks of its band's energy, summed over leads."""
    from scipy import ndimage, signal

    band = signal.butter(
        2,
        [min(hz, share * rate) for hz, share in zip(QRS_HZ, (0.1, 0.45), strict=True)],
        "bandpass",
        fs=rate,
        output="sos",
    )
    energy = sum(signal.sosfiltfilt(band, lead, padlen=0) ** 2 for lead in values.T)
    height = np.sqrt(ndimage.gaussian_filter1d(energy, QRS_SECONDS * rate / 3))
    block = max(round(SECONDS_AROUND * rate), 1)
    usual = ndimage.median_filter(np.maximum.reduceat(height, np.arange(0, len(height), block)), 7, mode="mirror")
    least = LEAST_HEIGHT * np.maximum(usual, np.median(usual) / 4).repeat(block)[: len(height)]
    return signal.find_peaks(height, least, distance=max(LEAST_SECONDS_APART * rate, 1))[0]


def beat_spans(recording: Recording, rate: float) -> list[tuple[int, int]]:
    """The start and end, in samples, of the span around each beat that lies wholly within the signal."""
    before, samples = round(BEFORE * rate), round((BEFORE + AFTER) * rate)
    return [
        (onset + start, onset + start + samples)
        for onset, values in recording.stretches
        for start in (find_beats(values, rate) - before).tolist()
        if 0 <= start <= len(values) - samples
    ]
