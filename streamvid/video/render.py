"""From a decoded frame to upright planar RGB: colour, scale, crop and flip in one pass."""

import functools
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from streamvid._kernels.simd import LANES
from streamvid.video.colour import UNTAGGED, Converter, Form, form_of, rows_of, top_row
from streamvid.video.resample import resample, split_channels, triangle_filters, work_memory
from streamvid.video.table import FrameTable, kind_of


class OtherPlanes(Exception):
    """A frame is not of its table's kind, which a table of format 1 does not rule out. Only `draw` will do."""


class PlaneCrop(NamedTuple):
    """The boxes of a frame's luma and chroma planes that an output reads, and how to finish it from them."""

    boxes: tuple[tuple[slice, slice], ...]
    filters: list[tuple[Any, Any]]  # (firsts, weights) along x and y of luma, then of chroma, counted within the boxes.
    matrix: NDArray[np.float32]

    @property
    def sizes(self) -> list[int]:
        """The height and width of the luma box, then of the chroma box."""
        return [axis.stop - axis.start for box in self.boxes for axis in box]

    @property
    def frame_bytes(self) -> int:
        height, width, chroma_height, chroma_width = self.sizes
        return height * width + 2 * chroma_height * chroma_width


class _Scaling(NamedTuple):
    """What the resampler needs for frames of one size and subsampling."""

    corners: tuple[tuple[int, int], ...]  # (x, y) of the first shown sample, in luma and in chroma.
    filters: tuple[Any, Any, Any]  # Along x and y of luma, then of chroma, counted from those corners.
    work: NDArray[np.float32]


class _Way(NamedTuple):
    """How frames of one kind are drawn."""

    kind: tuple[object, ...]
    form: Form
    is_planar: bool  # Whether the resampler reads them as they are.
    scaling: _Scaling | None  # None if they are copied.
    direct: bool  # Whether the output can be written as it lies.


