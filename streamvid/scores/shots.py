"""Dropping repeated frames, and finding where shots begin."""

import statistics
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from streamvid import ops
from streamvid._kernels import simd
from streamvid._kernels.jit import kernel
from streamvid.scores.reading import Pixels

# A change is the mean absolute difference of two small frames, in levels.
_NO_CHANGE = 0.1
_REPEAT_SHARE = 0.2  # Of the changes around it. A repeated frame still differs by the codec's noise.
_AHEAD = 16  # Frames in which the next change is looked for.
_FIRST_CHANGE = 10.0  # Stands for the change into the first frame, whose repeats are noisy too.
_AROUND = 3  # Frames each way that a change is compared with.
_LEAST_JUMP, _JUMP_RATIO = 4.0, 1.4  # A cut's change is over the first, plus this times the median around it.
_LEAST_MISMATCH, _SLIDE_MISMATCH = 0.4, 0.5  # The second is for a change that does not stand out.
_LIGHT_SHARE = 0.7  # A change that goes so much one way is one of light.
_SHORTEST_SHOT = 0.25  # Seconds. Cuts that follow sooner are one transition.
_HELD = 0.29  # Seconds. A video of 4 frames a second, however its times are rounded, is no slide show.
_MATCHING = ops.TVL1(iterations=8, lambda_=0.2)  # Stiff, so that it cannot bend one scene into another.


@dataclass(slots=True)
class Frame:
    """A frame that differs from the one before it."""

    number: int  # Among those.
    seconds: float
    until: float  # The time of its last repeat.
    pixels: Pixels
    change: float  # From the one before.
    is_break: bool = False  # Motion cannot be followed into it: it comes after a cut, or is the edge of a flash.
    is_cut: bool = False


@kernel
def _change(a: Any, b: Any) -> float:
    sums = simd.splat(0)
    for i in range(0, a.size, simd.LANES):
        step = simd.load_some(a, i, a.size - i) - simd.load_some(b, i, a.size - i)
        sums += simd.maximum(step, 0 - step)
    return simd.total(sums) / a.size


def _with_changes(frames: Iterable[tuple[float, Pixels]]) -> Iterator[tuple[float, Pixels, float, float]]:
    """Each frame with its change from the one before, and the largest such change that soon follows."""
    waiting, changes = deque[tuple[float, Pixels]](), deque[float]()
    for seconds, pixels in frames:
        changes.append(_change(waiting[-1][1], pixels) if waiting else 0.0)
        waiting.append((seconds, pixels))
        if len(waiting) > _AHEAD:
            yield *waiting.popleft(), changes.popleft(), max(changes)
    while waiting:
        yield *waiting.popleft(), changes.popleft(), max(changes, default=0.0)


def distinct(frames: Iterable[tuple[float, Pixels]]) -> Iterator[Frame]:
    """Each is compared with the last that was kept, so that slow motion adds up until it shows."""
    kept, is_next, earlier = None, True, (0.0, _FIRST_CHANGE)
    for seconds, pixels, step, coming in _with_changes(frames):
        if kept is None:
            kept = Frame(0, seconds, seconds, pixels, 0.0)
            continue
        change = step if is_next else _change(kept.pixels, pixels)
        # The middle of three, so that neither a cut nor a repeat that was kept sets the measure.
        is_next = change > max(_NO_CHANGE, _REPEAT_SHARE * sorted((*earlier, coming))[1])
        if is_next:
            yield kept
            kept, earlier = Frame(kept.number + 1, seconds, seconds, pixels, change), (earlier[1], change)
        else:
            kept.until = seconds
    if kept is not None:
        yield kept


def _mismatch(first: Pixels, second: Pixels) -> float:
    """How unlike two frames' details are once their motion is undone: 0 if equal, and near 1 if unrelated."""
    import cv2  # Importing it changes the environment, so only scoring does.

    flow = ops.tvl1(torch.from_numpy(first[None]), torch.from_numpy(second[None]), settings=_MATCHING)[0].numpy()
    height, width = flow.shape[1:]
    x, y = flow[0] + np.arange(width, dtype=np.float32), flow[1] + np.arange(height, dtype=np.float32)[:, None]
    inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    if inside.mean() < 0.3:
        return 1.0
    a, b = (pixels.mean(0, dtype=np.float32) for pixels in (first, second))
    a, b = ((grey - cv2.blur(grey, (7, 7)))[inside] for grey in (a, cv2.remap(b, x, y, cv2.INTER_LINEAR)))
    # Roots, so that a few strong edges that both shots have, such as black bars or a logo, do not decide.
    a, b = (detail / np.sqrt(np.abs(detail) + 1) for detail in (a, b))
    return 1 - float(a @ b / np.sqrt((a @ a + 0.01 * len(a)) * (b @ b + 0.01 * len(b))))


def _judge(window: deque[Frame | None]) -> Frame | None:
    """Mark the middle frame."""
    before, frame = window[_AROUND - 1], window[_AROUND]
    if before is None or frame is None or frame.change < _LEAST_JUMP:
        return frame
    around = [other.change for other in window if other and other is not frame and other.number]
    stands_out = frame.change >= _LEAST_JUMP + _JUMP_RATIO * statistics.median_low(around or [0.0])
    # After a frame that is shown for long, by repeats or by its own time, the changes around may be other slides'.
    if not stands_out and frame.seconds - before.seconds <= _HELD:
        return frame
    if _mismatch(before.pixels, frame.pixels) < (_LEAST_MISMATCH if stands_out else _SLIDE_MISMATCH):
        # The same scene. But a strobe lights it unevenly, which can lead flow astray.
        frame.is_break = bool(abs(frame.pixels.mean() - before.pixels.mean()) > _LIGHT_SHARE * frame.change)
        return frame
    near = [other for other in window if other and abs(other.seconds - frame.seconds) < _SHORTEST_SHOT]
    across = [(other, frame) if other.number < frame.number else (before, other) for other in near]
    is_flash = any(_change(a.pixels, b.pixels) < frame.change / 3 for a, b in across)
    frame.is_break, frame.is_cut = True, not is_flash
    return frame


def with_cuts(frames: Iterable[Frame]) -> Iterator[Frame]:
    """A cut is a change that stands out from its neighbours, that motion does not explain, and that lasts."""
    window, last_cut = deque[Frame | None]([None] * (2 * _AROUND + 1), 2 * _AROUND + 1), -_SHORTEST_SHOT
    for newest in chain(frames, [None] * _AROUND):
        window.append(newest)
        if frame := _judge(window):
            if frame.is_cut:
                frame.is_cut = frame.seconds - last_cut >= _SHORTEST_SHOT
                last_cut = frame.seconds if frame.is_cut else last_cut
            yield frame
