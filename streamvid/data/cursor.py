"""Going on with a decode from one read of a video to the next."""

import contextlib
import functools
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from streamvid.errors import StreamvidError
from streamvid.sampling import View
from streamvid.video import FrameTable, Selection
from streamvid.video.render import Renderer

_AHEAD = 4096  # Frames that one decode covers. To list all those of a long video would take longer than a read.


class Cursor:
    """Where the last read ended and, once reads have moved forward, a decode that has come that far."""

    def __init__(self, open_file: Callable[[], BinaryIO], table: FrameTable, *, tone_map: bool) -> None:
        self._open_file, self._table = open_file, table
        self._renderer = functools.lru_cache(1)(lambda view: Renderer(table, view.box, view.size, tone_map=tone_map))
        self._last, self._stop = len(table), 0
        self._frames: Iterator[tuple[int, av.VideoFrame]] = iter(())  # Those after `_last`, up to `_stop`.

    def _follows(self, numbers: list[int]) -> bool:
        """Whether these frames rise from the last, and to decode all in between is no more work than to seek."""
        entries, seeking = self._table.entry_frames, 0
        for before, number in pairwise([self._last, *numbers]):
            if number <= before:
                return False
            from_entry = number - (entries.item(bisect_right(entries, number) - 1) if len(entries) else 0) + 1
            seeking += min(from_entry, number - before) if seeking else from_entry
        return numbers[-1] - self._last <= seeking

    def _go_on(self, numbers: list[int], view: View, out: NDArray[np.uint8]) -> bool:
        if numbers[-1] >= self._stop:
            self._stop = min(numbers[-1] + _AHEAD, len(self._table))
            self._frames = Selection(self._table, range(numbers[0], self._stop)).decode(self._open_file())
        renderer = self._renderer(view)
        with contextlib.suppress(StreamvidError, av.FFmpegError):  # The fault may lie in what was only read ahead.
            for place, wanted in enumerate(numbers):
                found = next((found for found in self._frames if found[0] >= wanted), None)
                if found is None or found[0] != wanted:  # Frames that have no entry point come out of turn.
                    return False
                renderer.draw(found[1], out[place])
            return True
        return False

    def draw(self, numbers: list[int], view: View, out: NDArray[np.uint8]) -> bool:
        """Note a read of one or more frames, and fill `out` if going on is the quickest way. Returns whether it has."""
        is_done = self._follows(numbers) and self._go_on(numbers, view, out)
        self._last = numbers[-1]
        if not is_done or self._last + 1 == self._stop:
            self._frames, self._stop = iter(()), 0
        return is_done
