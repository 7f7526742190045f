"""A stored video's frames in order, upright and timed, from one decode."""

from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from streamvid.errors import VideoError
from streamvid.shards import Location, open_sample
from streamvid.storage.window import Window
from streamvid.video import FrameTable, Playback, damage_note, open_video
from streamvid.video.describing import described
from streamvid.video.render import Renderer
from streamvid.video.table import ARRAYS

Pixels = NDArray[np.uint8]
_BLOCK_BYTES = 1 << 20


def _opened(location: Location) -> Any:
    """A video that was not packed is read as it lies, since making its frame table would be a second decode."""
    if location.table:
        return open_sample(location, bytes)[0]
    return Window(location.file, location.video_offset, location.video_size, _BLOCK_BYTES)


def _geometry(file: Any, stream: av.VideoStream, first: av.VideoFrame) -> FrameTable:
    """A table of no frames, which tells a Renderer how to show them."""
    return described(file, stream, first, **dict.fromkeys(ARRAYS, np.zeros(0, np.int64)))


class Frames:
    """Iterates over (seconds from the first frame, uint8 RGB (3, H, W)), and holds only a few frames at a time.

    Args:
        location: From `Dataset.location`.
        short_side: Scale to this, with square pixels. None keeps the stored pixels.
        max_side: Scale further where the long side would be more than this.
        tone_map: As for a dataset.

    Raises:
        VideoError: While iterating, if no frame decodes. After lesser damage, `damage` tells of it.
    """

    def __init__(
        self, location: Location, short_side: int | None = None, *, max_side: int = 8192, tone_map: bool = True
    ) -> None:
        self._location, self._short_side, self._max_side, self._tone_map = location, short_side, max_side, tone_map
        self.damage = ""

    def _size(self, table: FrameTable) -> tuple[int, int]:
        if self._short_side is None:
            return table.upright_size
        stretch = max(table.upright_aspect, 1 / table.upright_aspect)
        short = max(min(self._short_side, int(self._max_side / stretch)), 2)
        long = min(round(short * stretch), self._max_side)
        return (short, long) if table.upright_aspect >= 1 else (long, short)

    def _painter(self, file: Any, stream: av.VideoStream) -> Callable[[av.VideoFrame], Pixels]:
        renderer, shape = None, (3, 0, 0)

        def paint(frame: av.VideoFrame) -> Pixels:
            nonlocal renderer, shape
            if renderer is None:
                table = _geometry(file, stream, frame)
                shape, (height, width) = (3, *self._size(table)), table.upright_size
                renderer = Renderer(table, (0, 0, width, height), shape[1:], tone_map=self._tone_map)
            pixels = np.empty(shape, np.uint8)
            renderer.draw(frame, pixels)
            return pixels

        return paint

    def __iter__(self) -> Iterator[tuple[float, Pixels]]:
        file = _opened(self._location)
        with open_video(file) as stream:
            if stream.container.format.name.endswith("_pipe"):
                raise VideoError("it is a still picture, not a video")
            playback, tick, origin, count = Playback(file, stream), float(stream.time_base or 1), 0, 0
            for time, pixels in playback.timed(self._painter(file, stream)):
                origin, count = origin if count else time, count + 1
                yield (time - origin) * tick, pixels
            self.damage = damage_note(count, playback.lost, playback.flawed)
