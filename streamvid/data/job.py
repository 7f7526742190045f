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

Painter = Callable[[av.VideoFrame, dict[View | None, list[int]]], None]


class Take(NamedTuple):
    """Some frames of a video through one view, which is `canvas` or is cut from it."""

    numbers: NDArray[np.int64]
    view: View
    canvas: View

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.numbers), 3, *self.view.size


def require_small_enough(takes: Sequence[Take]) -> None:
    if (size := sum(math.prod(take.shape) for take in takes)) > MAX_SAMPLE_BYTES:
        raise InputError(f"its frames would take {size >> 30} GiB; the limit is {MAX_SAMPLE_BYTES >> 30} a sample")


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
        # By frame, canvas, and the view that is cut from it or None for all of it: the slots that show it.
        self._wanted = wanted = defaultdict[int, dict[int, dict[View | None, list[int]]]](dict)
        for kind, some in takes.items():
            count, slots = 0, []
            for numbers, view, canvas in some:
                place = self._canvases.setdefault((kind, canvas), len(self._canvases))
                cut = None if view == canvas else view
                for number in numbers.tolist():
                    if place not in (canvases := wanted[number]):
                        canvases[place] = {cut: [count]}
                    elif (own := canvases[place].setdefault(cut, [])) and pooled:
                        slots.append(own[0])
                        continue
                    else:
                        own.append(count)
                    slots.append(count)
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

    def _painter(self, canvas: View, out: NDArray[np.uint8]) -> Painter:
        renderer = self._renderer(canvas)
        draw = renderer.draw_planes if out.ndim == 2 else renderer.draw

        def paint(frame: av.VideoFrame, cuts: dict[View | None, list[int]]) -> None:
            pixels = out[cuts[None][0]] if None in cuts else np.empty((3, *canvas.size), np.uint8)
            draw(frame, pixels)
            for view, slots in cuts.items():
                if view is not None:
                    out[slots[0]] = pixels[:, *canvas.place_of(view)]
                for slot in slots[1:]:
                    out[slot] = out[slots[0]]

        return paint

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
                for place, cuts in self._wanted[number].items():
                    painters[place](frame, cuts)
        except av.FFmpegError as error:
            raise blame(error, "its frames cannot be converted to RGB") from None
        return not left
