"""From a decoded frame to upright planar RGB: colour, scale, crop and flip in one pass."""

import functools
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from streamvid import simd
from streamvid.jit import helper, kernel
from streamvid.simd import LANES, load, store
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


@kernel
def _taps(start: float, extent: float, count: int, length: int) -> tuple[Any, Any]:
    """A triangle filter from `length` pixels to `count` that cover start..start + extent.

    Returns each output's first input pixel and its weights. The triangle widens when shrinking, against aliasing.
    """
    step = extent / count
    radius = max(abs(step), 1.0)
    width = min(int(np.ceil(2 * radius)), length)
    firsts, weights = np.empty(count, np.int64), np.empty((count, width), np.float32)
    for i in range(count):
        centre = min(max(start + (i + 0.5) * step - 0.5, 0.0), length - 1.0)
        firsts[i] = min(max(int(np.floor(centre - radius)) + 1, 0), length - width)
        total = 0.0
        for tap in range(width):
            weights[i, tap] = max(1 - abs(firsts[i] + tap - centre) / radius, 0.0)
            total += weights[i, tap]
        for tap in range(width):
            weights[i, tap] /= total
    return firsts, weights


@helper
def _scale_band(plane: Any, stride: int, taps: Any, top: int, rows: Any, columns: Any, out: Any, to: int) -> None:
    """Scale 16 output rows of a plane into `out`, transposed: one vector for each output column.

    With rows as lanes, the horizontal filter reads whole vectors, like the vertical one.
    """
    x_firsts, x_weights, y_firsts, y_weights = taps
    left = min(x_firsts[0], x_firsts[-1])
    span = max(x_firsts[0], x_firsts[-1]) + x_weights.shape[1] - left
    pitch = simd.padded(span) + 3 * LANES
    for row in range(min(LANES, len(y_firsts) - top)):
        start = y_firsts[top + row] * stride + left
        for x in range(0, span, 4 * LANES):
            a = b = c = d = simd.splat(0)
            for tap in range(y_weights.shape[1]):
                at, weight = start + tap * stride + x, y_weights[top + row, tap]
                room = len(plane) - at
                if room >= 4 * LANES:
                    a += load(plane, at) * weight
                    b += load(plane, at + LANES) * weight
                    c += load(plane, at + 2 * LANES) * weight
                    d += load(plane, at + 3 * LANES) * weight
                else:
                    a += simd.load_some(plane, at, room) * weight
                    b += simd.load_some(plane, at + LANES, room - LANES) * weight
                    c += simd.load_some(plane, at + 2 * LANES, room - 2 * LANES) * weight
                    d += simd.load_some(plane, at + 3 * LANES, room - 3 * LANES) * weight
            for k, value in enumerate((a, b, c, d)):
                store(rows, row * pitch + x + k * LANES, value)
    for x in range(0, span, LANES):
        simd.transpose(rows, x, pitch, columns, x * LANES, LANES)
    for x in range(len(x_firsts)):
        value, at = simd.splat(0), (x_firsts[x] - left) * LANES
        for tap in range(x_weights.shape[1]):
            value += load(columns, at + tap * LANES) * x_weights[x, tap]
        store(out, to + x * LANES, value)


@kernel
def _work_memory(source_width: int, width: int) -> tuple[Any, Any, Any]:
    wide = (simd.padded(source_width) + 4 * LANES) * LANES
    return simd.scratch(wide), simd.scratch(wide), simd.scratch(3 * simd.padded(width) * LANES)


@kernel
def _resample(planes: Any, strides: Any, luma_taps: Any, chroma_taps: Any, matrix: Any, work: Any, out: Any) -> None:
    _, height, width = out.shape
    rows, columns, band = work
    size = simd.padded(width) * LANES
    for top in range(0, height, LANES):
        for p in range(3):
            _scale_band(planes[p], strides[p], chroma_taps if p else luma_taps, top, rows, columns, band, p * size)
        for c in range(3):
            m0, m1, m2, m3 = matrix[c, 0], matrix[c, 1], matrix[c, 2], matrix[c, 3]
            for left in range(0, width, LANES):
                for i in range(0, LANES * LANES, LANES):
                    at = left * LANES + i
                    store(
                        columns,
                        i,
                        load(band, at) * m0 + m3 + load(band, size + at) * m1 + load(band, 2 * size + at) * m2,
                    )
                simd.transpose(columns, 0, LANES, rows, 0, LANES)
                for row in range(min(LANES, height - top)):
                    at = (c * height + top + row) * width + left
                    simd.store_some(out, at, load(rows, row * LANES), width - left)


