"""Decoding what is wanted of one video: each frame once, however many clips, crops and windows show it."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from streamvid.errors import InputError
from streamvid.sampling import View
from streamvid.video import FrameTable, Selection
from streamvid.video.container import blame
from streamvid.video.render import PlaneCrop, Renderer

MAX_SAMPLE_BYTES = 1 << 33

Draw = Callable[[av.VideoFrame, NDArray[np.uint8]], None]


class Take(NamedTuple):
    """Some frames of a video through one view, which is `canvas` or is cut from it."""

    numbers: NDArray[np.int64]
    view: View
    canvas: View

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.numbers), 3, self.view.height, self.view.width

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)


def require_small_enough(nbytes: int) -> None:
    if nbytes > MAX_SAMPLE_BYTES:
        raise InputError(f"its frames would take {nbytes >> 30} GiB; the limit is {MAX_SAMPLE_BYTES >> 30} a sample")


class Job:
    """The takes of each kind have one shape, and are drawn one after the other.

    With `pooled`, each distinct picture is drawn into one slot, and `slots` says where each take's frames are.
    """

    def __init__(
        self,
        video: Any,
        table: FrameTable,
        takes: Mapping[str, Sequence[Take]],
        *,
        tone_map: bool,
        pooled: bool = False,
    ) -> None:
        self.video, self.table, self.takes, self._tone_map = video, table, takes, tone_map
        self.slots: dict[str, NDArray[np.int64]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._renderers: dict[View, Renderer] = {}
        self._canvases: dict[tuple[str, View], int] = {}  # A number for each of each kind's.
        # By frame, where it is shown: the canvas, the rows and columns of that or None for all of it, and the slot.
        self._wanted: defaultdict[int, list[tuple[int, tuple[slice, slice] | None, int]]] = defaultdict(list)
        for kind, some in takes.items():
            count, slots = 0, []
            pools: dict[tuple[int, View], dict[int, int]] = {}  # The slots of frames, by canvas and view.
            for numbers, view, canvas in some:
                place = self._canvases.setdefault((kind, canvas), len(self._canvases))
                cut, pool = None if view == canvas else canvas.place_of(view), pools.setdefault((place, view), {})
                for number in numbers.tolist():
                    slots.append(slot := pool.setdefault(number, count) if pooled else count)
                    if slot == count:
                        self._wanted[number].append((place, cut, slot))
                        count += 1
            self.shapes[kind] = count, *some[0].shape[1:]
            if pooled:
                self.slots[kind] = np.reshape(slots, (len(some), -1))
        self._selection = Selection(table, self._wanted)

    def _renderer(self, view: View) -> Renderer:
        if view not in self._renderers:
            self._renderers[view] = Renderer(self.table, view.box, view.size, tone_map=self._tone_map)
        return self._renderers[view]

    def plane_crop(self, kind: str) -> PlaneCrop | None:
        """What a GPU needs to finish this kind from YUV planes, if it can."""
        return self._renderer(self.takes[kind][0].view).plane_crop if len(self.takes[kind]) == 1 else None

    def prefetched(self) -> "Job":
        """Read the packets in as few pieces as will do."""
        self.video.prefetch(self._selection.byte_ranges())
        return self

    def _painter(self, canvas: View, out: NDArray[np.uint8]) -> tuple[Draw, View, NDArray[np.uint8]]:
        renderer = self._renderer(canvas)
        return renderer.draw_planes if out.ndim == 2 else renderer.draw, canvas, out

    def fill(self, outs: Mapping[str, NDArray[np.uint8]], gpu: int | None = None) -> bool:
        """Decode each kind into RGB of its shape, or into one row of YUV planes a frame. Returns whether that is done.

        With `gpu`, only NVDEC is tried, and it does not take every video.
        """
        selection, left = self._selection, len(self._wanted)
        frames = selection.decode(self.video) if gpu is None else selection.decode_from_entries(self.video, gpu)
        painters = [self._painter(canvas, outs[kind]) for kind, canvas in self._canvases]
        try:
            for number, frame in frames:
                left -= 1
                drawn: dict[int, NDArray[np.uint8]] = {}
                for place, cut, slot in self._wanted[number]:
                    draw, canvas, out = painters[place]
                    if cut is None and place in drawn:
                        out[slot] = drawn[place]
                    elif place not in drawn:
                        drawn[place] = out[slot] if cut is None else np.empty((3, *canvas.size), np.uint8)
                        draw(frame, drawn[place])
                    if cut is not None:
                        out[slot] = drawn[place][:, *cut]
        except av.FFmpegError as error:
            raise blame(error, "its frames cannot be converted to RGB") from None
        return not left