class Renderer:
    """Draws one video's frames. `box` is (left, top, width, height) in the upright frame's stored pixels.

    A negative width or height mirrors. Where nothing is scaled or tone-mapped, the pixels are exactly FFmpeg's
    `rgb24`. A frame of another size than the first is stretched to cover the same box.
    """

    def __init__(
        self, table: FrameTable, box: tuple[float, float, float, float], size: tuple[int, int], *, tone_map: bool = True
    ) -> None:
        self._table, self._tone_map, self._converter = table, tone_map, Converter(tone_map=tone_map)
        (left, top, across, down), (height, width) = box, size
        if table.orientation.flip_x:
            left, across = table.upright_size[1] - left, -across
        if table.orientation.flip_y:
            top, down = table.upright_size[0] - top, -down
        # Each axis of the stored frame: where the box starts, how far it reaches, and the output pixels on it.
        self._x, self._y = (float(left), float(across), width), (float(top), float(down), height)
        if table.orientation.transpose:
            self._x, self._y = self._y, self._x
        self._unscaled = all(
            abs(extent) == count and start % 1 == 0 and 0 <= min(start, start + extent) <= length - count
            for (start, extent, count), length in zip((self._x, self._y), table.shown_size, strict=True)
        )
        self._way: _Way | None = None

    def draw(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        """Fill `out`, a contiguous (3, height, width) array."""
        way, kind = self._way, kind_of(frame)
        if way is None or way.kind != kind:
            if (form := self._converter.form(frame)).beyond_ffmpeg:
                return self.draw(self._converter.as_gbrp(frame, form, self._enough(frame)), out)
            way = self._way = self._way_for(frame, form)
        _, form, is_planar, scaling, direct = way
        target = out if direct else np.empty((3, self._y[2], max(self._x[2], LANES if scaling else 0)), np.uint8)
        if scaling is None:
            self._copy(frame, target)
        else:
            _scale(frame if is_planar else self._converter.reformat(frame, form.planar), scaling, form.matrix, target)
        if not direct:
            drawn = target[..., : self._x[2]]
            out[:] = drawn.transpose(0, 2, 1) if self._table.orientation.transpose else drawn

    def _way_for(self, frame: av.VideoFrame, form: Form) -> _Way:
        table = self._table
        copy = self._unscaled and frame.width == table.width and frame.height == table.height
        direct = (copy or self._x[2] >= LANES) and not table.orientation.transpose
        scaling = None if copy else self._scaling(frame.width, frame.height, form.steps)
        return _Way(kind_of(frame), form, frame.format.name == form.planar, scaling, direct)

    def _enough(self, frame: av.VideoFrame) -> tuple[int, int]:
        """A frame size that costs no sharpness: the output's own scale if its pixels line up, or else twice it."""
        table, sides = self._table, []
        axes = (self._x, table.width, frame.width), (self._y, table.height, frame.height)
        for (start, extent, count), stored, actual in axes:
            scale = count / abs(extent)
            lined_up = not any(table.crop) and all(abs(n - round(n)) < 1e-6 for n in (start * scale, stored * scale))
            sides.append(min(max(round(stored * scale * (1 if lined_up else 2)), 1), actual))
        return sides[0], sides[1]

    @functools.cached_property
    def _first_form(self) -> Form:
        table = self._table
        transfer = table.transfer if self._tone_map else UNTAGGED
        return form_of(table.pix_fmt, table.colorspace, table.color_range, transfer, table.primaries)

    @functools.cached_property
    def plane_crop(self) -> PlaneCrop | None:
        """What `draw_planes` writes, or None if only `draw` will do."""
        table, form = self._table, self._first_form
        plain = table.steady and form.planar == table.pix_fmt != "gbrp" and not form.beyond_ffmpeg
        if self._unscaled or table.orientation.transpose or not plain:
            return None
        scaling = self._scaling(table.width, table.height, form.steps)
        filters = [
            (firsts[:count], weights[:count, :taps])
            for (taps, _), firsts, weights, count in zip(*scaling.filters, [self._x[2], self._y[2]] * 2, strict=True)
        ]
        x, y, chroma_x, chroma_y = (
            slice(corner + int(firsts.min()), corner + int(firsts.max()) + weights.shape[1])
            for corner, (firsts, weights) in zip(sum(scaling.corners, ()), filters, strict=True)
        )
        within = [(firsts - firsts.min(), weights) for firsts, weights in filters]
        return PlaneCrop(((y, x), (chroma_y, chroma_x)), within, form.matrix)

    def draw_planes(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        """Copy the boxes of `plane_crop` into `out`, a flat array, for a GPU to finish, or raise OtherPlanes."""
        assert self.plane_crop is not None
        table, form = self._table, self._converter.form(frame)
        alike = form.matrix is self._first_form.matrix and not form.beyond_ffmpeg
        if not alike or (frame.format.name, frame.width, frame.height) != (table.pix_fmt, table.width, table.height):
            raise OtherPlanes
        luma, chroma = self.plane_crop.boxes
        for plane, box in zip(frame.planes, (luma, chroma, chroma), strict=True):
            part = rows_of(plane)[box]
            out[: part.size].reshape(part.shape)[:] = part
            out = out[part.size :]

    def _copy(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        plane, crop = self._converter.reformat(frame, "rgb24").planes[0], self._table.crop
        (left, across, _), (top, down, _) = self._x, self._y
        row, column = crop.top + int(top if down > 0 else top - 1), crop.left + int(min(left, left + across))
        start = top_row(plane) + row * plane.line_size + 3 * column
        split_channels(start, plane.line_size * (1 if down > 0 else -1), across < 0, out)

    def _scaling(self, width: int, height: int, steps: tuple[int, int]) -> _Scaling:
        table = self._table
        window = table.crop.window((table.width, table.height), (width, height))
        corners, filters = _filters((self._x, self._y), window, table.shown_size, steps, table.chroma_offsets)
        return _Scaling(corners, filters, work_memory(window[2]))


@functools.lru_cache(maxsize=16)
def _filters(
    box: tuple[tuple[float, float, int], ...],
    window: tuple[int, int, int, int],
    shown_size: tuple[int, int],
    steps: tuple[int, int],
    chroma_offsets: tuple[float, float],
) -> tuple[tuple[tuple[int, int], ...], tuple[Any, Any, Any]]:
    """The corners and filters of a _Scaling, for a box whose axes are measured in `shown_size`."""
    axes, corners = [], []
    for plane_steps in (1, 1), steps:
        for axis, (start, extent, count) in enumerate(box):
            k, first, length = plane_steps[axis], window[axis], window[axis + 2]
            scale, shift = length / shown_size[axis], first % k - chroma_offsets[axis] * (k - 1)
            axes.append(((start * scale + shift) / k, extent * scale / k, count, -(-(first % k + length) // k)))
        corners.append((window[0] // plane_steps[0], window[1] // plane_steps[1]))
    return tuple(corners), triangle_filters(tuple(axes))


def _scale(frame: av.VideoFrame, scaling: _Scaling, matrix: NDArray[np.float32], out: NDArray[np.uint8]) -> None:
    ((x, y), (u, v)), filters, work = scaling
    a, b, c = frame.planes
    first, second, third = a.line_size, b.line_size, c.line_size
    p, q, r = (a.buffer_ptr, b.buffer_ptr, c.buffer_ptr) if first > 0 else map(top_row, (a, b, c))
    planes = p + y * first + x, first, q + v * second + u, second, r + v * third + u, third
    resample(planes, *filters, matrix, work, out)


def load_kernels() -> None:
    """Compile the kernels, or load them from disk, ahead of their first use."""
    pixel, out = np.zeros(3, np.uint8), np.empty((3, 1, LANES), np.uint8)
    matrix = np.zeros((3, 4), np.float32)
    resample((pixel.ctypes.data, 1) * 3, *triangle_filters(((0.0, 1.0, 1, 1),) * 4), matrix, work_memory(1), out)
    split_channels(pixel.ctypes.data, 3, False, out[..., :1].copy())