@kernel
def _split_channels(packed: Any, start: int, row_step: int, mirror: bool, out: Any) -> None:
    _, height, width = out.shape
    for y in range(height):
        row = packed[start + y * row_step :]
        red, green, blue = out[0, y], out[1, y], out[2, y]
        if mirror:
            for x in range(width):
                to = np.uintp(width - 1 - x)
                red[to], green[to], blue[to] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
        else:
            for x in range(width):
                red[x], green[x], blue[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]


def _bytes_of(plane: Any) -> NDArray[np.uint8]:
    return np.frombuffer(memoryview(plane).toreadonly(), np.uint8)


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
        self._taps_by_step: dict[tuple[int, int], tuple[Any, ...]] = {}
        self._work = None if self._unscaled else _work_memory(table.width, self._x[2])

    def draw(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        """Fill `out`, a contiguous (3, height, width) array."""
        transpose = self._table.orientation.transpose
        target = np.empty((3, self._y[2], self._x[2]), np.uint8) if transpose else out
        (self._copy if self._unscaled else self._scale)(frame, target)
        if transpose:
            out[:] = target.transpose(0, 2, 1)

    def _converted(self, frame: av.VideoFrame, name: str) -> av.VideoFrame:
        return self._reformatter.reformat(frame, self._table.width, self._table.height, name, threads=1)

    def _copy(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        plane = self._converted(frame, "rgb24").planes[0]
        (left, across, _), (top, down, _) = self._x, self._y
        start = int(top if down > 0 else top - 1) * plane.line_size + 3 * int(min(left, left + across))
        _split_channels(_bytes_of(plane), start, plane.line_size * (1 if down > 0 else -1), across < 0, out)

    def _taps(self, steps: tuple[int, int]) -> tuple[Any, ...]:
        if steps not in self._taps_by_step:
            axes = zip((self._x, self._y), steps, (self._table.width, self._table.height), strict=True)
            x, y = (_taps(start / k, extent / k, count, -(-length // k)) for (start, extent, count), k, length in axes)
            self._taps_by_step[steps] = (*x, *y)
        return self._taps_by_step[steps]

    def _scale(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        name, colorspace = frame.format.name, frame.colorspace
        # Deeper samples, such as yuv420p10le, and NVDEC's nv12 first become the nearest format that is read directly.
        direct = name if name in _SUBSAMPLING else {"nv12": "yuv420p", "p010le": "yuv420p"}.get(name, name[:7])
        if colorspace not in _LUMA_SHARES or direct not in _SUBSAMPLING:
            frame, steps, matrix = self._converted(frame, "gbrp"), (1, 1), _FROM_GBR
        else:
            if (name, frame.width, frame.height) != (direct, self._table.width, self._table.height):
                frame = self._converted(frame, direct)
            steps = _SUBSAMPLING[direct]
            matrix = _yuv_matrix(colorspace, frame.color_range == _FULL_RANGE or name.startswith("yuvj"))
        a, b, c = frame.planes
        planes, strides = (_bytes_of(a), _bytes_of(b), _bytes_of(c)), (a.line_size, b.line_size, c.line_size)
        _resample(planes, strides, self._taps((1, 1)), self._taps(steps), matrix, self._work, out)


def load_kernels() -> None:
    """Compile the kernels, or load them from disk, ahead of their first use."""
    plane, taps = np.frombuffer(bytes(3), np.uint8), _taps(0.0, 1.0, 1, 1) * 2
    out = np.empty((3, 1, 1), np.uint8)
    _resample((plane,) * 3, (1,) * 3, taps, taps, _FROM_GBR, _work_memory(1, 1), out)
    _split_channels(plane, 0, 3, False, out)
