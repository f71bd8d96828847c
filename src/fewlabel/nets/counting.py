"""MiniRocket's counts in one pass over a CPU's cache, where tensor operations need four passes over memory."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float32]
ZERO = np.int32(0)


@njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def shares_above(x: Floats, weight: Floats, levels: Floats, spacing: tuple[int, int, int], out: Floats) -> None:
    """As `Dilation.forward`, from `x` (batch, channels, time) into `out` (batch, kernels, levels).

    `spacing` is the dilation, the stride, and the readings that the second half of the kernels leaves at each end.
    """
    (dilation, stride, edge), (channels, length) = spacing, x.shape[1:]
    readings = (length + stride - 1) // stride
    taps, totals = np.zeros((channels, 9, readings), np.float32), np.empty((channels, readings), np.float32)
    response = np.zeros(readings, np.float32)
    # Three taps weigh 2 and the others -1, so a response is three times those, less the total of all nine.
    used, heavy = weight[:, :, 0] != 0, np.zeros((len(weight), 3), np.intp)
    for kernel in range(len(weight)):
        channel, found = used[kernel].argmax(), 0
        for tap in range(9):
            if weight[kernel, channel, tap] > 0 and found < 3:
                heavy[kernel, found] = tap
                found += 1
    for item in range(len(x)):
        totals[:] = 0
        for channel in range(channels):
            for tap in range(9):
                shift = (tap - 4) * dilation
                first, end = (
                    max((stride - 1 - shift) // stride, 0),
                    min((length - shift + stride - 1) // stride, readings),
                )
                source, own = x[item, channel, first * stride + shift :], taps[channel, tap, first:]
                total = totals[channel, first:]
                for at in range(end - first):
                    own[at] = source[np.uintp(at * stride)]
                for at in range(end - first):
                    total[at] += own[at]
        for kernel in range(len(used)):
            skipped = edge if 2 * kernel >= len(used) else 0
            count = readings - 2 * skipped
            begun = False
            for channel in range(channels):
                if used[kernel, channel]:
                    a, b = taps[channel, heavy[kernel, 0], skipped:], taps[channel, heavy[kernel, 1], skipped:]
                    c, total = taps[channel, heavy[kernel, 2], skipped:], totals[channel, skipped:]
                    for at in range(count):
                        own_share = np.float32(3) * (a[at] + b[at] + c[at]) - total[at]
                        response[at] = response[at] + own_share if begun else own_share
                    begun = True
            for number in range(0, levels.shape[1], 2):  # two at a time, for half the loads
                other = min(number + 1, levels.shape[1] - 1)
                level, next_level, above, next_above = levels[kernel, number], levels[kernel, other], ZERO, ZERO
                for at in range(count):
                    above = np.int32(above + np.int32(response[at] > level))
                    next_above = np.int32(next_above + np.int32(response[at] > next_level))
                out[item, kernel, number] = np.float32(2 * above - count) / np.float32(count)
                out[item, kernel, other] = np.float32(2 * next_above - count) / np.float32(count)
