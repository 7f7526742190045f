"""From a decoded frame to upright planar RGB: colour, scale, crop and flip in one pass."""

import functools
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from streamvid.simd import LANES
from streamvid.video.resample import resample, split_channels, triangle_filters, work_memory
from streamvid.video.table import FrameTable

# Formats that the kernel reads directly, with the luma pixels per chroma sample along x and y.
_SUBSAMPLING = {
    f"{prefix}{name}p": steps
    for prefix in ("yuv", "yuvj")
    for name, steps in {"420": (2, 2), "422": (2, 1), "444": (1, 1)}.items()
}
# The shares of red and blue in luma, by FFmpeg's colour space number. Untagged video is BT.601, as in FFmpeg.
_LUMA_SHARES = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)} | dict.fromkeys((2, 5, 6), (0.299, 0.114))
_FULL_RANGE = 2
_FROM_GBR = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]], np.float32)


@functools.cache
def _yuv_matrix(colorspace: int, full_range: bool) -> NDArray[np.float32]:
    """The 3x4 map from (Y, U, V, 1) to RGB."""
    red, blue = _LUMA_SHARES[colorspace]
    luma = np.array([red, 1 - red - blue, blue])
    to_yuv = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    to_rgb = np.linalg.inv(to_yuv) * (1 if full_range else 255 / np.array([219, 224, 224]))
    return np.column_stack([to_rgb, -to_rgb @ [0 if full_range else 16, 128, 128]]).astype(np.float32)


@functools.cache
def _direct_form(pix_fmt: str, colorspace: int, color_range: int) -> tuple[str, tuple[int, int], NDArray[np.float32]]:
    """The nearest format that the kernel reads, its subsampling, and its map to RGB."""
    # Deeper samples, such as yuv420p10le, and NVDEC's nv12 keep their subsampling.
    name = pix_fmt if pix_fmt in _SUBSAMPLING else {"nv12": "yuv420p", "p010le": "yuv420p"}.get(pix_fmt, pix_fmt[:7])
    if colorspace not in _LUMA_SHARES or name not in _SUBSAMPLING:
        return "gbrp", (1, 1), _FROM_GBR
    return name, _SUBSAMPLING[name], _yuv_matrix(colorspace, color_range == _FULL_RANGE or pix_fmt.startswith("yuvj"))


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


class Renderer:
    """Draws one video's frames. `box` is (left, top, width, height) in the upright frame's stored pixels.

    A negative width or height mirrors. Where nothing is scaled, the pixels are exactly FFmpeg's `rgb24`.
    """

    def __init__(self, table: FrameTable, box: tuple[float, float, float, float], size: tuple[int, int]) -> None:
        self._table, self._reformatter = table, VideoReformatter()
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
            for (start, extent, count), length in [(self._x, table.width), (self._y, table.height)]
        )
        self._filters_by_steps: dict[tuple[int, int], tuple[Any, Any, Any]] = {}

    def draw(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        """Fill `out`, a contiguous (3, height, width) array."""
        transpose, width = self._table.orientation.transpose, self._x[2]
        stored_width = width if self._unscaled else max(width, LANES)
        direct = stored_width == width and not transpose
        target = out if direct else np.empty((3, self._y[2], stored_width), np.uint8)
        (self._copy if self._unscaled else self._scale)(frame, target)
        if not direct:
            out[:] = target[..., :width].transpose(0, 2, 1) if transpose else target[..., :width]

    @functools.cached_property
    def plane_crop(self) -> PlaneCrop | None:
        """What `draw_planes` writes, or None if only `draw` will do."""
        table = self._table
        name, steps, matrix = _direct_form(table.pix_fmt, table.colorspace, table.color_range)
        if self._unscaled or table.orientation.transpose or name != table.pix_fmt or name == "gbrp":
            return None
        filters = [
            (firsts[:count], weights[:count, :taps])
            for (taps, _), firsts, weights, count in zip(
                *self._filters(steps), [self._x[2], self._y[2]] * 2, strict=True
            )
        ]
        x, y, chroma_x, chroma_y = (
            slice(int(firsts.min()), int(firsts.max()) + weights.shape[1]) for firsts, weights in filters
        )
        return PlaneCrop(((y, x), (chroma_y, chroma_x)), [(firsts - firsts.min(), w) for firsts, w in filters], matrix)

    def draw_planes(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        """Copy the boxes of `plane_crop` into `out`, a flat array, for a GPU to finish."""
        assert self.plane_crop is not None
        luma, chroma = self.plane_crop.boxes
        for plane, box in zip(self._as(frame, self._table.pix_fmt).planes, (luma, chroma, chroma), strict=True):
            part = np.asarray(memoryview(plane)).reshape(plane.height, -1)[box]
            out[: part.size].reshape(part.shape)[:] = part
            out = out[part.size :]

    def _as(self, frame: av.VideoFrame, name: str) -> av.VideoFrame:
        if (frame.format.name, frame.width, frame.height) == (name, self._table.width, self._table.height):
            return frame
        return self._reformatter.reformat(frame, self._table.width, self._table.height, name, threads=1)

    def _copy(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        plane = self._as(frame, "rgb24").planes[0]
        (left, across, _), (top, down, _) = self._x, self._y
        start = int(top if down > 0 else top - 1) * plane.line_size + 3 * int(min(left, left + across))
        split_channels(plane.buffer_ptr + start, plane.line_size * (1 if down > 0 else -1), across < 0, out)

    def _filters(self, steps: tuple[int, int]) -> tuple[Any, Any, Any]:
        """Along x and y of luma, then of chroma."""
        if steps not in self._filters_by_steps:
            axes = zip((self._x, self._y) * 2, (1, 1, *steps), (self._table.width, self._table.height) * 2, strict=True)
            self._filters_by_steps[steps] = triangle_filters(
                tuple((start / k, extent / k, count, -(-length // k)) for (start, extent, count), k, length in axes)
            )
        return self._filters_by_steps[steps]

    @functools.cached_property
    def _work(self) -> NDArray[np.float32]:
        return work_memory(self._table.width)

    def _scale(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        name, steps, matrix = _direct_form(frame.format.name, frame.colorspace, frame.color_range)
        a, b, c = self._as(frame, name).planes
        planes = a.buffer_ptr, a.line_size, b.buffer_ptr, b.line_size, c.buffer_ptr, c.line_size
        resample(planes, *self._filters(steps), matrix, self._work, out)


def load_kernels() -> None:
    """Compile the kernels, or load them from disk, ahead of their first use."""
    pixel, out = np.zeros(3, np.uint8), np.empty((3, 1, LANES), np.uint8)
    resample((pixel.ctypes.data, 1) * 3, *triangle_filters(((0.0, 1.0, 1, 1),) * 4), _FROM_GBR, work_memory(1), out)
    split_channels(pixel.ctypes.data, 3, False, out[..., :1].copy())
