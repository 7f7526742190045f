"""Decoding one sample."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from streamvid.errors import InputError
from streamvid.sampling import Layout, View
from streamvid.video import FrameTable, Selection
from streamvid.video.container import blame
from streamvid.video.render import Renderer

MAX_SAMPLE_BYTES = 1 << 33


class Take(NamedTuple):
    """Some frames of a video, through one view."""

    layout: Layout
    numbers: NDArray[np.int64]  # Of all held frames.
    view: View

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.numbers), 3, *self.view.size


class Job:
    """What to decode from one seekable video. Each frame is decoded once, however many takes show it."""

    def __init__(self, video: Any, table: FrameTable, takes: Mapping[str, Take], *, tone_map: bool) -> None:
        if (size := sum(math.prod(take.shape) for take in takes.values())) > MAX_SAMPLE_BYTES:
            raise InputError(f"its frames would take {size >> 30} GiB; the limit is {MAX_SAMPLE_BYTES >> 30} a sample")
        self.video, self.table, self.takes = video, table, takes
        self.renderers = {
            kind: Renderer(table, take.view.box, take.view.size, tone_map=tone_map) for kind, take in takes.items()
        }
        self._selection = Selection(table, [number for take in takes.values() for number in take.numbers.tolist()])

    def prefetched(self) -> "Job":
        """Read the packets in as few pieces as will do."""
        self.video.prefetch(self._selection.byte_ranges())
        return self

    def fill(self, outs: Mapping[str, NDArray[np.uint8]], gpu: int | None = None) -> bool:
        """Decode each take into RGB of its shape, or into one row of YUV planes a frame. Returns whether that is done.

        With `gpu`, only NVDEC is tried, and it does not take every video.
        """
        slots = defaultdict[int, dict[str, list[int]]](dict)
        for kind, take in self.takes.items():
            for slot, number in enumerate(take.numbers.tolist()):
                slots[number].setdefault(kind, []).append(slot)
        selection = self._selection
        frames = selection.decode(self.video) if gpu is None else selection.decode_from_entries(self.video, gpu)
        try:
            for number, frame in frames:
                for kind, (first, *repeats) in slots.pop(number).items():
                    out, renderer = outs[kind], self.renderers[kind]
                    (renderer.draw_planes if out.ndim == 2 else renderer.draw)(frame, out[first])
                    if repeats:
                        out[repeats] = out[first]
        except av.FFmpegError as error:
            raise blame(error, "its frames cannot be converted to RGB") from None
        return not slots
