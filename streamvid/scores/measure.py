"""One video's scores, from one pass over its frames."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from torch.nn.functional import avg_pool2d

from streamvid.scores import camera
from streamvid.scores.light import is_only_light
from streamvid.scores.reading import Frames, Pixels
from streamvid.scores.shake import Shake
from streamvid.scores.shots import Frame, distinct, with_cuts
from streamvid.shards import Location

# Motion is measured at one size and rate, so that those of the video do not matter.
_SHORT_SIDE, _MAX_SIDE = 64, 512
_STEPS_PER_SECOND = 10
_BATCH = 32
# A codec's noise looks like flow, but it takes no patch further than the first, nor the camera than the second.
_STILL_PIXELS, _STILL_CAMERA = 1.25, 0.2
_PATCH = 4


class Scores(NamedTuple):
    """Lengths are in short sides of the frame, and rates per second. Steps across a cut count for nothing."""

    motion: float  # The mean speed of all pixels.
    object_motion: float  # The same, less the camera's part.
    pan: float  # Positive to the right.
    tilt: float  # Positive upward.
    roll: float  # In radians, positive clockwise.
    zoom: float  # The rate of the logarithm of scale, positive inward.
    shake: float  # The root mean square distance of the camera from its smoothed path. It is a length, not a rate.
    cuts: int
    cut_seconds: list[float]  # When each later shot's first frame is shown.


class _Steps:
    """The pairs of frames between which motion is measured. Once they are used up, it knows the time and the cuts."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self._frames = frames
        self.seconds, self.cut_seconds = 0.0, list[float]()

    def _step(self, first: Frame, second: Frame) -> Iterator[tuple[Frame, Frame]]:
        if is_only_light(first.pixels, second.pixels):
            self.seconds -= second.seconds - first.until
        else:
            yield first, second

    def _end_shot(self, start: Frame, anchor: Frame, last: Frame) -> Iterator[tuple[Frame, Frame]]:
        # Repeats of the last frame are time spent standing still, unless the shot's frames were all held so long.
        usual = (last.seconds - start.seconds) / max(last.number - start.number, 1)
        self.seconds += (last.until if last.until - last.seconds > 1.5 * usual else last.seconds) - start.seconds
        if last is not anchor:
            yield from self._step(anchor, last)

    def __iter__(self) -> Iterator[tuple[Frame, Frame]]:
        frames = iter(self._frames)
        if (first := next(frames, None)) is None:
            return
        start = anchor = last = first
        for frame in frames:
            if frame.is_break:
                yield from self._end_shot(start, anchor, last)
                start = anchor = frame
                if frame.is_cut:
                    self.cut_seconds.append(frame.seconds)
            elif _tick(frame) > _tick(anchor):
                yield from self._step(anchor, frame)
                anchor = frame
            last = frame
        yield from self._end_shot(start, anchor, last)


def _tick(frame: Frame) -> int:
    """By its last repeat: a camera that turns back seems to repeat a frame, and that place must not be skipped."""
    return int(frame.until * _STEPS_PER_SECOND + 0.05)  # Containers round times.


def scores_of(frames: Iterable[tuple[float, Pixels]]) -> Scores:
    steps, shake = _Steps(with_cuts(distinct(frames))), Shake()
    pairs, sums, place, last = iter(steps), np.zeros(6), np.zeros(4), None
    travel, has_moved = np.zeros(1, np.float32), False
    while batch := list(islice(pairs, _BATCH)):
        moves, flow = camera.steps([first.pixels for first, _ in batch], [second.pixels for _, second in batch])
        sums += moves.sum(0)
        # Roll and zoom shake the picture by as much as they move its pixels.
        sides = batch[0][0].pixels.shape[1:]
        radius = math.hypot(*sides) / min(sides) / math.sqrt(12)
        places = place + np.cumsum(moves[:, 2:] * (1, 1, radius, radius), 0)
        if not has_moved:
            travels = travel + avg_pool2d(flow, _PATCH, ceil_mode=True).numpy().cumsum(0)
            has_moved = np.abs(travels).max() > _STILL_PIXELS or np.abs(places).max() * min(sides) > _STILL_CAMERA
            travel = travels[-1]
        for (first, second), after in zip(batch, places.tolist(), strict=True):
            if first is not last:
                shake.end_path()
                shake.add(first.seconds, first.number, list(place))
            shake.add(second.seconds, second.number, after)
            place, last = after, second
    measures = [*(sums / (steps.seconds or 1)).tolist(), shake.result()] if has_moved else [0.0] * 7
    motion, object_motion, pan, tilt, roll, zoom, departure = (round(x, 5) + 0.0 for x in measures)
    # Rounded down, so that a span that starts at a cut holds the new shot's first frame.
    cut_seconds = [math.floor(seconds * 1000 + 1e-6) / 1000 for seconds in steps.cut_seconds]
    return Scores(motion, object_motion, pan, tilt, roll, zoom, departure, len(cut_seconds), cut_seconds)


def measure(location: Location, spans: Sequence[slice], *, tone_map: bool) -> tuple[list[Scores], str]:
    """The scores of spans of a video's frames, and a note on any damage. Only spans that overlap take more passes."""
    frames, found = Frames(location, _SHORT_SIDE, max_side=_MAX_SIDE, tone_map=tone_map), dict[int, Scores]()
    order = sorted(enumerate(spans), key=lambda pair: pair[1].start)
    while len(found) < len(spans):
        stream, position = iter(frames), 0
        for place, span in order:
            if place not in found and span.start >= position:
                stop = span.stop or sys.maxsize
                found[place], position = scores_of(islice(stream, span.start - position, stop - position)), stop
    return [found[place] for place in range(len(spans))], frames.damage
