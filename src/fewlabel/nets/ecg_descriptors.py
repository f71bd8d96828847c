"""Hand-made features of an ECG: its waves, its rhythm, and how one beat differs from its neighbours."""

import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.nets.heartbeats import FAR, Beats, MedianBeat, median_of

TINY = 1e-6
# Stretches of a beat, in seconds from the QRS complex's peak: the P wave, parts of the QRS, the ST segment, the T wave.
WAVES = (
    *((-0.26, -0.1), (-0.08, -0.02), (-0.06, 0), (-0.03, 0.03), (0, 0.06), (0.03, 0.1), (-0.08, 0.1)),
    *((0.08, 0.16), (0.14, 0.28), (0.12, 0.42), (0.26, 0.46)),
)


def waves(beat: Tensor, finder: MedianBeat) -> Tensor:
    """The heights and slopes of a scaled `beat` (batch, leads, samples), as (batch, features)."""
    during, slope, step = finder.during, beat.diff(), max(round(finder.rate / 50), 1)
    found = [during(beat, -0.26, 0.42)[..., ::step].flatten(1), beat.norm(dim=1)[:, ::step]]
    for wave in WAVES:
        values = during(beat, *wave)
        found += [values.amax(-1), values.amin(-1), values.mean(-1), during(slope, *wave).abs().mean(-1)]
    qrs, speed = during(beat, -0.08, 0.1), slope.norm(dim=1)
    up, down = qrs.amax(-1).clamp(min=0) + 0.1, 0.1 - qrs.amin(-1).clamp(max=0)
    found += [(up / down).log(), up + down]
    found += [10 * during(beat, *wave).mean(-1) / (up + down) for wave in ((-0.08, -0.02), (0.14, 0.36))]
    found.append(10 * speed / (speed.amax(-1, keepdim=True) + TINY))
    return torch.cat(found, 1).asinh()


def _since(beats: Beats, times: Tensor) -> Tensor:
    """(batch, times): the samples since the last beat before each of `times` (batch, times), or `FAR`."""
    gaps = times[:, :, None] - beats.time[:, None]
    return torch.where(beats.found[:, None] & (gaps > 0), gaps.float(), FAR).amin(-1)


def _usual_interval(beats: Beats) -> tuple[Tensor, Tensor, Tensor]:
    """Each beat's interval from the one before, whether it has one, and their median (batch, 1)."""
    intervals = _since(beats, beats.time)
    known = beats.found & (intervals < FAR)
    return intervals, known, median_of(intervals, known).clamp(min=1)[:, None]


def rhythm(x: Tensor, finder: MedianBeat) -> Tensor:
    """The median beat's waves, the rate and its regularity, and how far each wave differs from beat to beat."""
    beats = finder.find(x)
    intervals, known, usual = _usual_interval(beats)
    earlier = _since(beats, beats.time - (intervals * known).long())
    found, count = [usual.log()[:, 0], (beats.found.sum(1) + 1.0).log()], known.sum(1).clamp(min=1)
    for other, kept in ((usual, known), (earlier, known & (earlier < FAR))):
        change = (intervals / other).log() * kept
        sizes = [median_of(change.abs(), kept), change.abs().sum(1) / count, change.amax(1), -change.amin(1)]
        found += [torch.log(it.abs() + 0.005) for it in sizes]
    each, whole = finder.aligned(x, beats)
    typical = median_of(each, whole)
    unlike = (each - typical[..., None]).diff(dim=2).abs()
    unlike = functional.avg_pool2d(unlike, (unlike.shape[2] // 8, 1))
    variation = [
        torch.log(median_of(unlike, whole) + 0.003),
        torch.log((unlike.mean(1) * whole[:, 0]).amax(-1) + 0.003),
    ]
    return torch.cat([waves(typical, finder), torch.stack(found, 1), *(it.flatten(1) for it in variation)], 1)


def among_beats(x: Tensor, at: int, finder: MedianBeat) -> Tensor:
    """How the beat at sample `at` differs from those around it in `x`: in its timing, and in its shape.

    What a normal beat looks like varies between people far more than how an abnormal one departs from it.
    """
    beats = finder.find(x)
    own = beats.time.gather(1, torch.where(beats.found, (beats.time - at).abs(), x.shape[-1]).argmin(1, keepdim=True))
    own = torch.where((own - at).abs() <= 0.1 * finder.rate, own, at)
    intervals, known, usual = _usual_interval(beats)
    longest = (intervals * known).amax(1, keepdim=True).clamp(min=1)
    before, after = _since(beats, own), _since(Beats(-beats.time, beats.found), -own)
    before, after = (it.where(it < FAR, usual) for it in (before, after))
    earlier = _since(beats, own - before.long())
    ratios = [before / usual, after / usual, before / after, (before + after) / usual, before / longest]
    ratios += [before / earlier.where(earlier < FAR, usual), before / finder.rate, after / finder.rate]
    beat, typical = finder.around(x, own)[..., 0], median_of(*finder.aligned(x, beats))
    size = (typical.amax(-1, keepdim=True) - typical.amin(-1, keepdim=True)).clamp(min=0.1)
    found = [4 * torch.cat(ratios, 1).log()]
    for wave in (*WAVES, (-0.3, 0.5)):
        pair = finder.during(torch.stack([beat, typical]), *wave)
        for mine, theirs in (pair, pair.diff()):
            found += [functional.cosine_similarity(mine, theirs, dim=-1, eps=1e-2)]
            found += [torch.log((mine - theirs).abs().mean(-1) / size[..., 0] + 0.003)]
            found += [torch.log((mine.abs().mean(-1) + 0.01) / (theirs.abs().mean(-1) + 0.01))]
    speed = beat.diff().norm(dim=1)
    return torch.cat([*found, functional.avg_pool1d(speed / (speed.amax(-1, keepdim=True) + TINY), 2)], 1)
